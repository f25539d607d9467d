/* devctl info */

#include "client/devctl/cli/command.h"

static const ctl_column_t columns[] = {
    {"name", "device", CTL_CELL_TEXT},
    {"state", "state", CTL_CELL_TEXT},
    {"memory_used", "used", CTL_CELL_BYTES},
    {"memory_total", "memory", CTL_CELL_BYTES},
    {"sessions", "sessions", CTL_CELL_INTEGER},
    {"restarts", "restarts", CTL_CELL_INTEGER},
    {"threads", "threads", CTL_CELL_INTEGER},
    {"arch", "arch", CTL_CELL_TEXT},
    {"description", "description", CTL_CELL_TEXT},
    {0},
};

static const ctl_sheet_t sheet = {columns, .whole_node = true, .rows_key = "devices"};

static json_t *device_json(const dev_device_info_t *device)
{
    return json_pack(
        "{so so so so sI sI sI sI sI sI so}", "name", ctl_json_text(device->name), "state",
        ctl_json_text(device->state), "description", ctl_json_text(device->description), "arch",
        ctl_json_text(device->arch), "memory_used", (json_int_t)device->memory_used, "memory_total",
        (json_int_t)device->memory_total, "threads", (json_int_t)device->threads, "sessions",
        (json_int_t)device->sessions, "worker_pid", (json_int_t)device->worker_pid, "restarts",
        (json_int_t)device->restarts, "last_fault", ctl_json_text(device->last_fault));
}

static dev_status_t refuse_device(const ctl_target_t *target, const dev_node_info_t *info,
                                  dev_error_t *err)
{
    dev_error_set(err, DEV_ERR_NO_DEVICE, "%s has no device %s; it has", target->reached,
                  ctl_text_quoted(target->device).text);
    for (size_t i = 0; i < info->device_count; i++)
        dev_error_append(err, "%s %s", i ? "," : "", info->devices[i]->name);
    return DEV_ERR_NO_DEVICE;
}

static void print_node(ctl_context_t *context, const dev_node_info_t *info, const json_t *devices)
{
    ctl_report_t *report = &context->report;
    ctl_report_say(report, "devd %s at %s, %s, over %s", info->version, context->target.reached,
                   ctl_text_count(info->sessions, "session").text,
                   info->shared_memory ? "shared memory" : "ZeroMQ");
    ctl_table_print(stdout, columns, devices);
    for (size_t i = 0; i < info->device_count; i++) {
        const dev_device_info_t *device = info->devices[i];
        if (*device->last_fault && dev_device_matches(device->name, context->target.device))
            ctl_report_say(report, "last fault of %s: %s", device->name, device->last_fault);
    }
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    const dev_node_info_t *info;
    DEV_TRY(ctl_target_info(&context->target, &info, err));

    json_t *devices = json_array();
    for (size_t i = 0; i < info->device_count; i++)
        if (dev_device_matches(info->devices[i]->name, context->target.device))
            json_array_append_new(devices, device_json(info->devices[i]));
    if (context->target.device && json_array_size(devices) == 0) {
        json_decref(devices);
        return refuse_device(&context->target, info, err);
    }
    if (!context->report.json)
        print_node(context, info, devices);
    return ctl_report_add(&context->report, NULL,
                          json_pack("{so sI so sb sb so}", "version", ctl_json_text(info->version),
                                    "sessions", (json_int_t)info->sessions, "user",
                                    ctl_json_text(info->user), "admin", info->admin,
                                    "shared_memory", info->shared_memory, "devices", devices),
                          err);
}

const ctl_command_t ctl_info_command = {
    .name = "info",
    .summary = "Show the daemon and its devices",
    .details = "The daemon answers at once, whatever the devices are doing. With -d, only that\n"
               "device or kind of device is shown.\n",
    .examples = "devctl -e node7 info\n"
                "devctl --hosts rack3.txt info         one table for many nodes\n"
                "devctl --local info                   what this host has\n"
                "devctl info --json | jq -r '.devices[].state'\n",
    .sheet = &sheet,
    .run = run,
};
