/* Turns a state into a load: of a new module, or of new values for one. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/checkpoint/config.h"
#include "client/lib/module/load.h"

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

static dev_status_t plan_values(dev_load_t *load, const dev_remote_t *remote,
                                const dev_state_t *state, bool strict, dev_dtype_t quantize,
                                dev_error_t *err)
{
    size_t count = dev_state_count(remote->state);
    if (quantize || memchr(remote->converted, true, count))
        DEV_TRY(dev_scheme_refuse(state, err));
    if (!(load->sources = calloc(count + 1, sizeof *load->sources)))
        return dev_out_of_memory(err);
    DEV_TRY(dev_match_state(remote, state, strict, quantize, load->sources));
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
