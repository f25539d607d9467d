/* devctl test */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/file.h"
#include "client/devctl/cli/signals.h"
#include "client/devctl/conformance/run_log.h"
#include "client/devctl/job/samples.h"
#include "proto/base/lines.h"

static struct {
    bool list, resume, rerun_failed, force;
    const char *filter, *cases, *out;
    int64_t jobs, seed, case_limit_ns, recovery_limit_ns;
} settings = {
    .jobs = 1,
    .seed = CTL_UNSET,
    .case_limit_ns = 60 * DEV_S,
    .recovery_limit_ns = 900 * DEV_S, /* devd's default --op-timeout, and a slow start */
};

static const ctl_option_t options[] = {
    {"--list", NULL, "Print the cases' names, one a line, and run nothing", .flag = &settings.list},
    {"--filter", "GLOB", "Run the cases that match; commas separate several",
     .text = &settings.filter},
    {"--cases", "FILE", "Run the cases that a file names, one a line; - is standard input",
     .text = &settings.cases},
    {"--jobs", "N", "Cases to run at once (default 1)", .integer = &settings.jobs, .least = 1,
     .most = CTL_MAX_JOBS},
    {"--out", "DIR", "Write each result, a CSV summary, JUnit XML and " CTL_PAGE_NAME " there",
     .text = &settings.out},
    {"--resume", NULL, "Keep the results in --out, and run the cases that have none",
     .flag = &settings.resume},
    {"--rerun-failed", NULL, "Keep the results in --out, and run the bad cases again",
     .flag = &settings.rerun_failed},
    {"--case-timeout", "SECONDS", "The time limit of each case (default 60)",
     .duration_ns = &settings.case_limit_ns},
    {"--recovery-timeout", "SECONDS", "The longest wait for a faulty device (default 900)",
     .duration_ns = &settings.recovery_limit_ns},
    {"--seed", "N", "Seed of the random data (default 0, or that of the results kept)",
     .integer = &settings.seed, .least = 0, .most = INT64_MAX},
    {"--force", NULL, "Run even if other sessions are using the device", .flag = &settings.force},
    {0},
};

/* ---- Which cases ----------------------------------------------------------------------------- */

/* Names match whatever their case, and may hold the wildcards of a shell. One that matches no case
 * is bad usage, so that a typing error cannot pass for success. */

#define SEPARATORS ", \t\r\n"

static dev_status_t choose_one(ctl_run_log_t *run_log, const char *name, size_t size,
                               dev_error_t *err)
{
    dev_text_t pattern = dev_text_printable(name, size);
    bool found = false, begins_one = false, legible = strncmp(pattern.text, name, size) == 0;
    CTL_FOR_EACH_CASE (record, run_log) {
        if (legible && fnmatch(pattern.text, record->entry->name, FNM_CASEFOLD) == 0)
            found = record->wanted = true;
        begins_one |= strncasecmp(record->entry->name, name, size) == 0;
    }
    if (found)
        return DEV_OK;
    dev_text_t widened = ctl_text("%s*", pattern.text);
    ctl_guess_t guess = {.typed = pattern.text, .best = begins_one ? widened.text : NULL};
    CTL_FOR_EACH_CASE (record, run_log)
        if (!begins_one)
            ctl_guess_offer(&guess, record->entry->name);
    dev_error_set(err, DEV_ERR_INVALID, "no case matches %s", ctl_text_quoted(pattern.text).text);
    return guess.best ? ctl_guess_append(&guess, err) : dev_error_append(err, "; see --list");
}

/* Marks as wanted what a list of names matches. Commas or spaces separate them. */
static dev_status_t choose_names(ctl_run_log_t *run_log, const char *names, dev_error_t *err)
{
    const char *name = names + strspn(names, SEPARATORS);
    if (!*name)
        return dev_fail(err, DEV_ERR_INVALID, "%s names no case", ctl_text_quoted(names).text);
    for (size_t size; *name; name += size + strspn(name + size, SEPARATORS)) {
        size = strcspn(name, SEPARATORS);
        DEV_TRY(choose_one(run_log, name, size, err));
    }
    return DEV_OK;
}

static dev_status_t choose_lines(ctl_run_log_t *run_log, dev_lines_t *lines, dev_error_t *err)
{
    size_t count = 0;
    for (char *line; (line = dev_lines_next(lines));) {
        const char *name = dev_lines_trim(strsep(&line, "#"));
        if (!*name)
            continue;
        count++;
        if (strpbrk(name, SEPARATORS ";\"'"))
            dev_error_set(err, DEV_ERR_INVALID,
                          "%s is not one name: give one a line, with no quotes or other columns",
                          ctl_text_quoted(name).text);
        else if (choose_one(run_log, name, strlen(name), err) == DEV_OK)
            continue;
        return dev_lines_blame(lines, err);
    }
    return count ? DEV_OK : dev_fail(err, DEV_ERR_INVALID, "%s names no case", lines->path);
}

