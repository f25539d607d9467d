#include "client/devctl/commands/doctor/findings.h"

#include <string.h>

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

static void show_libraries(findings_t *findings, const dev_backend_info_t *backend)
{
    for (size_t i = 0; i < backend->library_count; i++) {
        const dev_path_info_t *library = backend->libraries[i];
        bool absent = is(library->state, "absent");
        bool repeats_path = strncmp(library->detail, library->path, strlen(library->path)) == 0;
        if (is(library->state, "ok"))
            findings_aside(findings, "loaded", "%s", library->path);
        else if (!absent || findings->verbose)
            findings_aside(findings, absent ? "tried" : "unusable", "%s%s%s",
                           repeats_path ? "" : library->path, repeats_path ? "" : ": ",
                           library->detail);
    }
}

static void show_files(findings_t *findings, const dev_backend_info_t *backend)
{
    size_t usable = 0, faulty = 0;
    for (size_t i = 0; i < backend->device_file_count; i++) {
        const dev_path_info_t *file = backend->device_files[i];
        bool ok = is(file->state, "ok");
        usable += ok;
        faulty += !ok;
        if (!findings->verbose && (ok || faulty > MAX_FILE_LINES))
            continue;
        if (is(file->state, "absent"))
            findings_aside(findings, "missing", "%s", file->path);
        else
            findings_aside(findings, ok ? "can open" : "denied", "%s (%s)", file->path,
                           file->detail);
    }
    if (!findings->verbose && faulty > MAX_FILE_LINES)
        findings_aside(findings, "and", "%zu more, which --verbose lists", faulty - MAX_FILE_LINES);
    if (!findings->verbose && usable)
        findings_aside(findings, "can open", "%s", ctl_text_count(usable, "device file").text);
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
        if (dev_device_matches(node->devices[i]->name, kind))
            return true;
    return false;
}

static void check_backend(findings_t *findings, const dev_backend_info_t *backend, bool asked_for,
                          const dev_node_info_t *served)
{
    finding_t entry = {"backend", backend->kind, FINDING_NOTE, NULL, backend_json(backend)};
    bool ready = is(backend->state, "ready"), needed = asked_for || is(backend->state, "broken");
    if (ready) {
        bool idle = served && !serves(served, backend->kind);
        entry.outcome = idle ? FINDING_WARNING : FINDING_OK;
        entry.remedy = idle ? "restart devd without --device, or with one more" : NULL;
        findings_add(findings, entry, "%s%s", ctl_text_count(backend->device_count, "device").text,
                     idle ? ", which this daemon does not serve" : "");
    } else if (needed) {
        entry.outcome = FINDING_FAILED;
        entry.remedy = backend->remedy;
        findings_add(findings, entry, "%s", backend->cause);
    } else if (is(backend->state, "absent")) {
        findings_add(findings, entry, "no card, and no runtime");
    } else {
        entry.outcome = has_unusable_library(backend) ? FINDING_WARNING : FINDING_NOTE;
        findings_add(findings, entry, "no card; %s", backend->cause);
        findings_aside(findings, "if needed", "%s", backend->remedy);
    }
    if (findings->verbose || !is(backend->state, "absent"))
        show_libraries(findings, backend);
    if (findings->verbose || ready || needed)
        show_files(findings, backend);
    for (size_t i = 0; i < backend->warning_count; i++)
        findings_add(findings,
                     (finding_t){"backend_warning", backend->kind, FINDING_WARNING,
                                 backend->warnings[i]->remedy, NULL},
                     "%s", backend->warnings[i]->cause);
}

doctor_census_t doctor_check_backends(findings_t *findings, const ctl_target_t *target,
                                      const dev_node_info_t *served)
{
    doctor_census_t census = {0};
    dev_text_t kind = dev_text_printable(target->device ? target->device : "",
                                         target->device ? strcspn(target->device, ":") : 0);
    if (is(kind.text, "cpu"))
        return census;
    ctl_report_say(findings->report, "The accelerators of %s",
                   target->local ? "this host" : "its node");
    ctl_progress("loading each vendor's runtime, which can take a minute");
    const dev_diagnosis_t *diagnosis;
    dev_status_t status = dev_node_diagnose(target->node, &diagnosis);
    if (status != DEV_OK) {
        findings_add(findings,
                     (finding_t){"diagnosis", "diagnosis",
                                 status == DEV_ERR_UNSUPPORTED ? FINDING_WARNING : FINDING_FAILED,
                                 "run 'devctl --local doctor' on the node", NULL},
                     "%s", dev_last_error());
        return census;
    }
    for (size_t i = 0; i < diagnosis->backend_count; i++) {
        const dev_backend_info_t *backend = diagnosis->backends[i];
        if (target->device && !is(backend->kind, kind.text))
            continue;
        check_backend(findings, backend, target->device != NULL, served);
        census.ready += is(backend->state, "ready");
        census.broken += is(backend->state, "broken");
        census.lacking |= target->device && !is(backend->state, "ready");
    }
    return census;
}
