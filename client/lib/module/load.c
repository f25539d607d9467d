/* Turns a state into a load: of a new module, or of new values for one. */
#include "client/lib/module/module.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/checkpoint/config.h"
#include "client/lib/module/policy.h"

/* One call's load, and what it is planned with. */
typedef struct {
    dev_load_t load;
    dev_reporter_t reporter;
    dev_policy_t policy;
} plan_t;

/* Destroy it even after a failure. */
static dev_status_t start_plan(plan_t *plan, dev_session_t *session,
                               const dev_load_options_t *options, dev_error_t *err)
{
    dev_load_options_t given;
    *plan = (plan_t){.reporter.session = session};
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    plan->reporter.report = given.progress;
    plan->reporter.context = given.context;
    return dev_policy_init(&plan->policy, &given, err);
}

static void destroy_plan(plan_t *plan)
{
    dev_manifest_destroy(&plan->load.manifest);
    free(plan->load.sources);
    dev_policy_destroy(&plan->policy);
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

static uint32_t owner_of(const dev_state_entry_t *entry)
{
    return entry->original ? entry->original->index : entry->index;
}

/* What the policy makes of each entry that is not tied, given all its names. With `as_floats`, a
 * quantised entry counts as a float one. The caller frees the result, which is NULL if the host is
 * out of memory. */
static dev_choice_t *choose_types(dev_policy_t *policy, const dev_state_t *state, bool as_floats)
{
    dev_choice_t *choices = calloc(dev_state_count(state) + 1, sizeof *choices);
    for (size_t i = 0; choices && i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = dev_state_entry(state, i);
        dev_layout_t layout = entry->layout;
        if (as_floats && dev_dtype_is_quantized(layout.dtype))
            layout.dtype = DEV_F32;
        dev_choice_t choice = dev_policy_choose(policy, entry->info.name, &layout);
        if (!entry->original || choice.priority < choices[owner_of(entry)].priority)
            choices[owner_of(entry)] = choice;
    }
    return choices;
}

/* ---- A new module ---- */

/* Entries of devd's own quantised types stay as they are. If a checkpoint has nothing else to
 * convert, the caller would get none of the type that it asked for. */
static dev_status_t check_converts(const dev_load_t *load, dev_dtype_t quantize, dev_error_t *err)
{
    const dev_state_entry_t *other = NULL;
    for (size_t i = 0; i < load->manifest.entry_count; i++) {
        const dev_manifest_entry_t *entry = &load->manifest.entries[i];
        if (entry->layout.dtype == quantize)
            return DEV_OK;
        if (dev_dtype_is_quantized(entry->source) &&
            load->sources[i]->source.kind == DEV_SOURCE_FILES)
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

static dev_status_t add_entries(plan_t *plan, const dev_state_t *state, const dev_choice_t *choices,
                                dev_error_t *err)
{
    dev_load_t *load = &plan->load;
    for (size_t i = 0; i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = load->sources[i] = dev_state_entry(state, i);
        dev_manifest_entry_t planned = manifest_entry_of(entry, entry, owner_of(entry));
        planned.layout.dtype = choices[planned.owner].dtype;
        if (dev_manifest_is_converted(&planned))
            DEV_TRY(dev_policy_rounding(&plan->policy, plan->reporter.session, planned.layout.dtype,
                                        &planned.rounding, err));
        DEV_TRY(dev_manifest_add(&load->manifest, &planned, err));
    }
    return DEV_OK;
}

static dev_status_t plan_module(plan_t *plan, const dev_state_t *state, dev_error_t *err)
{
    dev_load_t *load = &plan->load;
    const dev_contents_t *contents = dev_state_contents(state);
    const dev_dtype_t quantize = plan->policy.dtype;
    if (quantize)
        DEV_TRY(dev_scheme_refuse(state, err));
    load->sources = calloc(contents->entry_count + 1, sizeof *load->sources);
    dev_choice_t *choices = choose_types(&plan->policy, state, false);
    dev_status_t status = load->sources && choices ? dev_policy_check_used(&plan->policy, err)
                                                   : dev_out_of_memory(err);
    if (status == DEV_OK)
        status = add_entries(plan, state, choices, err);
    free(choices);
    DEV_TRY(status);
    for (size_t i = 0; i < contents->metadata_count; i++)
        DEV_TRY(dev_manifest_add_metadata(&load->manifest, contents->metadata[i]->key,
                                          contents->metadata[i]->value, err));
    return quantize ? check_converts(load, quantize, err) : DEV_OK;
}

/* ---- New values ---- */

/* Floats fit an entry that the module quantised, or whose type the options name or choose. */
static dev_status_t match(plan_t *plan, const dev_remote_t *remote, const dev_state_t *state,
                          bool strict, dev_error_t *err)
{
    const size_t count = dev_state_count(remote->state);
    dev_choice_t *choices = choose_types(&plan->policy, remote->state, true);
    bool *takes_floats = calloc(count + 1, sizeof *takes_floats);
    dev_status_t status = choices && takes_floats ? dev_policy_check_used(&plan->policy, err)
                                                  : dev_out_of_memory(err);
    for (size_t i = 0; status == DEV_OK && i < count; i++) {
        const dev_dtype_t held = dev_state_entry(remote->state, i)->layout.dtype;
        const bool is_asked_for = held == plan->policy.dtype || held == choices[i].dtype;
        takes_floats[i] =
            remote->conversions[i].converted || (dev_dtype_is_quantized(held) && is_asked_for);
    }
    if (status == DEV_OK && (plan->policy.dtype || memchr(takes_floats, true, count)))
        status = dev_scheme_refuse(state, err);
    if (status == DEV_OK)
        status = dev_load_match(remote->state, takes_floats, state, strict, plan->load.sources);
    free(choices);
    free(takes_floats);
    return status;
}

static dev_status_t plan_values(plan_t *plan, const dev_state_t *state, bool strict,
                                dev_error_t *err)
{
    dev_load_t *load = &plan->load;
    dev_session_t *session = plan->reporter.session;
    dev_remote_t *remote;
    DEV_TRY(dev_modules_find(session, load->base, &remote, err));
    size_t count = dev_state_count(remote->state);
    if (!(load->sources = calloc(count + 1, sizeof *load->sources)))
        return dev_out_of_memory(err);
    DEV_TRY(match(plan, remote, state, strict, err));
    for (size_t i = 0; i < count; i++) {
        if (!load->sources[i])
            continue;
        uint32_t place = (uint32_t)load->manifest.entry_count;
        load->sources[place] = load->sources[i];
        dev_manifest_entry_t planned =
            manifest_entry_of(dev_state_entry(remote->state, i), load->sources[i], place);
        if (dev_manifest_is_converted(&planned) && remote->conversions[i].converted)
            planned.rounding = remote->conversions[i].rounding;
        else if (dev_manifest_is_converted(&planned))
            DEV_TRY(dev_policy_rounding(&plan->policy, session, planned.layout.dtype,
                                        &planned.rounding, err));
        DEV_TRY(dev_manifest_add(&load->manifest, &planned, err));
    }
    return DEV_OK;
}

/* ---- Loading ---- */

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

dev_status_t dev_module_load(dev_session_t *session, const dev_state_t *state,
                             const dev_load_options_t *options, dev_module_t *out_module)
{
    dev_error_t *err = dev_call_error();
    plan_t plan;
    DEV_TRY(dev_call_require(state));
    DEV_TRY(dev_call_require(out_module));
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = start_plan(&plan, session, options, err);
    if (status == DEV_OK)
        status = plan_module(&plan, state, err);
    if (status == DEV_OK)
        status = run_load(&plan.load, &plan.reporter, err);
    if (status == DEV_OK)
        *out_module = plan.load.handle;
    destroy_plan(&plan);
    return dev_session_leave(session, status);
}

dev_status_t dev_module_load_state(dev_session_t *session, dev_module_t module,
                                   const dev_state_t *state, bool strict,
                                   const dev_load_options_t *options)
{
    dev_error_t *err = dev_call_error();
    plan_t plan;
    DEV_TRY(dev_call_require(state));
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = start_plan(&plan, session, options, err);
    plan.load.base = module;
    if (status == DEV_OK)
        status = plan_values(&plan, state, strict, err);
    if (status == DEV_OK)
        status = run_load(&plan.load, &plan.reporter, err);
    destroy_plan(&plan);
    return dev_session_leave(session, status);
}
