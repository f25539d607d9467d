/* devctl module move */
#include <string.h>

#include "client/devctl/commands/module/published.h"

static bool replace;

static const ctl_option_t options[] = {
    {"--replace", NULL, "Replace a different module of that name on DEVICE", .flag = &replace},
    {0},
};

/* If the name is on both devices for the same module, as after an interrupted move, no bytes need
 * move. The daemon decides whether it is the same. */
static dev_status_t move_name_only(const dev_module_info_t *info, dev_session_t *to, bool *out_done,
                                   dev_error_t *err)
{
    dev_module_t module;
    if (dev_module_attach(to, info->name, &module) != DEV_OK)
        return DEV_OK;
    dev_status_t status =
        ctl_call(dev_module_move_name(to, module, info->name, info->device, false), err);
    *out_done = status == DEV_OK;
    if (status != DEV_OK && status != DEV_ERR_MISMATCH)
        return status;
    if (status == DEV_ERR_MISMATCH && !replace)
        return dev_fail(
            err, DEV_ERR_DENIED,
            "%s has a different module %s, so nothing has moved: give --replace to replace it",
            dev_session_device(to)->name, ctl_text_quoted(info->name).text);
    return ctl_call(dev_module_free(to, &module), err);
}

static dev_status_t copy_and_move_name(ctl_target_t *target, const dev_module_info_t *info,
                                       dev_session_t *to, dev_error_t *err)
{
    dev_module_t module;
    ctl_module_aim(target, info);
    DEV_TRY(ctl_target_session(target, err));
    CTL_TRY(dev_module_attach(target->session, info->name, &module), err);
    CTL_TRY(dev_module_move(target->session, &module, to), err);
    CTL_TRY(dev_module_move_name(to, module, info->name, info->device, replace), err);
    return ctl_call(dev_module_free(to, &module), err);
}

static dev_status_t move_and_report(ctl_context_t *context, dev_session_t *to, dev_error_t *err)
{
    ctl_target_t *target = &context->target;
    const char *name = context->words[0], *device = dev_session_device(to)->name;
    const dev_module_info_t *info;
    DEV_TRY(ctl_module_find(target, name, target->device, device, &info, err));
    bool stays = strcmp(device, info->device) == 0;
    if (!stays) {
        bool done = false;
        ctl_progress("moving %s to %s", ctl_module_size_text(info).text, device);
        DEV_TRY(move_name_only(info, to, &done, err));
        if (!done)
            DEV_TRY(copy_and_move_name(target, info, to, err));
        CTL_TRY(dev_session_wait(to), err);
        DEV_TRY(ctl_module_find(target, name, device, NULL, &info, err));
    }
    ctl_report_say(&context->report, "%s is %s on %s: %s", info->name, stays ? "already" : "now",
                   device, ctl_module_size_text(info).text);
    ctl_module_say_detail(&context->report, info);
    return ctl_report_add(&context->report, NULL, ctl_module_json(info), err);
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    DEV_TRY(ctl_module_arguments(context, 2, err));
    DEV_TRY(ctl_module_check_owner(&context->target, context->words[0], "move", err));

    dev_connect_options_t connecting;
    dev_session_t *to;
    DEV_TRY(ctl_target_options(&context->target, &connecting, err));
    connecting.device = context->words[1];
    CTL_TRY(dev_session_open(&connecting, &to), err);
    dev_status_t status = move_and_report(context, to, err);
    dev_session_close(&to);
    return status;
}

const ctl_command_t ctl_module_move_command = {
    .name = "module move",
    .arguments = "NAME DEVICE",
    .summary = "Move a module to another device of the node",
    .details = "The bytes stay on the node. A kept module stays kept, and sessions that have it\n"
               "attached go on using it where it was. If the name is on several other devices,\n"
               "-d says which one to move from. A different module of that name on DEVICE stops\n"
               "the move, unless --replace is given. Repeat an interrupted move to finish it.\n",
    .examples = "devctl -e node7 module move llm hip:1\n",
    .options = options,
    .run = run,
};