/* The same from a file with one name a line and # comments, or from standard input for "-". */
static dev_status_t choose_from_file(ctl_run_log_t *run_log, const char *path, dev_error_t *err)
{
    dev_lines_t lines;
    if (dev_lines_open(&lines, strcmp(path, "-") == 0 ? NULL : path, err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    dev_status_t status = choose_lines(run_log, &lines, err);
    dev_lines_close(&lines);
    return status;
}

static dev_status_t choose(const ctl_context_t *context, ctl_run_log_t *run_log, dev_error_t *err)
{
    CTL_FOR_EACH_CASE (record, run_log)
        record->wanted = !settings.filter && !settings.cases && !context->word_count;
    if (settings.filter)
        DEV_TRY(choose_names(run_log, settings.filter, err));
    for (size_t i = 0; i < context->word_count; i++)
        DEV_TRY(choose_names(run_log, context->words[i], err));
    return settings.cases ? choose_from_file(run_log, settings.cases, err) : DEV_OK;
}

static dev_status_t take_up_earlier_run(ctl_run_log_t *run_log, dev_error_t *err)
{
    if (!settings.out)
        return dev_fail(err, DEV_ERR_INVALID, "%s needs --out DIR, the folder of the earlier run",
                        settings.resume ? "--resume" : "--rerun-failed");
    ctl_run_log_load(run_log);
    if (!run_log->earlier && settings.resume)
        return DEV_OK;
    if (!run_log->earlier)
        return dev_fail(err, DEV_ERR_INVALID, "%s holds no results to rerun",
                        ctl_text_quoted(settings.out).text);
    int64_t seed = json_integer_value(json_object_get(run_log->earlier, "seed"));
    if (settings.seed != CTL_UNSET && settings.seed != seed)
        return dev_fail(err, DEV_ERR_INVALID,
                        "--seed is %" PRId64 ", but the results in %s have the seed %" PRId64,
                        settings.seed, ctl_text_quoted(settings.out).text, seed);
    settings.seed = seed;
    CTL_FOR_EACH_CASE (record, run_log) {
        ctl_outcome_t outcome = record->result.outcome;
        record->wanted &= outcome == CTL_NOT_RUN
                              ? settings.resume || record->unreadable
                              : settings.rerun_failed && ctl_outcome_is_bad(outcome);
    }
    return DEV_OK;
}

static dev_status_t require_same_device(const ctl_run_log_t *run_log, dev_error_t *err)
{
    const ctl_tested_device_t *tested = run_log->tested;
    const char *name = ctl_row_text(run_log->earlier, "device");
    const char *description = ctl_row_text(run_log->earlier, "description");
    if (!run_log->earlier || (strcmp(name, tested->name.text) == 0 &&
                              strcmp(description, tested->description.text) == 0))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID, "the results in %s are from %s (%s), not from %s (%s)",
                    ctl_text_quoted(settings.out).text, name, description, tested->name.text,
                    tested->description.text);
}

static dev_status_t list(ctl_report_t *report, const ctl_run_log_t *run_log, dev_error_t *err)
{
    CTL_FOR_EACH_CASE (record, run_log) {
        const ctl_test_case_t *entry = record->entry;
        if (!record->wanted)
            continue;
        ctl_report_say(report, "%s", entry->name);
        DEV_TRY(ctl_report_add(
            report, NULL,
            json_pack("{ss ss ss}", "case", entry->name, "op", entry->family, "type", entry->type),
            err));
    }
    return DEV_OK;
}

/* ---- The run --------------------------------------------------------------------------------- */

/* Adds to `names` each kernel that is on, and that no case ran on. Only a whole run can tell. */
static dev_status_t find_unreached(ctl_report_t *report, const ctl_run_log_t *run_log,
                                   json_t *names, dev_error_t *err)
{
    const dev_kernel_info_t *const *kernels;
    DEV_TRY(ctl_target_kernels(run_log->tested->target, run_log->tested->name.text, &kernels, err));
    for (; *kernels; kernels++) {
        bool reached = false;
        CTL_FOR_EACH_CASE (record, run_log)
            reached |= ctl_names_have(record->result.kernel, (*kernels)->name);
        if (reached || *(*kernels)->why_off)
            continue;
        ctl_report_say(report, "No case reached the kernel %s", (*kernels)->name);
        json_array_append_new(names, ctl_json_text((*kernels)->name));
    }
    return DEV_OK;
}

/* A case that passed can still be found to cause a fault later, so --json gets its lines only now.
 */
static dev_status_t conclude(ctl_report_t *report, const ctl_run_log_t *run_log, double us,
                             dev_error_t *err)
{
    ctl_tally_t tally = ctl_run_log_tally(run_log, NULL, NULL);
    DEV_TRY(ctl_summary_write(run_log, err));
    CTL_FOR_EACH_CASE (record, run_log)
        if (report->json && ctl_case_log_is_shown(record))
            DEV_TRY(ctl_report_add(report, NULL, ctl_case_log_json(run_log, record), err));
    json_t *totals = json_pack("{sI sI sf}", "cases", (json_int_t)tally.total, "seed",
                               (json_int_t)run_log->tested->seed, "seconds", us / 1e6);
    json_t *outcomes = json_object();
    for (ctl_outcome_t outcome = 0; outcome < CTL_OUTCOME_END; outcome++)
        json_object_set_new(outcomes, ctl_outcome_name(outcome),
                            json_integer((json_int_t)tally.of[outcome]));
    json_object_set_new(totals, "outcomes", outcomes);
    dev_status_t status = DEV_OK;
    if (tally.total == run_log->count && !tally.of[CTL_NOT_RUN]) {
        json_object_set_new(totals, "unreached_kernels", json_array());
        status = find_unreached(report, run_log, json_object_get(totals, "unreached_kernels"), err);
    }
    DEV_TRY(ctl_report_add(report, NULL, totals, err));

    ctl_report_say(report, "%s, in %s", ctl_tally_text(&tally).text, ctl_text_duration(us).text);
    if (settings.out)
        ctl_report_say(report, "The report is %s%s",
                       dev_file_path_join(settings.out, CTL_PAGE_NAME).text,
                       tally.of[CTL_NOT_RUN] ? "; add --resume to go on" : "");
    DEV_TRY(ctl_report_finish(report, err));
    if (!ctl_outcome_is_bad(tally.worst))
        return status;
    return dev_fail(
        err, CTL_ERR_WRONG, "%s went wrong in %zu of %zu cases", run_log->tested->name.text,
        tally.of[CTL_FAILED] + tally.of[CTL_CRASHED] + tally.of[CTL_TIMED_OUT], tally.total);
}

static dev_status_t run_and_conclude(ctl_report_t *report, ctl_tested_device_t *tested,
                                     ctl_run_log_t *run_log, dev_error_t *err)
{
    dev_error_t later;
    int64_t start_ns = dev_now_ns();
    size_t wanted = 0;
    CTL_FOR_EACH_CASE (record, run_log)
        wanted += record->wanted;
    ctl_report_say(report, "Running %s on %s (%s) with seed %" PRIu64,
                   ctl_text_count(wanted, "case").text, tested->name.text, tested->description.text,
                   tested->seed);
    fflush(stdout);
    DEV_TRY(ctl_device_recover(tested, err));
    /* The folder is first touched here, so a run that cannot start destroys no earlier one. Writing
     * the summary now finds a bad folder at once, and leaves no stale summary if we are killed. */
    DEV_TRY(ctl_summary_write(run_log, err));
    DEV_TRY(ctl_run_log_prune(run_log, err));
    dev_status_t status = ctl_run_cases(tested, run_log, (size_t)settings.jobs, report, err);
    dev_status_t concluded =
        conclude(report, run_log, ctl_us_since(start_ns), status == DEV_OK ? err : &later);
    return status == DEV_OK ? concluded : status;
}

static dev_status_t run_suite(ctl_context_t *context, ctl_tested_device_t *tested,
                              ctl_run_log_t *run_log, dev_error_t *err)
{
    DEV_TRY(choose(context, run_log, err));
    if (settings.resume || settings.rerun_failed)
        DEV_TRY(take_up_earlier_run(run_log, err));
    if (settings.list)
        return list(&context->report, run_log, err);
    tested->seed = settings.seed == CTL_UNSET ? 0 : (uint64_t)settings.seed;
    DEV_TRY(ctl_device_claim(tested, settings.force, err));
    DEV_TRY(require_same_device(run_log, err));
    DEV_TRY(ctl_interrupt_hold(err));
    dev_status_t status = run_and_conclude(&context->report, tested, run_log, err);
    ctl_interrupt_release();
    return status;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    ctl_suite_t suite;
    ctl_tested_device_t tested = {.target = &context->target,
                                  .case_limit_ns = settings.case_limit_ns,
                                  .recovery_limit_ns = settings.recovery_limit_ns};
    ctl_run_log_t run_log = {.tested = &tested, .folder = settings.out};
    dev_status_t status = ctl_suite_build(&suite, err);
    if (status == DEV_OK)
        status = ctl_run_log_open(&run_log, &suite, err);
    if (status == DEV_OK)
        status = run_suite(context, &tested, &run_log, err);
    context->target.reached = NULL; /* it was the tested device's */
    free(run_log.records);
    json_decref(run_log.earlier);
    free(suite.cases);
    return status;
}

const ctl_command_t ctl_test_command = {
    .name = "test",
    .arguments = "[CASE]...",
    .summary = "Qualify a device with the conformance suite",
    .details = "Each case runs in its own process and session, and is checked on this host.\n"
               "After a fault the run waits for the device, finds the cause, and goes on. It\n"
               "exits 1 if a case failed, crashed or timed out; \"unsupported\" is no failure.\n",
    .examples = "devctl --local test\n"
                "devctl -e node7 -d hip:0 test --jobs 4 --out results\n"
                "devctl -e node7 -d hip:0 test --out results --rerun-failed\n"
                "devctl test --list --filter 'matmul.*mxfp4*'\n",
    .options = options,
    .run = run,
};
