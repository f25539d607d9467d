/* devctl module save */
#include "client/devctl/cli/signals.h"
#include "client/devctl/commands/module/published.h"

static bool is_interrupted(void *context)
{
    (void)context;
    return !ctl_interrupt_poll(NULL, 0, 0);
}

static dev_status_t save(const dev_connect_options_t *connecting, const char *name,
                         const char *path, dev_error_t *err)
{
    dev_session_t *session;
    dev_module_t module;
    ctl_transfer_t transfer;
    dev_load_options_t drawing = ctl_transfer_options(&transfer, "saving");
    dev_fetch_options_t saving = {
        .size = sizeof saving, .progress = drawing.progress, .context = drawing.context};
    CTL_TRY(dev_session_open(connecting, &session), err);
    dev_status_t status = ctl_call(dev_module_attach(session, name, &module), err);
    if (status == DEV_OK)
        status = ctl_call(dev_module_save(session, module, path, &saving), err);
    dev_session_close(&session);
    /* Names that cannot be saved are a failure, not bad usage. */
    return status == DEV_ERR_INVALID ? DEV_ERR_FORMAT : status;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    DEV_TRY(ctl_module_arguments(context, 2, err));
    ctl_target_t *target = &context->target;
    const char *path = context->words[1];
    const dev_module_info_t *info;
    dev_connect_options_t connecting;
    DEV_TRY(ctl_module_find(target, context->words[0], target->device, NULL, &info, err));
    DEV_TRY(ctl_target_options(target, &connecting, err));
    connecting.device = info->device;

    /* A signal unwinds the save first: on some file systems the draft has a name to remove. */
    connecting.interrupted = is_interrupted;
    DEV_TRY(ctl_interrupt_hold(err));
    dev_status_t status = save(&connecting, info->name, path, err);
    ctl_progress_clear();
    ctl_interrupt_release();
    DEV_TRY(status);

    ctl_report_say(&context->report, "saved %s to %s: %s", info->name, path,
                   ctl_module_size_text(info).text);
    json_t *file = json_pack("{so}", "file", ctl_json_text(path));
    return ctl_report_add(&context->report, NULL, ctl_json_merge(ctl_module_json(info), file), err);
}

const ctl_command_t ctl_module_save_command = {
    .name = "module save",
    .arguments = "NAME FILE",
    .summary = "Write a module as a safetensors file",
    .details = "FILE ends up with either the whole module or what it had before. A quantised\n"
               "module is saved, and loads again, as quantised.\n",
    .examples = "devctl -e node7 module save llm llm.safetensors\n",
    .run = run,
};
