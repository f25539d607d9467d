#include "client/devctl/doctor/backends.h"

#include <inttypes.h>
#include <string.h>

#include "client/devctl/progress.h"

#define MAX_FILE_LINES 3 /* a node with sixteen cards has sixteen files with one fault */

static bool is(const char *state, const char *name)
{
    return strcmp(state, name) == 0;
}

static json_t *paths_json(const dev_path_info_t *const *paths, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_pack("{so so so}", "path", ctl_json_text(paths[i]->path),
                                              "state", ctl_json_text(paths[i]->state), "detail",
                                              ctl_json_text(paths[i]->detail)));
    return list;
}

static json_t *backend_json(const dev_backend_info_t *backend)
{
    return json_pack("{so sI so so}", "state", ctl_json_text(backend->state), "device_count",
                     (json_int_t)backend->device_count, "libraries",
                     paths_json(backend->libraries, backend->library_count), "device_files",
                     paths_json(backend->device_files, backend->device_file_count));
}

static void show_libraries(chart_t *chart, const dev_backend_info_t *backend)
{
    for (size_t i = 0; i < backend->library_count; i++) {
        const dev_path_info_t *library = backend->libraries[i];
        bool absent = is(library->state, "absent");
        bool repeats_path = strncmp(library->detail, library->path, strlen(library->path)) == 0;
        if (is(library->state, "ok"))
            chart_aside(chart, "loaded", "%s", library->path);
        else if (!absent || chart->verbose)
            chart_aside(chart, absent ? "tried" : "unusable", "%s%s%s",
                        repeats_path ? "" : library->path, repeats_path ? "" : ": ",
                        library->detail);
    }
}

static void show_files(chart_t *chart, const dev_backend_info_t *backend)
{
    size_t usable = 0, faulty = 0;
    for (size_t i = 0; i < backend->device_file_count; i++) {
        const dev_path_info_t *file = backend->device_files[i];
        bool ok = is(file->state, "ok");
        usable += ok;
        faulty += !ok;
        if (!chart->verbose && (ok || faulty > MAX_FILE_LINES))
            continue;
        if (is(file->state, "absent"))
            chart_aside(chart, "missing", "%s", file->path);
        else
            chart_aside(chart, ok ? "can open" : "denied", "%s (%s)", file->path, file->detail);
    }
    if (!chart->verbose && faulty > MAX_FILE_LINES)
        chart_aside(chart, "and", "%zu more, which --verbose lists", faulty - MAX_FILE_LINES);
    if (!chart->verbose && usable)
        chart_aside(chart, "can open", "%zu device file%s", usable, chart_plural(usable));
}

static bool has_unusable_library(const dev_backend_info_t *backend)
{
    for (size_t i = 0; i < backend->library_count; i++)
        if (is(backend->libraries[i]->state, "unusable"))
            return true;
    return false;
}

static bool serves(const dev_node_info_t *node, const char *kind)
{
    for (size_t i = 0; i < node->device_count; i++)
        if (ctl_device_matches(node->devices[i]->name, kind))
            return true;
    return false;
}

static void check_backend(chart_t *chart, const dev_backend_info_t *backend, bool asked_for,
                          const dev_node_info_t *served)
{
    chart_entry_t entry = {"backend", backend->kind, CHART_NOTE, NULL, backend_json(backend)};
    uint64_t count = backend->device_count;
    bool ready = is(backend->state, "ready"), needed = asked_for || is(backend->state, "broken");
    if (ready) {
        bool idle = served && !serves(served, backend->kind);
        entry.outcome = idle ? CHART_WARNING : CHART_OK;
        entry.remedy = idle ? "restart devd without --device, or with one more" : NULL;
        chart_add(chart, entry, "%" PRIu64 " device%s%s", count, chart_plural(count),
                  idle ? ", which this daemon does not serve" : "");
    } else if (needed) {
        entry.outcome = CHART_FAILED;
        entry.remedy = backend->remedy;
        chart_add(chart, entry, "%s", backend->cause);
    } else if (is(backend->state, "absent")) {
        chart_add(chart, entry, "no card, and no runtime");
    } else {
        entry.outcome = has_unusable_library(backend) ? CHART_WARNING : CHART_NOTE;
        chart_add(chart, entry, "no card; %s", backend->cause);
        chart_aside(chart, "if needed", "%s", backend->remedy);
    }
    if (chart->verbose || !is(backend->state, "absent"))
        show_libraries(chart, backend);
    if (chart->verbose || ready || needed)
        show_files(chart, backend);
    for (size_t i = 0; i < backend->warning_count; i++)
        chart_add(chart,
                  (chart_entry_t){"backend_warning", backend->kind, CHART_WARNING,
                                  backend->warnings[i]->remedy, NULL},
                  "%s", backend->warnings[i]->cause);
}

doctor_census_t doctor_check_backends(chart_t *chart, const ctl_target_t *target,
                                      const dev_node_info_t *served)
{
    doctor_census_t census = {0};
    dev_text_t kind = dev_text_printable(target->device ? target->device : "",
                                         target->device ? strcspn(target->device, ":") : 0);
    if (is(kind.text, "cpu"))
        return census;
    ctl_report_say(chart->report, "The accelerators of %s",
                   target->local ? "this host" : "its node");
    ctl_progress("loading each vendor's runtime, which can take a minute");
    const dev_diagnosis_t *diagnosis;
    dev_status_t status = dev_node_diagnose(target->node, &diagnosis);
    if (status != DEV_OK) {
        chart_add(chart,
                  (chart_entry_t){"diagnosis", "diagnosis",
                                  status == DEV_ERR_UNSUPPORTED ? CHART_WARNING : CHART_FAILED,
                                  "run 'devctl --local doctor' on the node", NULL},
                  "%s", dev_last_error());
        return census;
    }
    for (size_t i = 0; i < diagnosis->backend_count; i++) {
        const dev_backend_info_t *backend = diagnosis->backends[i];
        if (target->device && !is(backend->kind, kind.text))
            continue;
        check_backend(chart, backend, target->device != NULL, served);
        census.ready += is(backend->state, "ready");
        census.broken += is(backend->state, "broken");
        census.lacking |= target->device && !is(backend->state, "ready");
    }
    return census;
}
