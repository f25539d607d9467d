/* devctl module list */
#include "client/devctl/commands/module/published.h"

static const ctl_column_t columns[] = {
    {"name", "name", CTL_CELL_TEXT},
    {"device", "device", CTL_CELL_TEXT},
    {"tensors", "tensors", CTL_CELL_INTEGER},
    {"bytes", "size", CTL_CELL_BYTES},
    {"owner", "owner", CTL_CELL_TEXT},
    {"state", "state", CTL_CELL_TEXT},
    {"durability", "durability", CTL_CELL_TEXT},
    {"sessions", "sessions", CTL_CELL_INTEGER},
    {"users", "users", CTL_CELL_NAMES},
    {0},
};

static const ctl_sheet_t sheet = {columns, .whole_node = true};

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    const char *device = context->target.device;
    const dev_module_info_t *const *modules;
    size_t listed = 0;
    DEV_TRY(ctl_module_list(&context->target, &modules, err));
    for (size_t i = 0; modules[i]; i++) {
        if (dev_device_matches(modules[i]->device, device)) {
            DEV_TRY(ctl_report_add(&context->report, columns, ctl_module_json(modules[i]), err));
            listed++;
        }
    }
    for (size_t i = 0; modules[i]; i++)
        if (dev_device_matches(modules[i]->device, device))
            ctl_module_say_detail(&context->report, modules[i]);
    if (listed == 0)
        ctl_report_say(&context->report,
                       "no modules are published%s%s: \"devctl module load\" publishes one",
                       device ? " on " : "", device ? device : "");
    return DEV_OK;
}

const ctl_command_t ctl_module_list_command = {
    .name = "module list",
    .summary = "List the published modules",
    .details = "A \"kept\" module outlives the daemon, a \"stored\" one outlives its device's\n"
               "worker, and a \"volatile\" one neither. With -d, it lists one device or kind.\n",
    .examples = "devctl -e node7 module list\n",
    .sheet = &sheet,
    .run = run,
};
