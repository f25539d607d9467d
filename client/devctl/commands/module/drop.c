/* devctl module drop */
#include <inttypes.h>

#include "client/devctl/commands/module/published.h"

static const ctl_column_t columns[] = {
    {"name", "dropped", CTL_CELL_TEXT},
    {"bytes", "size", CTL_CELL_BYTES},
    {"users", "still in use by", CTL_CELL_NAMES},
    {0},
};

static const ctl_sheet_t sheet = {.columns = columns};

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    DEV_TRY(ctl_module_arguments(context, 1, err));
    ctl_target_t *target = &context->target;
    const dev_module_info_t *info;
    DEV_TRY(ctl_module_find(target, context->words[0], target->device, NULL, &info, err));
    CTL_TRY(dev_node_drop_module(target->node, info->name, info->device), err);
    ctl_report_say(&context->report, "dropped %s from %s", info->name, info->device);
    if (info->sessions > 0)
        ctl_report_say(&context->report,
                       "its memory stays in use until its %" PRIu64 " session%s done with it (%s)",
                       info->sessions, info->sessions == 1 ? " is" : "s are", info->users);
    return ctl_report_add(&context->report, NULL, ctl_module_json(info), err);
}

const ctl_command_t ctl_module_drop_command = {
    .name = "module drop",
    .arguments = "NAME",
    .summary = "Take a module's name away",
    .details = "Sessions that have it attached keep it. If the name is on several devices, -d\n"
               "says which one.\n",
    .examples = "devctl -e node7 module drop llm\n",
    .sheet = &sheet,
    .run = run,
};
