/* Cases run side by side until one fails. The others finish, and then the cause of each failure is
 * isolated, one case at a time on a checked device:
 *
 *   1. Each failed case runs again. If it fails alone, its failure is confirmed.
 *   2. If the device was broken, yet none of them breaks it alone, an earlier case may have done
 *      damage that shows later. Each failed or recent case runs again, followed by the case that
 *      met the broken device (the "victim" of the reports).
 *   3. A failed case that passes alone is cleared only if another case explains its failure.
 *      Otherwise its first result stands: a race that shows once is still a fault. */
#include "client/devctl/conformance/run_log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"

#define EXTRA_RECENT 8 /* how much further back than one round of jobs step 2 looks */

typedef struct {
    ctl_case_log_t *record;
    ctl_result_t first, alone;
    bool confirmed;
} failure_t;

typedef struct {
    ctl_tested_device_t *tested;
    ctl_run_log_t *run_log;
    ctl_report_t *report;
    size_t jobs, total, settled, bad;
    bool fresh; /* while isolating: the worker is new, and has run no case */

    ctl_child_t children[CTL_MAX_JOBS];
    ctl_case_log_t *running[CTL_MAX_JOBS];
    size_t running_count;

    /* Since the last isolation. The latest of the cases that passed comes first. */
    failure_t failures[CTL_MAX_JOBS];
    ctl_case_log_t *recent[CTL_MAX_JOBS + EXTRA_RECENT];
    size_t failure_count, recent_count;
} runner_t;

static void show_progress(const runner_t *runner, const char *doing, const ctl_case_log_t *record)
{
    ctl_progress("%zu of %zu done, %zu bad: %s%s", runner->settled, runner->total, runner->bad,
                 doing, record->entry->name);
}

static dev_status_t publish(runner_t *runner, ctl_case_log_t *record, const ctl_result_t *result,
                            dev_error_t *err)
{
    if (ctl_outcome_is_bad(result->outcome)) {
        runner->bad++;
        ctl_report_say(runner->report, "%-9s  %s: %s", ctl_outcome_name(result->outcome),
                       record->entry->name, result->message);
        fflush(stdout);
    }
    return ctl_run_log_add(runner->run_log, record, result, err);
}

/* ---- Isolating a fault ----------------------------------------------------------------------- */

static dev_status_t recover(runner_t *runner, dev_error_t *err)
{
    uint64_t replacements = runner->tested->replacements;
    DEV_TRY(ctl_device_recover(runner->tested, err));
    runner->fresh = runner->tested->replacements != replacements;
    return DEV_OK;
}

/* Runs a case alone, and after it `victim` if there is one. Harm to the victim is the case's. */
static dev_status_t run_alone(runner_t *runner, ctl_case_log_t *record,
                              const ctl_test_case_t *victim, ctl_result_t *out_result,
                              dev_error_t *err)
{
    ctl_result_t next = {.harmful = false};
    show_progress(runner, "again, alone: ", record);
    runner->fresh = false;
    DEV_TRY(ctl_device_run(runner->tested, record->entry, out_result, err));
    out_result->runs = ++record->runs;
    if (victim && !out_result->harmful)
        DEV_TRY(ctl_device_run(runner->tested, victim, &next, err));
    if (next.harmful) {
        out_result->outcome = next.outcome;
        out_result->harmful = true;
        out_result->victim = victim;
        ctl_result_note(out_result, "it left the device broken for %s, which is fine alone: %s",
                        victim->name, next.message);
    }
    return DEV_OK;
}

/* With the device gone for good, the case's last result stands, unless it never got a session. */
static dev_status_t give_up(runner_t *runner, ctl_case_log_t *record, const ctl_result_t *result,
                            const dev_error_t *err)
{
    dev_error_t ignored;
    if (!result->refused && ctl_interrupt_poll(NULL, 0, 0))
        publish(runner, record, result, &ignored);
    return err->status;
}

/* run_alone(), which leaves the device working. Harm to a worker that other cases have used may be
 * caused by them, so it must recur on the next one. */
static dev_status_t try_case(runner_t *runner, ctl_case_log_t *record,
                             const ctl_test_case_t *victim, ctl_result_t *out_result,
                             dev_error_t *err)
{
    for (bool was_fresh = false; !was_fresh;) {
        was_fresh = runner->fresh;
        DEV_TRY(run_alone(runner, record, victim, out_result, err));
        if (!out_result->harmful)
            break;
        if (recover(runner, err) != DEV_OK)
            return give_up(runner, record, out_result, err);
        if (!runner->fresh)
            break;
    }
    return DEV_OK;
}

static dev_status_t rerun_failures(runner_t *runner, const ctl_case_log_t **out_cause,
                                   dev_error_t *err)
{
    for (size_t i = 0; i < runner->failure_count; i++) {
        failure_t *failure = &runner->failures[i];
        DEV_TRY(try_case(runner, failure->record, NULL, &failure->alone, err));
        failure->confirmed = ctl_outcome_is_bad(failure->alone.outcome);
        if (failure->confirmed)
            DEV_TRY(publish(runner, failure->record, &failure->alone, err));
        if (failure->alone.harmful)
            *out_cause = failure->record;
    }
    return DEV_OK;
}

static dev_status_t find_delayed_cause(runner_t *runner, const ctl_case_log_t *victim,
                                       const ctl_case_log_t **out_cause, dev_error_t *err)
{
    for (size_t i = 0; i < runner->failure_count + runner->recent_count && !*out_cause; i++) {
        failure_t *failure = i < runner->failure_count ? &runner->failures[i] : NULL;
        ctl_case_log_t *record =
            failure ? failure->record : runner->recent[i - runner->failure_count];
        ctl_result_t result;
        if (record == victim || (failure && failure->confirmed))
            continue;
        DEV_TRY(try_case(runner, record, victim->entry, &result, err));
        if (!result.harmful)
            continue;
        if (failure)
            failure->confirmed = true;
        *out_cause = record;
        DEV_TRY(publish(runner, record, &result, err));
    }
    return DEV_OK;
}

