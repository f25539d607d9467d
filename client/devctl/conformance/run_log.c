#include "client/devctl/conformance/run_log.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/devctl/cli/file.h"

#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/"

dev_status_t ctl_run_log_open(ctl_run_log_t *run_log, const ctl_suite_t *suite, dev_error_t *err)
{
    run_log->records = calloc(suite->count, sizeof *run_log->records);
    if (!run_log->records)
        return dev_out_of_memory(err);
    for (run_log->count = 0; run_log->count < suite->count; run_log->count++)
        run_log->records[run_log->count].entry = &suite->cases[run_log->count];
    return DEV_OK;
}

/* Adds a space and the word, and returns the new end. A byte becomes at most four. */
static char *add_shell_word(char *end, const char *word)
{
    const char *quote = word[strspn(word, SHELL_SAFE)] ? "'" : "";
    end = stpcpy(stpcpy(end, " "), quote);
    for (; *word; word++)
        end = stpcpy(end, *word == '\'' ? "'\\''" : (char[]){*word, '\0'});
    return stpcpy(end, quote);
}

ctl_shell_text_t ctl_case_log_command(const ctl_run_log_t *run_log, const ctl_case_log_t *record)
{
    const ctl_tested_device_t *tested = run_log->tested;
    ctl_shell_text_t out;
    char *end = stpcpy(out.text, tested->target->local ? "devctl --local" : "devctl -e");
    if (!tested->target->local)
        end = add_shell_word(end, tested->endpoint.text);
    end = add_shell_word(stpcpy(end, " -d"), tested->name.text);
    stpcpy(end, ctl_text(" test --seed %" PRIu64 " %s", tested->seed, record->entry->name).text);
    if (record->result.victim)
        add_shell_word(end + strlen(end), record->result.victim->name);
    dev_text_sanitize(out.text);
    return out;
}

/* JSON has no infinity, so an error that nothing would allow is null, beside a place. */
json_t *ctl_case_log_json(const ctl_run_log_t *run_log, const ctl_case_log_t *record)
{
    const ctl_tested_device_t *tested = run_log->tested;
    const ctl_result_t *result = &record->result;
    return json_pack(
        "{ss ss ss ss sf si so so so so so so sI ss so}", "case", record->entry->name, "op",
        record->entry->family, "type", record->entry->type, "outcome",
        ctl_outcome_name(result->outcome), "seconds", result->seconds, "runs", result->runs,
        "worst_error", isfinite(result->worst_error) ? json_real(result->worst_error) : json_null(),
        "worst_at", ctl_json_text(result->worst_at), "message", ctl_json_text(result->message),
        "kernel", ctl_json_text(result->kernel), "device", ctl_json_text(tested->name.text),
        "description", ctl_json_text(tested->description.text), "seed", (json_int_t)tested->seed,
        "victim", result->victim ? result->victim->name : "", "reproduce",
        ctl_json_text(ctl_case_log_command(run_log, record).text));
}

static dev_file_path_t path_of(const ctl_run_log_t *run_log, const ctl_case_log_t *record)
{
    return dev_file_path_join(run_log->folder,
                              ctl_text("result_%s.json", record->entry->name).text);
}

static const ctl_test_case_t *find_case(const ctl_run_log_t *run_log, const char *name)
{
    CTL_FOR_EACH_CASE (record, run_log)
        if (strcmp(record->entry->name, name) == 0)
            return record->entry;
    return NULL;
}

static bool parse_result(const ctl_run_log_t *run_log, json_t *object, ctl_result_t *result)
{
    const char *outcome, *worst_at, *message, *kernel, *device, *description, *victim;
    json_t *worst_error;
    json_int_t seed;
    if (json_unpack(object, "{ss sF si so ss ss ss ss ss sI ss}", "outcome", &outcome, "seconds",
                    &result->seconds, "runs", &result->runs, "worst_error", &worst_error,
                    "worst_at", &worst_at, "message", &message, "kernel", &kernel, "device",
                    &device, "description", &description, "seed", &seed, "victim", &victim) != 0)
        return false;
    result->victim = find_case(run_log, victim);
    result->worst_error = json_is_number(worst_error) ? json_number_value(worst_error) : INFINITY;
    dev_text_copy(result->worst_at, sizeof result->worst_at, worst_at, strlen(worst_at));
    dev_text_copy(result->message, sizeof result->message, message, strlen(message));
    dev_text_copy(result->kernel, sizeof result->kernel, kernel, strlen(kernel));
    for (ctl_outcome_t each = CTL_PASSED; each < CTL_OUTCOME_END; each++)
        if (strcmp(outcome, ctl_outcome_name(each)) == 0)
            result->outcome = each;
    return result->outcome != CTL_NOT_RUN && seed >= 0;
}

void ctl_run_log_load(ctl_run_log_t *run_log)
{
    CTL_FOR_EACH_CASE (record, run_log) {
        ctl_result_t result = {.outcome = CTL_NOT_RUN};
        json_t *object = json_load_file(path_of(run_log, record).text, 0, NULL);
        if (parse_result(run_log, object, &result)) {
            record->result = result;
            if (!run_log->earlier)
                run_log->earlier = json_incref(object);
        } else {
            record->unreadable = access(path_of(run_log, record).text, F_OK) == 0;
        }
        json_decref(object);
    }
}

dev_status_t ctl_run_log_prune(const ctl_run_log_t *run_log, dev_error_t *err)
{
    CTL_FOR_EACH_CASE (record, run_log)
        if (run_log->folder && record->result.outcome == CTL_NOT_RUN)
            DEV_TRY(ctl_file_remove(path_of(run_log, record).text, err));
    return DEV_OK;
}

dev_status_t ctl_run_log_add(const ctl_run_log_t *run_log, ctl_case_log_t *record,
                             const ctl_result_t *result, dev_error_t *err)
{
    record->result = *result;
    if (!run_log->folder)
        return DEV_OK;
    json_t *object = ctl_case_log_json(run_log, record);
    char *text = ctl_json_dump(object, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(object);
    if (!text)
        return dev_out_of_memory(err);
    size_t size = strlen(text);
    text[size++] = '\n';
    dev_status_t status = ctl_file_write(path_of(run_log, record).text, text, size, err);
    free(text);
    return status;
}

ctl_tally_t ctl_run_log_tally(const ctl_run_log_t *run_log, const char *family, const char *type)
{
    ctl_tally_t tally = {.worst = CTL_NOT_RUN};
    CTL_FOR_EACH_CASE (record, run_log) {
        if (!ctl_case_log_is_shown(record) ||
            (family && strcmp(family, record->entry->family) != 0) ||
            (type && strcmp(type, record->entry->type) != 0))
            continue;
        tally.total++;
        tally.of[record->result.outcome]++;
        tally.worst = DEV_MAX(tally.worst, record->result.outcome);
        tally.seconds += record->result.seconds;
    }
    return tally;
}

dev_text_t ctl_tally_text(const ctl_tally_t *tally)
{
    dev_text_t out = ctl_text("%zu passed", tally->of[CTL_PASSED]);
    for (int i = CTL_PASSED + 1; i <= CTL_OUTCOME_END; i++) {
        ctl_outcome_t outcome = i % CTL_OUTCOME_END; /* "not run" comes last */
        if (tally->of[outcome])
            out = ctl_text("%s, %zu %s", out.text, tally->of[outcome], ctl_outcome_name(outcome));
    }
    return out;
}
