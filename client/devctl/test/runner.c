/* Cases run side by side until one goes wrong. The others are let finish, and each that went wrong
 * is a suspect. An inquiry then finds the culprits, one case at a time on a checked device:
 *
 *   1. Each suspect runs again. One that goes wrong alone is guilty.
 *   2. If none of them harmed the device, and yet it had been harmed, an earlier case may have left
 *      a trap. Each recent case runs again, followed by the first suspect, to see if it springs.
 *   3. A suspect that is fine alone is cleared only if a culprit explains what happened to it.
 *      Otherwise its first result stands: a race that shows once is still a fault. */
#include "client/devctl/test/runner.h"

#include <stdio.h>
#include <string.h>

#include "client/devctl/progress.h"
#include "client/devctl/test/interrupt.h"

#define EXTRA_RECENT 8 /* how much further back than one round of jobs step 2 looks */

typedef struct {
    ctl_record_t *record;
    ctl_result_t first, alone;
} suspect_t;

typedef struct {
    ctl_subject_t *subject;
    ctl_ledger_t *ledger;
    ctl_report_t *report;
    size_t jobs, total, settled, bad;

    ctl_child_t children[CTL_MAX_JOBS];
    ctl_record_t *running[CTL_MAX_JOBS];
    size_t running_count;

    /* Since the last inquiry. The latest of the sound cases comes first. */
    suspect_t suspects[CTL_MAX_JOBS];
    ctl_record_t *recent[CTL_MAX_JOBS + EXTRA_RECENT];
    size_t suspect_count, recent_count;
} runner_t;

static void show_progress(const runner_t *runner, const char *doing, const ctl_record_t *record)
{
    ctl_progress("%zu of %zu done, %zu bad: %s%s", runner->settled, runner->total, runner->bad,
                 doing, record->entry->name);
}

static dev_status_t publish(runner_t *runner, ctl_record_t *record, const ctl_result_t *result,
                            dev_error_t *err)
{
    if (ctl_outcome_is_bad(result->outcome)) {
        runner->bad++;
        ctl_report_say(runner->report, "%-9s  %s: %s", ctl_outcome_name(result->outcome),
                       record->entry->name, result->message);
        fflush(stdout);
    }
    return ctl_ledger_record(runner->ledger, record, result, err);
}

/* ---- The inquiry ----------------------------------------------------------------------------- */

static dev_status_t rerun(runner_t *runner, const ctl_record_t *record, ctl_result_t *out_result,
                          dev_error_t *err)
{
    show_progress(runner, "again, alone: ", record);
    return ctl_subject_run(runner->subject, record->entry, out_result, err);
}

static dev_status_t rerun_suspects(runner_t *runner, const ctl_record_t **out_culprit,
                                   dev_error_t *err)
{
    for (size_t i = 0; i < runner->suspect_count; i++) {
        suspect_t *suspect = &runner->suspects[i];
        DEV_TRY(rerun(runner, suspect->record, &suspect->alone, err));
        suspect->alone.runs = 2;
        if (ctl_outcome_is_bad(suspect->alone.outcome))
            DEV_TRY(publish(runner, suspect->record, &suspect->alone, err));
        if (suspect->alone.harmful) {
            *out_culprit = suspect->record;
            DEV_TRY(ctl_subject_recover(runner->subject, err));
        }
    }
    return DEV_OK;
}

static dev_status_t search_recent(runner_t *runner, const ctl_record_t *victim,
                                  const ctl_record_t **out_culprit, dev_error_t *err)
{
    for (size_t i = 0; i < runner->recent_count && !*out_culprit; i++) {
        ctl_result_t result, sprung = {.harmful = false};
        DEV_TRY(rerun(runner, runner->recent[i], &result, err));
        if (!result.harmful)
            DEV_TRY(rerun(runner, victim, &sprung, err));
        if (sprung.harmful) {
            result.outcome = sprung.outcome;
            ctl_result_note(&result, "it left the device broken for %s, which is fine alone: %s",
                            victim->entry->name, sprung.message);
        }
        if (result.harmful || sprung.harmful) {
            result.runs = 2;
            *out_culprit = runner->recent[i];
            DEV_TRY(publish(runner, runner->recent[i], &result, err));
            DEV_TRY(ctl_subject_recover(runner->subject, err));
        }
    }
    return DEV_OK;
}

