/* devctl module load */

#include "client/devctl/commands/module/conversions.h"
#include "client/devctl/commands/module/published.h"
#include "proto/base/clock.h"
#include "proto/base/units.h"

static dev_dtype_t quantize;
static bool keep;
static ctl_texts_t include, exclude, overrides;

static const ctl_option_t options[] = {
    {"--quantize", "T", "Convert the projections and experts on the device", .dtype = &quantize,
     .dtypes = CTL_QUANTIZE_TYPES},
    {"--override", "GLOB=T",
     "Convert the float matrices that match to T, or with GLOB=keep leave them; may be repeated",
     .texts = &overrides},
    {"--keep", NULL, "Bring the module back when the daemon restarts", .flag = &keep},
    {"--include", "GLOB", "Take only the tensors that match this or another --include",
     .texts = &include},
    {"--exclude", "GLOB", "Leave out the tensors that match; may be repeated", .texts = &exclude},
    {0},
};

static const ctl_column_t columns[] = {
    {"name", "name", CTL_CELL_TEXT},         {"tensors", "tensors", CTL_CELL_INTEGER},
    {"bytes", "size", CTL_CELL_BYTES},       {"bytes_sent", "sent", CTL_CELL_BYTES},
    {"seconds", "seconds", CTL_CELL_FIGURE}, {"durability", "durability", CTL_CELL_TEXT},
    {"detail", "why", CTL_CELL_TEXT},        {0},
};

static const ctl_sheet_t sheet = {.columns = columns};

/* A name that is already published is replaced where it is. */
static dev_status_t choose_device(ctl_target_t *target, const char *name, dev_error_t *err)
{
    const dev_module_info_t *former;
    DEV_TRY(ctl_module_check_owner(target, name, "replace", err));
    dev_status_t status = ctl_module_find(target, name, target->device, NULL, &former, err);
    if (status != DEV_OK)
        return status == DEV_ERR_NOT_FOUND && target->node ? DEV_OK : status;
    ctl_module_aim(target, former);
    return DEV_OK;
}

static dev_status_t report(ctl_context_t *context, const dev_progress_t *progress, double seconds,
                           json_t *conversions, dev_error_t *err)
{
    const dev_module_info_t *info;
    const char *device = dev_session_device(context->target.session)->name;
    DEV_TRY(ctl_module_find(&context->target, context->words[0], device, NULL, &info, err));
    ctl_report_say(&context->report, "loaded %s on %s: %s, in %s; sent %s of %s", info->name,
                   device, ctl_module_size_text(info).text, ctl_text_duration(seconds * 1e6).text,
                   dev_size_text(progress->bytes_sent).text, dev_size_text(progress->bytes).text);
    ctl_module_say_detail(&context->report, info);
    if (!context->report.json)
        ctl_conversions_print(conversions);
    json_t *figures =
        json_pack("{sI sI sf sO*}", "bytes_sent", (json_int_t)progress->bytes_sent, "source_bytes",
                  (json_int_t)progress->bytes, "seconds", seconds, "conversions", conversions);
    return ctl_report_add(&context->report, NULL, ctl_json_merge(ctl_module_json(info), figures),
                          err);
}

/* A signal may end the process anywhere: the name changes only at the publish, in one step. */
static dev_status_t load(ctl_context_t *context, const dev_state_t *state, ctl_transfer_t *transfer,
                         json_t **out_conversions, dev_error_t *err)
{
    const char *name = context->words[0];
    DEV_TRY(ctl_target_session(&context->target, err));

    dev_session_t *session = context->target.session;
    dev_module_t module;
    dev_load_options_t loading = ctl_transfer_options(transfer, "loading");
    dev_publish_options_t publishing = {.size = sizeof publishing, .keep = keep};
    loading.quantize = quantize;
    loading.overrides = overrides.texts;
    CTL_TRY(dev_module_load(session, state, &loading, &module), err);
    if (quantize || overrides.count)
        DEV_TRY(ctl_conversions_list(session, module, state, out_conversions, err));
    ctl_progress("publishing");
    CTL_TRY(dev_module_publish(session, module, name, &publishing), err);
    CTL_TRY(dev_module_free(session, &module), err);
    return ctl_call(dev_session_wait(session), err);
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    DEV_TRY(ctl_module_arguments(context, 2, err));
    dev_checkpoint_options_t patterns = {.size = sizeof patterns,
                                         .include = include.count ? include.texts : NULL,
                                         .exclude = exclude.count ? exclude.texts : NULL};
    dev_state_t *state;
    ctl_transfer_t transfer;
    json_t *conversions = NULL;
    int64_t started_ns = dev_now_ns();
    CTL_TRY(dev_state_open(context->words[1], &patterns, &state), err);
    dev_status_t status = choose_device(&context->target, context->words[0], err);
    if (status == DEV_OK)
        status = load(context, state, &transfer, &conversions, err);
    dev_state_destroy(&state);
    double seconds = (double)(dev_now_ns() - started_ns) / DEV_S;
    if (status == DEV_OK)
        status = report(context, &transfer.latest, seconds, conversions, err);
    json_decref(conversions);
    return status;
}

const ctl_command_t ctl_module_load_command = {
    .name = "module load",
    .arguments = "NAME PATH",
    .summary = "Send a checkpoint to a device, and publish it",
    .details = "PATH is a .safetensors file, a sharded index or a Hugging Face folder. Only the\n"
               "tensors that the daemon lacks are sent, so an interrupted load resumes. A module\n"
               "of that name is replaced, on its own device unless -d names another, and its\n"
               "users keep the version that they attached. If it was kept, so is the new one.\n"
               "--quantize keeps embeddings and the output layer at 8 bits, and leaves routers,\n"
               "position tables and convolutions alone. A GLOB matches whole names, and the\n"
               "first --override that matches decides.\n",
    .examples = "devctl -e node7 module load llm ./SmolLM2-135M --keep\n"
                "devctl module load mlp ./SmolLM2-135M --quantize mxfp4 --include '*.mlp.*'\n"
                "devctl module load llm ./model --quantize qint4 --override '*.v_proj.*=qint8'\n",
    .options = options,
    .sheet = &sheet,
    .run = run,
};
