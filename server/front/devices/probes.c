#include "server/front/devices/probes.h"

#include <assert.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "server/spawn.h"

/* How long a report is reused: many requests then cost one probe, and a repair still shows soon. */
#define FRESH_NS (2 * DEV_S)

#define CRASH_REMEDY "check that the toolkit is complete, and that its version suits the driver's"
#define HANG_REMEDY                                                                                \
    "read dmesg, since a hung driver or card needs a reset; if it is only slow, raise devd's "     \
    "--probe-timeout"

void probes_open(probes_t *probes, loop_t *loop, int64_t limit_ns)
{
    probes->loop = loop;
    probes->limit_ns = limit_ns;
    for (const backend_t *const *backend = backend_list; *backend; backend++) {
        assert(probes->count < PROBES_MAX);
        if ((*backend)->probe)
            probes->all[probes->count++].backend = *backend;
    }
}

probe_t *probes_find(probes_t *probes, const backend_t *backend)
{
    for (size_t i = 0; i < probes->count; i++)
        if (probes->all[i].backend == backend)
            return &probes->all[i];
    return NULL;
}

/* ---- Reading a page, which vendor code may have scribbled on ---- */

static void clean_paths(probe_path_t *paths, size_t *count, size_t capacity)
{
    *count = DEV_MIN(*count, capacity);
    for (probe_path_t *path = paths; path < paths + *count; path++) {
        path->state = DEV_MIN(path->state, PROBE_PATH_OK);
        DEV_TEXT_CLEAN(path->path);
        DEV_TEXT_CLEAN(path->detail);
    }
}

static void clean_problem(probe_problem_t *problem)
{
    DEV_TEXT_CLEAN(problem->cause);
    DEV_TEXT_CLEAN(problem->remedy);
}

static void read_page(probe_t *probe)
{
    probe_report_t *report = &probe->report;
    *report = probe->page->report;
    DEV_TEXT_CLEAN(report->step);
    clean_problem(&report->failure);
    clean_paths(report->libraries, &report->library_count, PROBE_MAX_LIBRARIES);
    clean_paths(report->files, &report->file_count, PROBE_MAX_FILES);
    report->warning_count = DEV_MIN(report->warning_count, PROBE_MAX_WARNINGS);
    for (size_t i = 0; i < report->warning_count; i++)
        clean_problem(&report->warnings[i]);
}

static probe_verdict_t judge(probe_report_t *report)
{
    if (!report->failure.cause[0] && report->device_count > 0)
        return PROBE_READY;
    if (!report->failure.cause[0])
        probe_fail(report, "check the card's driver", "the runtime counts no device");
    report->device_count = 0;
    if (report->has_card)
        return PROBE_BROKEN;
    for (size_t i = 0; i < report->library_count; i++)
        if (report->libraries[i].state != PROBE_PATH_ABSENT)
            return PROBE_NO_CARD;
    return PROBE_ABSENT;
}

/* For a probe that did not run to its end. `how` follows "the probe". */
static void judge_unfinished(probe_t *probe, const char *how, const char *remedy)
{
    probe_report_t *report = &probe->report;
    read_page(probe);
    probe_fail(report, remedy, "the probe %s while %s", how,
               report->step[0] ? report->step : "starting");
    probe->verdict = report->has_card ? PROBE_BROKEN : PROBE_NO_CARD;
}

static void judge_slow(probe_t *probe, int64_t spent_ns)
{
    judge_unfinished(probe, dev_text_format("hung for %.1f s", (double)spent_ns / 1e9).text,
                     HANG_REMEDY);
}

void probes_peek(probes_t *probes)
{
    for (probe_t *probe = probes->all; probe < probes->all + probes->count; probe++)
        if (probe->page)
            judge_slow(probe, probes->loop->now_ns - probe->started_ns);
}

/* ---- The processes ---- */

static void finish(probe_t *probe)
{
    if (probe->pid)
        kill(probe->pid, SIGKILL);
    shared_page_destroy(probe->page, sizeof *probe->page);
    probe->page = NULL;
    probe->fresh_until_ns = dev_now_ns() + FRESH_NS;
}

static dev_status_t start_prober(probe_t *probe, dev_error_t *err)
{
    int page_fd, control;
    probe->page = shared_page_create(sizeof *probe->page, &page_fd, err);
    if (!probe->page)
        return err->status;
    dev_status_t status =
        spawn_start(PROBER_FLAG, probe->backend->kind, &probe->pid, &control, err);
    if (status == DEV_OK) {
        status = control_send(control, &page_fd, 1, NULL, err);
        close(control);
    }
    close(page_fd);
    return status;
}

void probes_start(probes_t *probes, const backend_t *backend)
{
    for (probe_t *probe = probes->all; probe < probes->all + probes->count; probe++) {
        /* One that is stuck in a driver outlasts SIGKILL. Its report stands until it has gone. */
        int64_t now = dev_now_ns();
        if ((backend && backend != probe->backend) || probe->pid || now < probe->fresh_until_ns)
            continue;
        dev_error_t err;
        probe->started_ns = now;
        loop_tick_by(probes->loop, now + probes->limit_ns);
        if (start_prober(probe, &err) == DEV_OK)
            continue;
        /* Nothing is known, so nothing may be taken for absent. */
        memset(&probe->report, 0, sizeof probe->report);
        probe_fail(&probe->report, "check devd's limits on processes, open files and memory",
                   "cannot run the probe: %s", err.message);
        probe->verdict = PROBE_BROKEN;
        finish(probe);
    }
}

bool probes_running(const probes_t *probes)
{
    for (size_t i = 0; i < probes->count; i++)
        if (probes->all[i].page)
            return true;
    return false;
}

void probes_on_child(probes_t *probes)
{
    for (probe_t *probe = probes->all; probe < probes->all + probes->count; probe++) {
        int status;
        if (!probe->pid || waitpid(probe->pid, &status, WNOHANG) <= 0)
            continue;
        probe->pid = 0;
        if (!probe->page)
            continue;
        if (probe->page->finished) {
            read_page(probe);
            probe->verdict = judge(&probe->report);
        } else {
            judge_unfinished(probe, spawn_exit_text(status).text, CRASH_REMEDY);
        }
        finish(probe);
    }
}

void probes_on_tick(probes_t *probes)
{
    for (probe_t *probe = probes->all; probe < probes->all + probes->count; probe++) {
        if (!probe->page)
            continue;
        if (probes->loop->now_ns - probe->started_ns < probes->limit_ns) {
            loop_tick_by(probes->loop, probe->started_ns + probes->limit_ns);
        } else {
            judge_slow(probe, probes->limit_ns);
            finish(probe);
        }
    }
}

void probes_close(probes_t *probes)
{
    int64_t deadline_ns = dev_now_ns() + DEV_S;
    for (probe_t *probe = probes->all; probe < probes->all + probes->count; probe++) {
        finish(probe);
        while (probe->pid && waitpid(probe->pid, NULL, WNOHANG) == 0 && dev_now_ns() < deadline_ns)
            poll(NULL, 0, 1);
    }
}