static dev_status_t judge_bystander(runner_t *runner, suspect_t *suspect,
                                    const ctl_record_t *culprit, bool worker_survived,
                                    dev_error_t *err)
{
    ctl_result_t *result = &suspect->alone;
    if (culprit) {
        ctl_result_note(result, "run again alone, after a fault of %s", culprit->entry->name);
    } else if (suspect->first.outcome == CTL_TIMED_OUT && worker_survived && runner->jobs > 1) {
        ctl_result_note(result, "run again alone, since it was too slow beside other cases");
    } else {
        result = &suspect->first;
        result->runs = 2;
        ctl_result_note(result,
                        "this did not recur when it ran again alone, so it is intermittent");
    }
    return publish(runner, suspect->record, result, err);
}

/* With no device to try them on, only a sole suspect can be named. */
static dev_status_t abandon_inquiry(runner_t *runner, dev_error_t *err)
{
    dev_error_t ignored;
    if (!ctl_interrupt_poll(NULL, 0, 0))
        return err->status;
    if (runner->suspect_count == 1)
        publish(runner, runner->suspects[0].record, &runner->suspects[0].first, &ignored);
    else
        dev_error_append(err, "; %zu cases were running, and --jobs 1 would tell them apart",
                         runner->suspect_count);
    return err->status;
}

static dev_status_t inquire(runner_t *runner, dev_error_t *err)
{
    const ctl_record_t *culprit = NULL, *victim = NULL;
    uint64_t replacements = runner->subject->replacements;
    if (ctl_subject_recover(runner->subject, err) != DEV_OK)
        return abandon_inquiry(runner, err);
    bool worker_survived = runner->subject->replacements == replacements;
    DEV_TRY(rerun_suspects(runner, &culprit, err));
    for (size_t i = runner->suspect_count; i-- > 0;)
        if (runner->suspects[i].first.harmful &&
            !ctl_outcome_is_bad(runner->suspects[i].alone.outcome))
            victim = runner->suspects[i].record;
    if (victim && !worker_survived)
        DEV_TRY(search_recent(runner, victim, &culprit, err));
    for (size_t i = 0; i < runner->suspect_count; i++)
        if (!ctl_outcome_is_bad(runner->suspects[i].alone.outcome))
            DEV_TRY(judge_bystander(runner, &runner->suspects[i], culprit, worker_survived, err));
    runner->settled += runner->suspect_count;
    runner->suspect_count = 0;
    if (!worker_survived)
        runner->recent_count = 0;
    return DEV_OK;
}

/* ---- Side by side ---------------------------------------------------------------------------- */

static dev_status_t start(runner_t *runner, ctl_record_t *record, dev_error_t *err)
{
    size_t slot = 0;
    while (runner->children[slot].pid)
        slot++;
    show_progress(runner, "", record);
    DEV_TRY(ctl_subject_start(runner->subject, record->entry, &runner->children[slot], err));
    runner->running[slot] = record;
    runner->running_count++;
    return DEV_OK;
}

static dev_status_t collect_one(runner_t *runner, dev_error_t *err)
{
    size_t slot;
    ctl_result_t result;
    if (!ctl_children_await(runner->children, runner->jobs, &slot, &result))
        return ctl_interrupted(err);
    ctl_record_t *record = runner->running[slot];
    runner->running_count--;
    if (ctl_outcome_is_bad(result.outcome)) {
        runner->suspects[runner->suspect_count++] = (suspect_t){record, .first = result};
        return DEV_OK;
    }
    runner->recent_count = DEV_MIN(runner->recent_count + 1, runner->jobs + EXTRA_RECENT);
    memmove(runner->recent + 1, runner->recent,
            (runner->recent_count - 1) * sizeof *runner->recent);
    runner->recent[0] = record;
    runner->settled++;
    return publish(runner, record, &result, err);
}

/* Returns with at most `most_running` cases running, and no suspects. */
static dev_status_t settle(runner_t *runner, size_t most_running, dev_error_t *err)
{
    while (runner->running_count > (runner->suspect_count ? 0 : most_running))
        DEV_TRY(collect_one(runner, err));
    return runner->suspect_count ? inquire(runner, err) : DEV_OK;
}

static dev_status_t run_all(runner_t *runner, dev_error_t *err)
{
    CTL_FOR_EACH_RECORD (record, runner->ledger) {
        if (!record->wanted)
            continue;
        DEV_TRY(settle(runner, runner->jobs - 1, err));
        DEV_TRY(start(runner, record, err));
    }
    return settle(runner, 0, err);
}

dev_status_t ctl_run_cases(ctl_subject_t *subject, ctl_ledger_t *ledger, size_t jobs,
                           ctl_report_t *report, dev_error_t *err)
{
    runner_t runner = {.subject = subject, .ledger = ledger, .report = report, .jobs = jobs};
    CTL_FOR_EACH_RECORD (record, ledger)
        runner.total += record->wanted;
    dev_status_t status = run_all(&runner, err);
    ctl_children_stop(runner.children, jobs);
    return status;
}