static dev_status_t publish_unconfirmed(runner_t *runner, failure_t *failure,
                                        const ctl_case_log_t *cause, bool worker_survived,
                                        dev_error_t *err)
{
    ctl_result_t *result = &failure->alone;
    if (cause) {
        ctl_result_note(result, "run again alone, after a fault of %s", cause->entry->name);
    } else if (failure->first.outcome == CTL_TIMED_OUT && worker_survived && runner->jobs > 1) {
        ctl_result_note(result, "run again alone, since it was too slow beside other cases");
    } else {
        result = &failure->first;
        ctl_result_note(result,
                        "this did not recur when it ran again alone, so it is intermittent");
    }
    result->runs = failure->record->runs;
    return publish(runner, failure->record, result, err);
}

static int by_suite_order(const void *a, const void *b)
{
    return (int)(((const failure_t *)a)->record - ((const failure_t *)b)->record);
}

static dev_status_t isolate(runner_t *runner, dev_error_t *err)
{
    const ctl_case_log_t *cause = NULL;
    failure_t *failures = runner->failures, *end = failures + runner->failure_count;
    if (recover(runner, err) != DEV_OK)
        return runner->failure_count == 1
                   ? give_up(runner, failures->record, &failures->first, err)
                   : dev_error_append(err,
                                      "; %zu cases may be the cause, which --jobs 1 would avoid",
                                      runner->failure_count);
    bool worker_survived = !runner->fresh;
    qsort(failures, runner->failure_count, sizeof *failures, by_suite_order);
    DEV_TRY(rerun_failures(runner, &cause, err));
    /* The last victim first, since a command that names both cases runs them in that order. */
    for (size_t i = runner->failure_count; i-- > 0 && !worker_survived;)
        if (failures[i].first.harmful && !failures[i].confirmed)
            DEV_TRY(find_delayed_cause(runner, failures[i].record, &cause, err));
    for (failure_t *failure = failures; failure < end; failure++)
        if (!failure->confirmed)
            DEV_TRY(publish_unconfirmed(runner, failure, cause, worker_survived, err));
    runner->settled += runner->failure_count;
    runner->failure_count = 0;
    if (!worker_survived)
        runner->recent_count = 0;
    return DEV_OK;
}

/* ---- Side by side ---------------------------------------------------------------------------- */

static dev_status_t start(runner_t *runner, ctl_case_log_t *record, dev_error_t *err)
{
    size_t slot = 0;
    while (runner->children[slot].pid)
        slot++;
    show_progress(runner, "", record);
    DEV_TRY(ctl_device_start(runner->tested, record->entry, &runner->children[slot], err));
    runner->running[slot] = record;
    runner->running_count++;
    return DEV_OK;
}

static dev_status_t collect_one(runner_t *runner, dev_error_t *err)
{
    size_t slot;
    if (!ctl_children_await(runner->children, runner->jobs, &slot))
        return ctl_interrupted(err);
    ctl_result_t result = ctl_device_collect(&runner->children[slot]);
    ctl_case_log_t *record = runner->running[slot];
    runner->running_count--;
    result.runs = ++record->runs;
    if (ctl_outcome_is_bad(result.outcome)) {
        runner->failures[runner->failure_count++] = (failure_t){record, .first = result};
        return DEV_OK;
    }
    runner->recent_count = DEV_MIN(runner->recent_count + 1, runner->jobs + EXTRA_RECENT);
    memmove(runner->recent + 1, runner->recent,
            (runner->recent_count - 1) * sizeof *runner->recent);
    runner->recent[0] = record;
    runner->settled++;
    return publish(runner, record, &result, err);
}

/* Returns with at most `most_running` cases running, and every failure explained. */
static dev_status_t settle(runner_t *runner, size_t most_running, dev_error_t *err)
{
    while (runner->running_count > (runner->failure_count ? 0 : most_running))
        DEV_TRY(collect_one(runner, err));
    return runner->failure_count ? isolate(runner, err) : DEV_OK;
}

/* A case whose damage showed only in the next case must run before that one again. */
static dev_status_t rerun_with_victim(runner_t *runner, ctl_case_log_t *record, dev_error_t *err)
{
    ctl_result_t result;
    DEV_TRY(settle(runner, 0, err));
    runner->fresh = false;
    DEV_TRY(try_case(runner, record, record->result.victim, &result, err));
    runner->settled++;
    return publish(runner, record, &result, err);
}

static dev_status_t run_all(runner_t *runner, dev_error_t *err)
{
    CTL_FOR_EACH_CASE (record, runner->run_log) {
        if (!record->wanted)
            continue;
        DEV_TRY(settle(runner, runner->jobs - 1, err));
        DEV_TRY((record->result.victim ? rerun_with_victim : start)(runner, record, err));
    }
    return settle(runner, 0, err);
}

dev_status_t ctl_run_cases(ctl_tested_device_t *tested, ctl_run_log_t *run_log, size_t jobs,
                           ctl_report_t *report, dev_error_t *err)
{
    runner_t runner = {.tested = tested, .run_log = run_log, .report = report, .jobs = jobs};
    CTL_FOR_EACH_CASE (record, run_log)
        runner.total += record->wanted;
    dev_status_t status = run_all(&runner, err);
    ctl_children_stop(runner.children, jobs, dev_now_ns() + CTL_GRACE_NS);
    return status;
}
