#include "client/devctl/conformance/ledger.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/devctl/cli/file.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/cli/report.h"

#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/"

dev_status_t ctl_ledger_open(ctl_ledger_t *ledger, const ctl_suite_t *suite, dev_error_t *err)
{
    ledger->records = calloc(suite->count, sizeof *ledger->records);
    if (!ledger->records)
        return dev_out_of_memory(err);
    for (ledger->count = 0; ledger->count < suite->count; ledger->count++)
        ledger->records[ledger->count].entry = &suite->cases[ledger->count];
    return DEV_OK;
}

void ctl_ledger_close(ctl_ledger_t *ledger)
{
    free(ledger->records);
    json_decref(ledger->earlier);
    *ledger = (ctl_ledger_t){0};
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

ctl_shell_text_t ctl_record_command(const ctl_ledger_t *ledger, const ctl_record_t *record)
{
    const ctl_subject_t *subject = ledger->subject;
    ctl_shell_text_t out;
    char *end = stpcpy(out.text, subject->target->local ? "devctl --local" : "devctl -e");
    if (!subject->target->local)
        end = add_shell_word(end, subject->endpoint.text);
    end = add_shell_word(stpcpy(end, " -d"), subject->name.text);
    stpcpy(end, ctl_text(" test --seed %" PRIu64 " %s", subject->seed, record->entry->name).text);
    if (record->result.victim)
        add_shell_word(end + strlen(end), record->result.victim->name);
    dev_text_sanitize(out.text);
    return out;
}

/* JSON has no infinity, so an error that nothing would allow is null, beside a place. */
json_t *ctl_record_json(const ctl_ledger_t *ledger, const ctl_record_t *record)
{
    const ctl_subject_t *subject = ledger->subject;
    const ctl_result_t *result = &record->result;
    return json_pack(
        "{ss ss ss ss sf si so so so so so so sI ss so}", "case", record->entry->name, "op",
        record->entry->family, "type", record->entry->type, "outcome",
        ctl_outcome_name(result->outcome), "seconds", result->seconds, "runs", result->runs,
        "worst_error", isfinite(result->worst_error) ? json_real(result->worst_error) : json_null(),
        "worst_at", ctl_json_text(result->worst_at), "message", ctl_json_text(result->message),
        "kernel", ctl_json_text(result->kernel), "device", ctl_json_text(subject->name.text),
        "description", ctl_json_text(subject->description.text), "seed", (json_int_t)subject->seed,
        "victim", result->victim ? result->victim->name : "", "reproduce",
        ctl_json_text(ctl_record_command(ledger, record).text));
}

static dev_file_path_t path_of(const ctl_ledger_t *ledger, const ctl_record_t *record)
{
    return dev_file_path_join(ledger->folder, ctl_text("result_%s.json", record->entry->name).text);
}

static const ctl_test_case_t *find_case(const ctl_ledger_t *ledger, const char *name)
{
    CTL_FOR_EACH_RECORD (record, ledger)
        if (strcmp(record->entry->name, name) == 0)
            return record->entry;
    return NULL;
}

static bool parse_result(const ctl_ledger_t *ledger, json_t *object, ctl_result_t *result)
{
    const char *outcome, *worst_at, *message, *kernel, *device, *description, *victim;
    json_t *worst_error;
    json_int_t seed;
    if (json_unpack(object, "{ss sF si so ss ss ss ss ss sI ss}", "outcome", &outcome, "seconds",
                    &result->seconds, "runs", &result->runs, "worst_error", &worst_error,
                    "worst_at", &worst_at, "message", &message, "kernel", &kernel, "device",
                    &device, "description", &description, "seed", &seed, "victim", &victim) != 0)
        return false;
    result->victim = find_case(ledger, victim);
    result->worst_error = json_is_number(worst_error) ? json_number_value(worst_error) : INFINITY;
    dev_text_copy(result->worst_at, sizeof result->worst_at, worst_at, strlen(worst_at));
    dev_text_copy(result->message, sizeof result->message, message, strlen(message));
    dev_text_copy(result->kernel, sizeof result->kernel, kernel, strlen(kernel));
    for (ctl_outcome_t each = CTL_PASSED; each < CTL_OUTCOME_END; each++)
        if (strcmp(outcome, ctl_outcome_name(each)) == 0)
            result->outcome = each;
    return result->outcome != CTL_NOT_RUN && seed >= 0;
}

void ctl_ledger_load(ctl_ledger_t *ledger)
{
    CTL_FOR_EACH_RECORD (record, ledger) {
        ctl_result_t result = {.outcome = CTL_NOT_RUN};
        json_t *object = json_load_file(path_of(ledger, record).text, 0, NULL);
        if (parse_result(ledger, object, &result)) {
            record->result = result;
            if (!ledger->earlier)
                ledger->earlier = json_incref(object);
        } else {
            record->unreadable = access(path_of(ledger, record).text, F_OK) == 0;
        }
        json_decref(object);
    }
}

dev_status_t ctl_ledger_prune(const ctl_ledger_t *ledger, dev_error_t *err)
{
    CTL_FOR_EACH_RECORD (record, ledger)
        if (ledger->folder && record->result.outcome == CTL_NOT_RUN)
            DEV_TRY(ctl_file_remove(path_of(ledger, record).text, err));
    return DEV_OK;
}

dev_status_t ctl_ledger_record(const ctl_ledger_t *ledger, ctl_record_t *record,
                               const ctl_result_t *result, dev_error_t *err)
{
    record->result = *result;
    if (!ledger->folder)
        return DEV_OK;
    json_t *object = ctl_record_json(ledger, record);
    char *text = ctl_json_dump(object, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(object);
    if (!text)
        return dev_out_of_memory(err);
    size_t size = strlen(text);
    text[size++] = '\n';
    dev_status_t status = ctl_file_write(path_of(ledger, record).text, text, size, err);
    free(text);
    return status;
}

ctl_tally_t ctl_ledger_tally(const ctl_ledger_t *ledger, const char *family, const char *type)
{
    ctl_tally_t tally = {.worst = CTL_NOT_RUN};
    CTL_FOR_EACH_RECORD (record, ledger) {
        if (!ctl_record_is_shown(record) ||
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
