/* Turns a state into a load: of a new module, or of new values for one. */
#include "client/lib/module/module.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/checkpoint/config.h"

static dev_status_t take_options(dev_session_t *session, const dev_load_options_t *options,
                                 dev_reporter_t *out_reporter, dev_dtype_t *out_quantize)
{
    dev_load_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    *out_reporter =
        (dev_reporter_t){.session = session, .report = given.progress, .context = given.context};
    dev_dtype_t dtype = *out_quantize = given.quantize;
    if (dtype && !dev_dtype_is_quantized(dtype))
        return dev_fail(dev_call_error(), DEV_ERR_TYPE,
                        "a module cannot be quantised to %s: choose qint8, mxfp8, mxfp8_e5m2 or "
                        "mxfp4",
                        dev_dtype_name(dtype) ? dev_dtype_name(dtype) : "a number that is no type");
    return DEV_OK;
}

/* The entry as a module would hold it, with the bytes of `source`. */
static dev_manifest_entry_t manifest_entry_of(const dev_state_entry_t *entry,
                                              const dev_state_entry_t *source, uint32_t owner)
{
    dev_manifest_entry_t planned = {.name = entry->info.name,
                                    .layout = entry->layout,
                                    .source = source->layout.dtype,
                                    .owner = owner,
                                    .spelling = entry->spelling};
    if (entry->opaque)
        planned.opaque = (dev_opaque_t){entry->info.dtype, entry->info.rank, entry->info.shape};
    return planned;
}

/* Whether that is the last word of the name, in which a dot or an underscore parts words. */
static bool ends_in_word(const char *name, const char *word)
{
    size_t before = strlen(name) - strlen(word);
    return dev_ends_with(name, word) && (!before || strchr("._", name[before - 1]));
}

/* Experts' biases, and the scales of weights that came quantised, have a rank of 2 too. No op could
 * use them once converted. */
static bool is_float_matrix(const dev_manifest_entry_t *planned)
{
    static const char *const others[] = {"bias", "biases", "scale", "scales", "scale_inv"};
    for (size_t i = 0; i < DEV_COUNT(others); i++)
        if (ends_in_word(planned->name, others[i]))
            return false;
    return dev_dtype_is_float(planned->source) && planned->layout.rank >= 2;
}

/* Entries of devd's own quantised types stay as they are. If a checkpoint has nothing else to
 * convert, the caller would get none of the type that it asked for. */
static dev_status_t check_converts(const dev_load_t *load, dev_dtype_t quantize, dev_error_t *err)
{
    const dev_state_entry_t *other = NULL;
    for (size_t i = 0; i < load->manifest.entry_count; i++) {
        dev_dtype_t dtype = load->manifest.entries[i].layout.dtype;
        if (dtype == quantize)
            return DEV_OK;
        if (dev_dtype_is_quantized(dtype) && load->sources[i]->source.kind == DEV_SOURCE_FILES)
            other = load->sources[i];
    }
    if (!other)
        return DEV_OK;
    return dev_fail(
        err, DEV_ERR_TYPE,
        "the checkpoint is already quantised, to %s, and has no float matrix to convert "
        "to %s: load it as it is, or quantise the model's float checkpoint",
        other->info.dtype, dev_dtype_name(quantize));
}

static dev_status_t plan_module(dev_load_t *load, const dev_state_t *state, dev_dtype_t quantize,
                                dev_error_t *err)
{
    const dev_contents_t *contents = dev_state_contents(state);
    if (quantize)
        DEV_TRY(dev_scheme_refuse(state, err));
    if (!(load->sources = calloc(contents->entry_count + 1, sizeof *load->sources)))
        return dev_out_of_memory(err);
    for (size_t i = 0; i < contents->entry_count; i++) {
        const dev_state_entry_t *entry = load->sources[i] = dev_state_entry(state, i);
        dev_manifest_entry_t planned = manifest_entry_of(
            entry, entry, entry->original ? entry->original->index : entry->index);
        if (quantize && is_float_matrix(&planned))
            planned.layout.dtype = quantize;
        DEV_TRY(dev_manifest_add(&load->manifest, &planned, err));
    }
    for (size_t i = 0; i < contents->metadata_count; i++)
        DEV_TRY(dev_manifest_add_metadata(&load->manifest, contents->metadata[i]->key,
                                          contents->metadata[i]->value, err));
    return quantize ? check_converts(load, quantize, err) : DEV_OK;
}

/* ---- Matching a state to a module ---- */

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

