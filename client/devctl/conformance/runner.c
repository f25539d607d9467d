/* Cases run side by side until one goes wrong. The others are let finish, and each that went wrong
 * is a suspect. An inquiry then finds the culprits, one case at a time on a checked device:
 *
 *   1. Each suspect runs again. One that goes wrong alone is guilty.
 *   2. If none of them harmed the device, and yet it had been harmed, an earlier case may have left
 *      a trap. Each suspect and recent case runs again, then a victim, to see if it springs.
 *   3. A suspect that is fine alone is cleared only if a culprit explains what happened to it.
 *      Otherwise its first result stands: a race that shows once is still a fault. */
#include "client/devctl/conformance/runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/interrupt.h"
#include "client/devctl/cli/output/progress.h"

#define EXTRA_RECENT 8 /* how much further back than one round of jobs step 2 looks */

typedef struct {
    ctl_record_t *record;
    ctl_result_t first, alone;
    bool guilty;
} suspect_t;

typedef struct {
    ctl_subject_t *subject;
    ctl_ledger_t *ledger;
    ctl_report_t *report;
    size_t jobs, total, settled, bad;
    bool fresh; /* in an inquiry: the worker is new, and has run no case */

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

static dev_status_t recover(runner_t *runner, dev_error_t *err)
{
    uint64_t replacements = runner->subject->replacements;
    DEV_TRY(ctl_subject_recover(runner->subject, err));
    runner->fresh = runner->subject->replacements != replacements;
    return DEV_OK;
}

/* Runs a case alone, and after it `victim` if there is one. Harm to the victim is the case's. */
static dev_status_t run_alone(runner_t *runner, ctl_record_t *record, const ctl_test_case_t *victim,
                              ctl_result_t *out_result, dev_error_t *err)
{
    ctl_result_t sprung = {.harmful = false};
    show_progress(runner, "again, alone: ", record);
    runner->fresh = false;
    DEV_TRY(ctl_subject_run(runner->subject, record->entry, out_result, err));
    out_result->runs = ++record->runs;
    if (victim && !out_result->harmful)
        DEV_TRY(ctl_subject_run(runner->subject, victim, &sprung, err));
    if (sprung.harmful) {
        out_result->outcome = sprung.outcome;
        out_result->harmful = true;
        out_result->victim = victim;
        ctl_result_note(out_result, "it left the device broken for %s, which is fine alone: %s",
                        victim->name, sprung.message);
    }
    return DEV_OK;
}

/* With the device gone for good, the evidence against a case has to do as it is. There is
 * none against one that could not even begin. */
static dev_status_t give_up(runner_t *runner, ctl_record_t *record, const ctl_result_t *result,
                            const dev_error_t *err)
{
    dev_error_t ignored;
    if (!result->refused && ctl_interrupt_poll(NULL, 0, 0))
        publish(runner, record, result, &ignored);
    return err->status;
}

/* run_alone(), which leaves the device working. Harm to a worker that other cases have used may be
 * their doing, so it must recur on the next one. */
static dev_status_t try_case(runner_t *runner, ctl_record_t *record, const ctl_test_case_t *victim,
                             ctl_result_t *out_result, dev_error_t *err)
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

static dev_status_t try_suspects(runner_t *runner, const ctl_record_t **out_culprit,
                                 dev_error_t *err)
{
    for (size_t i = 0; i < runner->suspect_count; i++) {
        suspect_t *suspect = &runner->suspects[i];
        DEV_TRY(try_case(runner, suspect->record, NULL, &suspect->alone, err));
        suspect->guilty = ctl_outcome_is_bad(suspect->alone.outcome);
        if (suspect->guilty)
            DEV_TRY(publish(runner, suspect->record, &suspect->alone, err));
        if (suspect->alone.harmful)
            *out_culprit = suspect->record;
    }
    return DEV_OK;
}

static dev_status_t find_trap(runner_t *runner, const ctl_record_t *victim,
                              const ctl_record_t **out_culprit, dev_error_t *err)
{
    for (size_t i = 0; i < runner->suspect_count + runner->recent_count && !*out_culprit; i++) {
        suspect_t *suspect = i < runner->suspect_count ? &runner->suspects[i] : NULL;
        ctl_record_t *record =
            suspect ? suspect->record : runner->recent[i - runner->suspect_count];
        ctl_result_t result;
        if (record == victim || (suspect && suspect->guilty))
            continue;
        DEV_TRY(try_case(runner, record, victim->entry, &result, err));
        if (!result.harmful)
            continue;
        if (suspect)
            suspect->guilty = true;
        *out_culprit = record;
        DEV_TRY(publish(runner, record, &result, err));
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
        ctl_result_note(result,
                        "this did not recur when it ran again alone, so it is intermittent");
    }
    result->runs = suspect->record->runs;
    return publish(runner, suspect->record, result, err);
}

static int by_suite_order(const void *a, const void *b)
{
    return (int)(((const suspect_t *)a)->record - ((const suspect_t *)b)->record);
}

static dev_status_t inquire(runner_t *runner, dev_error_t *err)
{
    const ctl_record_t *culprit = NULL;
    suspect_t *suspects = runner->suspects, *end = suspects + runner->suspect_count;
    if (recover(runner, err) != DEV_OK)
        return runner->suspect_count == 1
                   ? give_up(runner, suspects->record, &suspects->first, err)
                   : dev_error_append(err, "; %zu cases are suspects, which --jobs 1 would avoid",
                                      runner->suspect_count);
    bool worker_survived = !runner->fresh;
    qsort(suspects, runner->suspect_count, sizeof *suspects, by_suite_order);
    DEV_TRY(try_suspects(runner, &culprit, err));
    /* The last victim first, since a command that names both cases runs them in that order. */
    for (size_t i = runner->suspect_count; i-- > 0 && !worker_survived;)
        if (suspects[i].first.harmful && !suspects[i].guilty)
            DEV_TRY(find_trap(runner, suspects[i].record, &culprit, err));
    for (suspect_t *suspect = suspects; suspect < end; suspect++)
        if (!suspect->guilty)
            DEV_TRY(judge_bystander(runner, suspect, culprit, worker_survived, err));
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
    result.runs = ++record->runs;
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

/* A case that left a trap in an earlier run would pass without its victim. */
static dev_status_t retry_trap(runner_t *runner, ctl_record_t *record, dev_error_t *err)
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
    CTL_FOR_EACH_RECORD (record, runner->ledger) {
        if (!record->wanted)
            continue;
        DEV_TRY(settle(runner, runner->jobs - 1, err));
        DEV_TRY((record->result.victim ? retry_trap : start)(runner, record, err));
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
