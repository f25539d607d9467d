#include "client/devctl/cli/fleet/fleet.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/array.h"

/* Benchmarks go one at a time, since they would share this host's cores and its link. */
#define PARALLEL_QUERIES 64
#define PARALLEL_WORK    8

typedef struct {
    ctl_node_run_t *list;
    size_t count, capacity;
} runs_t;

static bool wants_all_devices(const ctl_target_t *target)
{
    return target->device && strcmp(target->device, "all") == 0;
}

bool ctl_fleet_is_wanted(const ctl_fleet_t *fleet, const ctl_target_t *target)
{
    return fleet->endpoints.count > 1 || fleet->hosts_file || wants_all_devices(target);
}

static dev_status_t add_run(runs_t *runs, ctl_node_run_t run, dev_error_t *err)
{
    if (!DEV_ARRAY_RESERVE(runs->list, runs->capacity, runs->count + 1))
        return dev_out_of_memory(err);
    json_incref(run.results);
    runs->list[runs->count++] = run;
    return DEV_OK;
}

static void destroy_runs(runs_t *runs)
{
    for (size_t i = 0; i < runs->count; i++)
        json_decref(runs->list[i].results);
    free(runs->list);
}

static dev_status_t list_hosts(const ctl_fleet_t *fleet, ctl_target_t *target, ctl_hosts_t *hosts,
                               dev_error_t *err)
{
    for (size_t i = 0; i < fleet->endpoints.count; i++)
        DEV_TRY(ctl_hosts_add(hosts, fleet->endpoints.texts[i], NULL, err));
    if (fleet->hosts_file)
        DEV_TRY(ctl_hosts_read(hosts, fleet->hosts_file, err));
    if (hosts->count)
        return DEV_OK;
    dev_connect_options_t options;
    target->device = NULL; /* so that a private daemon serves them all */
    DEV_TRY(ctl_target_options(target, &options, err));
    return ctl_hosts_add(hosts, options.endpoint, NULL, err);
}

/* The runs of one node, from its answer to "info". */
static dev_status_t plan_node(const ctl_node_run_t *query, bool all, const char *device,
                              runs_t *runs, dev_error_t *err)
{
    if (ctl_node_run_failure(query))
        return add_run(runs, (ctl_node_run_t){.host = query->host, .results = query->results}, err);
    if (!all)
        return add_run(runs, (ctl_node_run_t){.host = query->host, .device = device}, err);
    const json_t *devices = json_object_get(json_array_get(query->results, 0), "devices");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const char *name = ctl_row_text(json_array_get(devices, i), "name");
        DEV_TRY(add_run(runs, (ctl_node_run_t){.host = query->host, .device = name}, err));
    }
    return DEV_OK;
}

dev_status_t ctl_fleet_run(const ctl_fleet_t *fleet, const ctl_command_t *command,
                           ctl_context_t *context, dev_error_t *err)
{
    const ctl_sheet_t *sheet = command->sheet;
    if (!sheet)
        return dev_fail(err, DEV_ERR_INVALID,
                        "\"%s\" works on one node, so it takes one -e, and neither --hosts nor -d "
                        "all",
                        command->name);
    size_t parallel = fleet->parallel     ? (size_t)fleet->parallel
                      : sheet->whole_node ? PARALLEL_QUERIES
                      : sheet->figures    ? 1
                                          : PARALLEL_WORK;
    bool all = wants_all_devices(&context->target);
    const char *device = sheet->whole_node && !all ? context->target.device : NULL;
    ctl_hosts_t hosts = {0};
    runs_t nodes = {0}, devices = {0}, *runs = sheet->whole_node ? &nodes : &devices;
    dev_status_t status = list_hosts(fleet, &context->target, &hosts, err);
    for (size_t i = 0; i < hosts.count && status == DEV_OK; i++)
        status = add_run(&nodes, (ctl_node_run_t){.host = &hosts.hosts[i], .device = device}, err);
    if (status == DEV_OK && !sheet->whole_node) {
        /* Every node is first asked at once, so the dead ones cost one timeout between them. The
         * answers hold the devices' names. */
        ctl_node_runs_execute(nodes.list, nodes.count, PARALLEL_QUERIES, fleet->info, context);
        for (size_t i = 0; i < nodes.count && status == DEV_OK; i++)
            status = plan_node(&nodes.list[i], all, context->target.device, &devices, err);
    }
    if (status == DEV_OK) {
        ctl_node_runs_execute(runs->list, runs->count, parallel, command, context);
        status = ctl_tally_report(runs->list, runs->count, sheet, &context->report, err);
    }
    destroy_runs(&devices);
    destroy_runs(&nodes);
    free(hosts.hosts);
    return status;
}
