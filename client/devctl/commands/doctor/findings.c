#include "client/devctl/commands/doctor/findings.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/text.h"
#include "proto/base/lines.h"

enum { OUTCOME_WIDTH = 8, SUBJECT_WIDTH = 11, MARGIN = 2 + OUTCOME_WIDTH + SUBJECT_WIDTH };

typedef struct {
    char text[2 * sizeof(dev_error_t)];
} sentence_t;

DEV_PRINTF(1, 0) static sentence_t compose(const char *format, va_list args)
{
    sentence_t out;
    vsnprintf(out.text, sizeof out.text, format, args);
    dev_text_sanitize(out.text);
    return out;
}

/* Only a terminal's lines are wrapped, so that a file's can be searched. */
static int page_width(void)
{
    struct winsize size;
    bool roomy = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col >= 2 * MARGIN;
    return roomy ? size.ws_col : INT_MAX;
}

static void print_line(const char *outcome, const char *subject, const char *text)
{
    ctl_progress_clear();
    int column = printf("  %-*s%-*s", OUTCOME_WIDTH, outcome, SUBJECT_WIDTH, subject);
    dev_lines_print_wrapped(stdout, column, MARGIN, page_width(), text);
    fflush(stdout);
}

static void print_json(findings_t *findings, const finding_t *entry, const char *detail)
{
    static const char *const outcomes[] = {"ok", "note", "warning", "failed"};
    json_t *object = json_pack("{ss so ss so so}", "check", entry->check, "subject",
                               ctl_json_text(entry->subject), "outcome", outcomes[entry->outcome],
                               "detail", ctl_json_text(detail), "remedy",
                               ctl_json_text(entry->remedy ? entry->remedy : ""));
    if (entry->facts)
        object = ctl_json_merge(object, entry->facts);
    dev_error_t err;
    if (ctl_report_add(findings->report, NULL, object, &err) != DEV_OK && !findings->output.status)
        findings->output = err;
}

void findings_add(findings_t *findings, finding_t entry, const char *format, ...)
{
    static const char *const outcomes[] = {"ok", "-", "warning", "FAILED"};
    va_list args;
    va_start(args, format);
    sentence_t detail = compose(format, args);
    va_end(args);
    findings->counts[entry.outcome]++;
    if (findings->report->json) {
        print_json(findings, &entry, detail.text);
        return;
    }
    json_decref(entry.facts);
    print_line(outcomes[entry.outcome], dev_text_shown(entry.subject).text, detail.text);
    if (entry.remedy && *entry.remedy)
        findings_aside(findings, "what to do", "%s", entry.remedy);
}

void findings_aside(findings_t *findings, const char *label, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    sentence_t text = compose(format, args);
    va_end(args);
    if (!findings->report->json)
        print_line("", ctl_text("%*s:", SUBJECT_WIDTH - 1, label).text, text.text);
}

dev_status_t findings_finish(findings_t *findings, dev_error_t *err)
{
    unsigned failures = findings->counts[FINDING_FAILED],
             warnings = findings->counts[FINDING_WARNING];
    DEV_TRY(dev_error_pass(err, &findings->output));
    if (failures)
        return dev_fail(err, DEV_ERR_NO_DEVICE, "%u check%s failed", failures,
                        findings_plural(failures));
    if (warnings)
        ctl_report_say(findings->report, "No check failed; %u warning%s.", warnings,
                       findings_plural(warnings));
    else
        ctl_report_say(findings->report, "All is well.");
    return DEV_OK;
}
