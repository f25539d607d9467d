/* devctl module show */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/commands/module/published.h"

static const ctl_column_t columns[] = {
    {"name", "tensor", CTL_CELL_TEXT},
    {"dtype", "type", CTL_CELL_TEXT},
    {"shape", "shape", CTL_CELL_TEXT},
    {"bytes", "size", CTL_CELL_BYTES},
    {"tied_to", "tied to", CTL_CELL_TEXT},
    {"scheme", "scheme", CTL_CELL_TEXT},
    {"activation_dtype", "activations", CTL_CELL_TEXT},
    {0},
};

static json_t *shape_list(const dev_entry_info_t *entry)
{
    json_t *shape = json_array();
    for (uint32_t i = 0; i < entry->rank; i++) {
        if (json_array_append_new(shape, json_integer(entry->shape[i])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return shape;
}

static json_t *shape_text(const dev_entry_info_t *entry)
{
    dev_text_t text = {""};
    for (uint32_t i = 0; i < entry->rank; i++)
        text = ctl_text("%s%s%" PRId64, text.text, i ? ", " : "", entry->shape[i]);
    return json_string(ctl_text("[%s]", text.text).text);
}

static json_t *describe_entry(const dev_entry_info_t *entry, json_t *shape)
{
    const char *activations = dev_dtype_name(entry->activation_dtype);
    return json_pack("{so so so sI so ss ss}", "name", ctl_json_text(entry->name), "dtype",
                     ctl_json_text(entry->dtype), "shape", shape, "bytes", (json_int_t)entry->bytes,
                     "tied_to", ctl_json_text(entry->tied_to), "scheme", entry->scheme,
                     "activation_dtype", activations ? activations : "");
}

/* That of the first entry that has one, or "". */
static const char *scheme_of(const dev_contents_t *contents)
{
    for (size_t i = 0; i < contents->entry_count; i++)
        if (*contents->entries[i]->scheme)
            return contents->entries[i]->scheme;
    return "";
}

/* The library's notes on how entries were stored say nothing that their rows do not. */
static bool is_shown(const dev_metadata_t *pair)
{
    static const char notes[] = "devd.packing.";
    return strncmp(pair->key, notes, sizeof notes - 1) != 0;
}

static json_t *describe_metadata(const dev_contents_t *contents)
{
    json_t *metadata = json_object();
    for (size_t i = 0; i < contents->metadata_count; i++) {
        const dev_metadata_t *pair = contents->metadata[i];
        if (is_shown(pair) &&
            json_object_set_new(metadata, pair->key, ctl_json_text(pair->value)) != 0) {
            json_decref(metadata);
            return NULL;
        }
    }
    return metadata;
}

/* Takes `object`, and prints `before` and then its members. */
static dev_status_t print_members(const char *before, json_t *object, dev_error_t *err)
{
    char *text = ctl_json_dump(object, JSON_EMBED);
    json_decref(object);
    if (!text)
        return dev_out_of_memory(err);
    printf("%s{%s", before, text);
    free(text);
    return DEV_OK;
}

/* An entry at a time, since a tree of them all would take many times the module's description. */
static dev_status_t show_json(ctl_report_t *report, const dev_module_info_t *info,
                              const dev_contents_t *contents, dev_error_t *err)
{
    json_t *head = json_pack("{so}", "endpoint", ctl_json_text(report->target->reached));
    head = ctl_json_merge(head, ctl_module_json(info));
    head = ctl_json_merge(head, json_pack("{ss so}", "scheme", scheme_of(contents), "metadata",
                                          describe_metadata(contents)));
    DEV_TRY(print_members("", head, err));
    fputs(", \"entries\": [", stdout);
    for (size_t i = 0; i < contents->entry_count; i++) {
        const dev_entry_info_t *entry = contents->entries[i];
        DEV_TRY(print_members(i ? ", " : "", describe_entry(entry, shape_list(entry)), err));
        putchar('}');
    }
    puts("]}");
    return ctl_report_flush(err);
}

/* Prints each entry's row, or with a NULL `to` fits the table to it. */
static dev_status_t tabulate(ctl_table_t *table, const dev_contents_t *contents, FILE *to,
                             dev_error_t *err)
{
    for (size_t i = 0; i < contents->entry_count; i++) {
        json_t *row = describe_entry(contents->entries[i], shape_text(contents->entries[i]));
        if (!row)
            return dev_out_of_memory(err);
        if (to)
            ctl_table_print_row(to, table, row);
        else
            ctl_table_fit(table, row);
        json_decref(row);
    }
    return DEV_OK;
}

static dev_status_t show_text(ctl_report_t *report, const dev_module_info_t *info,
                              const dev_contents_t *contents, dev_error_t *err)
{
    ctl_report_say(report, "%s on %s: %s; %s, %s, owned by %s", info->name, info->device,
                   ctl_module_size_text(info).text, info->state, info->durability, info->owner);
    ctl_report_say(report, "attached by %s%s%s", ctl_text_count(info->sessions, "session").text,
                   *info->users ? " of " : "", info->users);
    ctl_module_say_detail(report, info);
    if (*scheme_of(contents))
        ctl_report_say(report, "quantised with %s", scheme_of(contents));
    for (size_t i = 0; i < contents->metadata_count; i++)
        if (is_shown(contents->metadata[i]))
            ctl_report_say(report, "metadata %s: %s", contents->metadata[i]->key,
                           contents->metadata[i]->value);
    if (contents->entry_count == 0)
        return DEV_OK;
    ctl_table_t table = {.columns = columns};
    DEV_TRY(tabulate(&table, contents, NULL, err));
    ctl_table_print_row(stdout, &table, NULL);
    return tabulate(&table, contents, stdout, err);
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    DEV_TRY(ctl_module_arguments(context, 1, err));
    ctl_target_t *target = &context->target;
    const dev_module_info_t *info;
    const dev_contents_t *contents = &(dev_contents_t){0};
    DEV_TRY(ctl_module_find(target, context->words[0], target->device, NULL, &info, err));
    if (strcmp(info->state, "ready") == 0) {
        dev_module_t module;
        ctl_module_aim(target, info);
        DEV_TRY(ctl_target_session(target, err));
        CTL_TRY(dev_module_attach(target->session, info->name, &module), err);
        CTL_TRY(dev_module_contents(target->session, module, &contents), err);
    }
    return (context->report.json ? show_json : show_text)(&context->report, info, contents, err);
}

const ctl_command_t ctl_module_show_command = {
    .name = "module show",
    .arguments = "NAME",
    .summary = "Show a module's users, metadata and tensors",
    .examples = "devctl -e node7 module show llm\n"
                "devctl -e node7 module show llm --json | jq -r '.entries[].name'\n",
    .run = run,
};
