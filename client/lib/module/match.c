/* Matches a state to the module that is to get its values. */
#include "client/lib/module/module.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COMPARED_BYTES (64 * DEV_KIB)

typedef struct {
    FILE *lines;
    size_t count;
} mismatches_t;

static void put_name(FILE *lines, const char *name)
{
    char printable[DEV_MAX_NAME_BYTES + 1];
    dev_text_copy(printable, sizeof printable, name, strlen(name));
    fprintf(lines, "\"%s\"", printable);
}

static void put_side(FILE *lines, const char *side, const dev_state_entry_t *entry)
{
    if (!entry) {
        fprintf(lines, "not in the %s", side);
        return;
    }
    fprintf(lines, "%s[", entry->info.dtype);
    for (uint32_t i = 0; i < entry->info.rank; i++)
        fprintf(lines, "%s%" PRId64, i ? ", " : "", entry->info.shape[i]);
    fprintf(lines, "] in the %s", side);
}

/* Either entry may be NULL. */
static void add_mismatch(mismatches_t *mismatches, const char *kind, const dev_state_entry_t *held,
                         const dev_state_entry_t *given)
{
    mismatches->count++;
    fprintf(mismatches->lines, "\n  %s ", kind);
    put_name(mismatches->lines, held ? held->info.name : given->info.name);
    fputs(": ", mismatches->lines);
    put_side(mismatches->lines, "module", held);
    fputs(", ", mismatches->lines);
    put_side(mismatches->lines, "state", given);
}

static const dev_state_entry_t *original_of(const dev_state_entry_t *entry)
{
    return entry->original ? entry->original : entry;
}

static bool same_shape(const dev_entry_info_t *a, const dev_entry_info_t *b)
{
    return a->rank == b->rank &&
           (!a->rank || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}

/* Both have one shape. */
static dev_status_t compare(const dev_state_entry_t *a, const dev_state_entry_t *b, bool *out_same,
                            dev_error_t *err)
{
    *out_same = a->layout.dtype == b->layout.dtype;
    if (a == b || !*out_same || (dev_entry_memory(a) && dev_entry_memory(a) == dev_entry_memory(b)))
        return DEV_OK;
    char *bytes = malloc(2 * COMPARED_BYTES);
    dev_status_t status = bytes ? DEV_OK : dev_out_of_memory(err);
    for (uint64_t at = 0; status == DEV_OK && *out_same && at < a->info.bytes;
         at += COMPARED_BYTES) {
        size_t size = (size_t)DEV_MIN(a->info.bytes - at, COMPARED_BYTES);
        status = dev_entry_read(a, at, bytes, size, err);
        if (status == DEV_OK)
            status = dev_entry_read(b, at, bytes + size, size, err);
        *out_same = status == DEV_OK && memcmp(bytes, bytes + size, size) == 0;
    }
    free(bytes);
    return status;
}

/* Names that the module ties may be separate in the state, so long as their values agree. */
static dev_status_t pair(mismatches_t *mismatches, const dev_state_entry_t *held,
                         const dev_state_entry_t *given, const dev_state_entry_t **source,
                         dev_error_t *err)
{
    bool same = true;
    if (*source)
        DEV_TRY(compare(original_of(*source), original_of(given), &same, err));
    else
        *source = given;
    if (!same) {
        add_mismatch(mismatches, "untied", held, given);
        fputs(", where its values differ from those of ", mismatches->lines);
        put_name(mismatches->lines, (*source)->info.name);
    }
    return DEV_OK;
}

static dev_status_t list_mismatches(mismatches_t *mismatches, const dev_state_t *module,
                                    const bool *takes_floats, const dev_state_t *state, bool strict,
                                    const dev_state_entry_t **out_sources, dev_error_t *err)
{
    for (size_t i = 0; i < dev_state_count(module); i++) {
        const dev_state_entry_t *held = dev_state_entry(module, i);
        const dev_state_entry_t *given = dev_state_find(state, held->info.name);
        if (!given) {
            if (strict)
                add_mismatch(mismatches, "missing", held, NULL);
            continue;
        }
        bool converts =
            dev_dtype_is_float(given->layout.dtype) && takes_floats[original_of(held)->index];
        bool type_fits = converts || strcmp(held->info.dtype, given->info.dtype) == 0;
        if (!same_shape(&held->info, &given->info))
            add_mismatch(mismatches, type_fits ? "wrong shape" : "wrong type and shape", held,
                         given);
        else if (!type_fits)
            add_mismatch(mismatches, "wrong type", held, given);
        else
            DEV_TRY(pair(mismatches, held, given, &out_sources[original_of(held)->index], err));
    }
    for (size_t i = 0; strict && i < dev_state_count(state); i++) {
        const dev_state_entry_t *given = dev_state_entry(state, i);
        if (!dev_state_find(module, given->info.name))
            add_mismatch(mismatches, "unexpected", NULL, given);
    }
    return DEV_OK;
}

static dev_status_t refuse(size_t count, const char *lines, dev_error_t *err)
{
    char *message;
    if (asprintf(&message, "%zu %s not fit the module, which is unchanged:%s", count,
                 count == 1 ? "entry does" : "entries do", lines) < 0)
        return dev_out_of_memory(err);
    return dev_call_fail_at_length(DEV_ERR_MISMATCH, message);
}

dev_status_t dev_load_match(const dev_state_t *module, const bool *takes_floats,
                            const dev_state_t *state, bool strict,
                            const dev_state_entry_t **out_sources)
{
    dev_error_t *err = dev_call_error();
    char *lines = NULL;
    size_t size;
    mismatches_t mismatches = {open_memstream(&lines, &size), 0};
    if (!mismatches.lines)
        return dev_out_of_memory(err);
    dev_status_t status =
        list_mismatches(&mismatches, module, takes_floats, state, strict, out_sources, err);
    bool written = !ferror(mismatches.lines);
    if ((fclose(mismatches.lines) != 0 || !written) && status == DEV_OK)
        status = dev_out_of_memory(err);
    if (status == DEV_OK && mismatches.count)
        status = refuse(mismatches.count, lines, err);
    free(lines);
    return status;
}
