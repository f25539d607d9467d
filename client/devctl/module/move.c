/* devctl module move */
#include <string.h>

#include "client/devctl/interrupt.h"
#include "client/devctl/module/published.h"
#include "client/devctl/output/farewell.h"

/* Publishing comes first, so that a failure leaves the name on two devices rather than on none. */
static dev_status_t hand_over(ctl_target_t *target, const dev_module_info_t *info,
                              dev_session_t *to, dev_module_t module, dev_error_t *err)
{
    dev_publish_options_t publishing = {.size = sizeof publishing,
                                        .keep = strcmp(info->durability, "kept") == 0};
    CTL_TRY(dev_module_publish(to, module, info->name, &publishing), err);
    if (ctl_call(dev_node_drop_module(target->node, info->name, info->device), err) != DEV_OK)
        return dev_error_prefix(err, "it is now on %s, but could not be dropped from %s: ",
                                dev_session_device(to)->name, info->device);
    CTL_TRY(dev_module_free(to, &module), err);
    return ctl_call(dev_session_wait(to), err);
}

static dev_status_t move(ctl_target_t *target, const dev_module_info_t *info, dev_session_t *to,
                         dev_error_t *err)
{
    dev_session_t *from;
    dev_module_t module;
    ctl_module_aim(target, info);
    DEV_TRY(ctl_target_session(target, &from, err));
    ctl_farewell_set(strdup("")); /* erases the line */
    ctl_progress("moving %s to %s", ctl_module_size_text(info).text, dev_session_device(to)->name);
    CTL_TRY(dev_module_attach(from, info->name, &module), err);
    CTL_TRY(dev_module_move(from, &module, to), err);

    DEV_TRY(ctl_interrupt_hold(err));
    dev_status_t status = hand_over(target, info, to, module, err);
    ctl_interrupt_release();
    return status;
}

static dev_status_t move_and_report(ctl_context_t *context, const dev_module_info_t *info,
                                    dev_session_t *to, dev_error_t *err)
{
    const char *device = dev_session_device(to)->name;
    bool stays = strcmp(device, info->device) == 0;
    if (!stays) {
        DEV_TRY(move(&context->target, info, to, err));
        DEV_TRY(ctl_module_find(&context->target, context->words[0], device, &info, err));
    }
    ctl_report_say(&context->report, "%s is %s on %s: %s", info->name, stays ? "already" : "now",
                   device, ctl_module_size_text(info).text);
    ctl_module_say_detail(&context->report, info);
    return ctl_report_add(&context->report, NULL, ctl_module_json(info), err);
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    DEV_TRY(ctl_module_arguments(context, &ctl_module_move_command, 2, err));
    ctl_target_t *target = &context->target;
    const dev_module_info_t *info;
    DEV_TRY(ctl_module_check_owner(target, context->words[0], "move", err));
    DEV_TRY(ctl_module_find(target, context->words[0], target->device, &info, err));

    dev_connect_options_t connecting;
    dev_session_t *to;
    DEV_TRY(ctl_target_options(target, &connecting, err));
    connecting.device = context->words[1];
    CTL_TRY(dev_session_open(&connecting, &to), err);
    dev_status_t status = move_and_report(context, info, to, err);
    dev_session_close(&to);
    return status;
}

const ctl_command_t ctl_module_move_command = {
    .name = "module move",
    .arguments = "NAME DEVICE",
    .summary = "Move a module to another device of the node",
    .details = "The bytes stay on the node. A kept module stays kept, and sessions that have it\n"
               "attached go on using it where it was. If the name is on several devices, -d says\n"
               "which one to move from.\n",
    .examples = "devctl -e node7 module move llm hip:1\n",
    .run = run,
};
