#include "client/devctl/commands/module/conversions.h"

#include <stdio.h>
#include <string.h>

#include "proto/ops/op.h"

static const ctl_column_t columns[] = {
    {"pattern", "matrices", CTL_CELL_TEXT},
    {"tensors", "count", CTL_CELL_INTEGER},
    {"source_dtype", "from", CTL_CELL_TEXT},
    {"dtype", "to", CTL_CELL_TEXT},
    {"scale_rounding", "scales", CTL_CELL_TEXT},
    {"bytes", "size", CTL_CELL_BYTES},
    {0},
};

/* "layers.*.w1" for "layers.12.w1". */
static void generalize(const char *name, char out_pattern[DEV_MAX_NAME_BYTES + 1])
{
    for (const char *at = name; *at;) {
        size_t digits = at == name || at[-1] == '.' ? strspn(at, "0123456789") : 0;
        bool is_number = digits && (!at[digits] || at[digits] == '.');
        *out_pattern++ = *(is_number ? "*" : at);
        at += is_number ? digits : 1;
    }
    *out_pattern = '\0';
}

static void add_to(json_t *row, const char *key, uint64_t more)
{
    json_t *sum = json_object_get(row, key);
    json_integer_set(sum, json_integer_value(sum) + (json_int_t)more);
}

/* `rules` has the name of the rule for each type that the device has been asked about. */
static dev_status_t find_rule(dev_session_t *session, json_t *rules, const char *dtype,
                              const char **out_rule, dev_error_t *err)
{
    dev_scale_rounding_t rounding;
    if ((*out_rule = json_string_value(json_object_get(rules, dtype))))
        return DEV_OK;
    CTL_TRY(dev_weight_rounding(session, dev_dtype_from_name(dtype), &rounding), err);
    *out_rule = dev_op_param(&dev_op_quantize, 0)->choices[rounding];
    return json_object_set_new(rules, dtype, json_string(*out_rule)) == 0 ? DEV_OK
                                                                          : dev_out_of_memory(err);
}

static dev_status_t count_entry(json_t *groups, const dev_entry_info_t *source,
                                const dev_entry_info_t *held, const char *rule, dev_error_t *err)
{
    char pattern[DEV_MAX_NAME_BYTES + 1], key[sizeof pattern + (size_t)2 * DEV_DTYPE_NAME_BYTES];
    generalize(held->name, pattern);
    snprintf(key, sizeof key, "%s %s %s", source->dtype, held->dtype, pattern);
    if (!json_object_get(groups, key) &&
        json_object_set_new(groups, key,
                            json_pack("{so si ss ss ss si}", "pattern", ctl_json_text(pattern),
                                      "tensors", 0, "source_dtype", source->dtype, "dtype",
                                      held->dtype, "scale_rounding", rule, "bytes", 0)) != 0)
        return dev_out_of_memory(err);
    add_to(json_object_get(groups, key), "tensors", 1);
    add_to(json_object_get(groups, key), "bytes", *held->tied_to ? 0 : held->bytes);
    return DEV_OK;
}

dev_status_t ctl_conversions_list(dev_session_t *session, dev_module_t module,
                                  const dev_state_t *state, json_t **out_rows, dev_error_t *err)
{
    const dev_contents_t *sources = dev_state_contents(state), *contents;
    CTL_TRY(dev_module_contents(session, module, &contents), err);
    json_t *groups = json_object(), *rules = json_object(), *rows = json_array(), *row;
    dev_status_t status = groups && rules && rows ? DEV_OK : dev_out_of_memory(err);
    for (size_t i = 0; status == DEV_OK && i < contents->entry_count; i++) {
        const dev_entry_info_t *source = sources->entries[i], *held = contents->entries[i];
        const char *rule = "";
        if (source->rank < 2 || !dev_dtype_is_float(dev_dtype_from_name(source->dtype)))
            continue;
        if (strcmp(source->dtype, held->dtype) != 0)
            status = find_rule(session, rules, held->dtype, &rule, err);
        if (status == DEV_OK)
            status = count_entry(groups, source, held, rule, err);
    }
    const char *key;
    json_object_foreach (groups, key, row)
        if (status == DEV_OK && json_array_append(rows, row) != 0)
            status = dev_out_of_memory(err);
    if (status == DEV_OK)
        *out_rows = json_incref(rows);
    json_decref(rows);
    json_decref(rules);
    json_decref(groups);
    return status;
}

void ctl_conversions_print(const json_t *rows)
{
    if (json_array_size(rows))
        ctl_table_print(stdout, columns, rows);
}