static dev_status_t list_mismatches(mismatches_t *mismatches, const dev_remote_t *remote,
                                    const dev_state_t *state, bool strict, dev_dtype_t quantize,
                                    const dev_state_entry_t **out_sources, dev_error_t *err)
{
    for (size_t i = 0; i < dev_state_count(remote->state); i++) {
        const dev_state_entry_t *held = dev_state_entry(remote->state, i);
        const dev_state_entry_t *given = dev_state_find(state, held->info.name);
        if (!given) {
            if (strict)
                add_mismatch(mismatches, "missing", held, NULL);
            continue;
        }
        bool converts = dev_dtype_is_float(given->layout.dtype) &&
                        (remote->converted[i] || held->layout.dtype == quantize);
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
        if (!dev_state_find(remote->state, given->info.name))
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

/* Fills `out_sources`, which starts as NULLs, with the source of each of the module's entries that
 * is not tied and that the state has under any of its names. Otherwise it fails the thread's call
 * with a list of every entry that does not fit. Floats also fit entries of type `quantize`. */
static dev_status_t match_state(const dev_remote_t *remote, const dev_state_t *state, bool strict,
                                dev_dtype_t quantize, const dev_state_entry_t **out_sources)
{
    dev_error_t *err = dev_call_error();
    char *lines = NULL;
    size_t size;
    mismatches_t mismatches = {open_memstream(&lines, &size), 0};
    if (!mismatches.lines)
        return dev_out_of_memory(err);
    dev_status_t status =
        list_mismatches(&mismatches, remote, state, strict, quantize, out_sources, err);
    bool written = !ferror(mismatches.lines);
    if ((fclose(mismatches.lines) != 0 || !written) && status == DEV_OK)
        status = dev_out_of_memory(err);
    if (status == DEV_OK && mismatches.count)
        status = refuse(mismatches.count, lines, err);
    free(lines);
    return status;
}

/* ---- Loading ---- */

static dev_status_t plan_values(dev_load_t *load, const dev_remote_t *remote,
                                const dev_state_t *state, bool strict, dev_dtype_t quantize,
                                dev_error_t *err)
{
    size_t count = dev_state_count(remote->state);
    if (quantize || memchr(remote->converted, true, count))
        DEV_TRY(dev_scheme_refuse(state, err));
    if (!(load->sources = calloc(count + 1, sizeof *load->sources)))
        return dev_out_of_memory(err);
    DEV_TRY(match_state(remote, state, strict, quantize, load->sources));
    for (size_t i = 0; i < count; i++) {
        if (!load->sources[i])
            continue;
        uint32_t place = (uint32_t)load->manifest.entry_count;
        load->sources[place] = load->sources[i];
        dev_manifest_entry_t planned =
            manifest_entry_of(dev_state_entry(remote->state, i), load->sources[i], place);
        DEV_TRY(dev_manifest_add(&load->manifest, &planned, err));
    }
    return DEV_OK;
}

/* The module is described before it is sent, so that nothing can fail once it is committed. */
static dev_status_t run_load(dev_load_t *load, dev_reporter_t *reporter, dev_error_t *err)
{
    dev_session_t *session = reporter->session;
    DEV_TRY(dev_modules_reserve(session, &load->handle, err));
    dev_status_t status =
        load->base.id ? DEV_OK : dev_modules_describe(session, load->handle, &load->manifest, err);
    if (status == DEV_OK)
        status = dev_load_send(load, reporter, err);
    if (status != DEV_OK || load->base.id)
        dev_modules_discard(session, &load->handle);
    return status;
}

static void destroy_load(dev_load_t *load)
{
    dev_manifest_destroy(&load->manifest);
    free(load->sources);
}

dev_status_t dev_module_load(dev_session_t *session, const dev_state_t *state,
                             const dev_load_options_t *options, dev_module_t *out_module)
{
    dev_error_t *err = dev_call_error();
    dev_reporter_t reporter;
    dev_dtype_t quantize;
    DEV_TRY(dev_call_require(state));
    DEV_TRY(dev_call_require(out_module));
    DEV_TRY(take_options(session, options, &reporter, &quantize));
    DEV_TRY(dev_session_enter(session));
    dev_load_t load = {.sources = NULL};
    dev_status_t status = plan_module(&load, state, quantize, err);
    if (status == DEV_OK)
        status = run_load(&load, &reporter, err);
    if (status == DEV_OK)
        *out_module = load.handle;
    destroy_load(&load);
    return dev_session_leave(session, status);
}

dev_status_t dev_module_load_state(dev_session_t *session, dev_module_t module,
                                   const dev_state_t *state, bool strict,
                                   const dev_load_options_t *options)
{
    dev_error_t *err = dev_call_error();
    dev_reporter_t reporter;
    dev_dtype_t quantize;
    DEV_TRY(dev_call_require(state));
    DEV_TRY(take_options(session, options, &reporter, &quantize));
    DEV_TRY(dev_session_enter(session));
    dev_load_t load = {.base = module};
    dev_remote_t *remote;
    dev_status_t status = dev_modules_find(session, module, &remote, err);
    if (status == DEV_OK)
        status = plan_values(&load, remote, state, strict, quantize, err);
    if (status == DEV_OK)
        status = run_load(&load, &reporter, err);
    destroy_load(&load);
    return dev_session_leave(session, status);
}
