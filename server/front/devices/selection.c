#include "server/front/devices/selection.h"

#include <string.h>

#include "server/log.h"

static dev_status_t add(selection_t *selection, const char *kind, int ordinal, dev_error_t *err)
{
    device_name_t name;
    snprintf(name.text, sizeof name.text, "%s:%d", kind, ordinal);
    for (size_t i = 0; i < selection->count; i++)
        if (strcmp(selection->names[i].text, name.text) == 0)
            return DEV_OK;
    if (selection->count == MAX_DEVICES)
        return dev_fail(err, DEV_ERR_LIMIT, "one devd serves at most %d devices", MAX_DEVICES);
    selection->names[selection->count++] = name;
    return DEV_OK;
}

static dev_status_t add_all(selection_t *selection, const probe_t *probe, dev_error_t *err)
{
    for (int ordinal = 0; ordinal < probe->report.device_count; ordinal++)
        if (add(selection, probe->backend->kind, ordinal, err) != DEV_OK)
            return dev_error_append(err, ": choose among them with --device");
    return DEV_OK;
}

static void log_probe(const probe_t *probe)
{
    const char *kind = probe->backend->kind;
    const probe_report_t *report = &probe->report;
    const probe_problem_t *failure = &report->failure;
    if (probe->verdict == PROBE_READY)
        log_line(LOG_INFO, "%s: found %d device%s", kind, report->device_count,
                 report->device_count == 1 ? "" : "s");
    else if (probe->verdict == PROBE_ABSENT)
        log_line(LOG_INFO, "%s: no card's device files, and no runtime", kind);
    else if (probe->verdict == PROBE_NO_CARD)
        log_line(LOG_INFO, "%s: no card's device files; %s", kind, failure->cause);
    else
        log_line(LOG_WARNING, "%s: %s: %s", kind, failure->cause, failure->remedy);
    for (size_t i = 0; i < report->warning_count; i++)
        log_line(LOG_WARNING, "%s: %s: %s", kind, report->warnings[i].cause,
                 report->warnings[i].remedy);
}

static dev_status_t add_found(probes_t *probes, selection_t *selection, dev_error_t *err)
{
    const probe_t *broken = NULL;
    for (const probe_t *probe = probes->all; probe < probes->all + probes->count; probe++) {
        log_probe(probe);
        DEV_TRY(add_all(selection, probe, err));
        if (!broken && probe->verdict == PROBE_BROKEN)
            broken = probe;
    }
    if (selection->count) {
        log_line(LOG_INFO, "serving every accelerator found, since there is no --device");
        return DEV_OK;
    }
    if (broken)
        return dev_fail(err, DEV_ERR_NO_DEVICE,
                        "this node seems to have a card for %s, but it cannot be used, for the "
                        "reason above: see 'devctl --local doctor', or give --device cpu:0 to "
                        "serve the CPU instead",
                        broken->backend->kind);
    log_line(LOG_INFO, "serving cpu:0, since no accelerator was found");
    return add(selection, "cpu", 0, err);
}

/* `logged` has a bit for each probe that is already in the log. */
static dev_status_t add_named(const char *name, probes_t *probes, unsigned *logged,
                              selection_t *selection, dev_error_t *err)
{
    backend_choice_t choice;
    DEV_TRY(backend_parse_name(name, &choice, err));
    const char *kind = choice.backend->kind;
    const probe_t *probe = probes_find(probes, choice.backend);
    if (!probe)
        return add(selection, kind, DEV_MAX(choice.ordinal, 0), err);

    unsigned bit = 1U << (probe - probes->all);
    if (!(*logged & bit) && (probe->verdict == PROBE_READY || probe->report.warning_count))
        log_probe(probe);
    *logged |= bit;
    int count = probe->report.device_count;
    if (probe->verdict != PROBE_READY) {
        probe_error(&probe->report, err);
        return dev_error_prefix(err, "cannot serve %s: ", name);
    }
    if (choice.ordinal >= count)
        return dev_fail(err, DEV_ERR_NO_DEVICE, "cannot serve %s: the last of its kind is %s:%d",
                        name, kind, count - 1);
    return choice.ordinal < 0 ? add_all(selection, probe, err)
                              : add(selection, kind, choice.ordinal, err);
}

void selection_probe(const options_t *options, probes_t *probes)
{
    backend_choice_t choice;
    dev_error_t unused; /* selection_make() reports it */
    if (options->device_count == 0)
        probes_start(probes, NULL);
    for (size_t i = 0; i < options->device_count; i++)
        if (backend_parse_name(options->devices[i], &choice, &unused) == DEV_OK)
            probes_start(probes, choice.backend);
    if (probes_running(probes))
        log_line(LOG_INFO, "looking for accelerators, for at most %g s",
                 (double)probes->limit_ns / 1e9);
}

dev_status_t selection_make(const options_t *options, probes_t *probes, selection_t *out_selection,
                            dev_error_t *err)
{
    unsigned logged = 0;
    out_selection->count = 0;
    for (size_t i = 0; i < options->device_count; i++)
        DEV_TRY(add_named(options->devices[i], probes, &logged, out_selection, err));
    return out_selection->count ? DEV_OK : add_found(probes, out_selection, err);
}
