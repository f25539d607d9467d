#include "client/lib/checkpoint/name_filter.h"

#include <fnmatch.h>
#include <stdlib.h>

static bool matches_any(const char *const *patterns, const char *name)
{
    while (patterns && *patterns)
        if (fnmatch(*patterns++, name, 0) == 0)
            return true;
    return false;
}

static dev_status_t check_patterns(const dev_state_t *state, const char *kind,
                                   const char *const *patterns, dev_error_t *err)
{
    size_t count = dev_state_count(state);
    for (; patterns && *patterns; patterns++) {
        size_t i = 0;
        while (i < count && fnmatch(*patterns, dev_state_entry(state, i)->info.name, 0) != 0)
            i++;
        if (i < count)
            continue;
        dev_error_set(err, DEV_ERR_NOT_FOUND,
                      "the %s pattern \"%s\" matches none of the %zu tensors", kind,
                      dev_name_text(*patterns).text, count);
        if (count > 0)
            dev_error_append(err, ": it must match a whole name, such as \"%s\"",
                             dev_name_text(dev_state_entry(state, count / 2)->info.name).text);
        return DEV_ERR_NOT_FOUND;
    }
    return DEV_OK;
}

/* Of the names for the same bytes, the first to be taken owns them. `owners` has that name, at the
 * index of the entry that owned them before. */
static dev_status_t take(const dev_state_entry_t *entry, const char **owners, dev_state_t *chosen,
                         dev_error_t *err)
{
    const dev_state_entry_t *original = entry->original ? entry->original : entry;
    dev_entry_info_t info = entry->info;
    info.tied_to = owners[original->index];
    if (!info.tied_to)
        owners[original->index] = info.name;
    return dev_state_append(chosen, &info, info.tied_to ? entry->spelling : original->spelling,
                            &entry->source, err);
}

static dev_status_t take_entries(const dev_state_t *whole, const dev_checkpoint_options_t *patterns,
                                 dev_state_t *chosen, dev_error_t *err)
{
    size_t count = dev_state_count(whole);
    const char **owners = calloc(count + 1, sizeof *owners);
    dev_status_t status = owners ? DEV_OK : dev_out_of_memory(err);
    for (size_t i = 0; i < count && status == DEV_OK; i++) {
        const dev_state_entry_t *entry = dev_state_entry(whole, i);
        if ((!patterns->include || matches_any(patterns->include, entry->info.name)) &&
            !matches_any(patterns->exclude, entry->info.name))
            status = take(entry, owners, chosen, err);
    }
    free(owners);
    return status;
}

dev_status_t dev_state_select(const dev_state_t *whole, const dev_checkpoint_options_t *patterns,
                              dev_state_t *chosen, dev_error_t *err)
{
    const dev_contents_t *contents = dev_state_contents(whole);
    DEV_TRY(check_patterns(whole, "include", patterns->include, err));
    DEV_TRY(check_patterns(whole, "exclude", patterns->exclude, err));
    DEV_TRY(take_entries(whole, patterns, chosen, err));
    if (dev_state_count(chosen) == 0 && contents->entry_count > 0)
        return dev_fail(
            err, DEV_ERR_NOT_FOUND,
            "the patterns leave none of the %zu tensors: include more, or exclude fewer",
            contents->entry_count);
    for (size_t i = 0; i < contents->metadata_count; i++)
        DEV_TRY(dev_state_set_metadata(chosen, contents->metadata[i]->key,
                                       contents->metadata[i]->value));
    return DEV_OK;
}
