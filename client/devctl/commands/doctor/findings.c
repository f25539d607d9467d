#include "client/devctl/commands/doctor/findings.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/base/lines.h"

enum { OUTCOME_WIDTH = 8, SUBJECT_WIDTH = 11, MARGIN = 2 + OUTCOME_WIDTH + SUBJECT_WIDTH };

#define MAX_TEXT (2 * sizeof(dev_error_t))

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
    char detail[MAX_TEXT];
    vsnprintf(detail, sizeof detail, format, args);
    va_end(args);
    dev_text_sanitize(detail);
    findings->counts[entry.outcome]++;
    if (findings->report->json) {
        print_json(findings, &entry, detail);
        return;
    }
    json_decref(entry.facts);
    print_line(outcomes[entry.outcome], dev_text_shown(entry.subject).text, detail);
    if (entry.remedy && *entry.remedy)
        findings_aside(findings, "what to do", "%s", entry.remedy);
}

void findings_aside(findings_t *findings, const char *label, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char text[MAX_TEXT];
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    dev_text_sanitize(text);
    if (!findings->report->json)
        print_line("", ctl_text("%*s:", SUBJECT_WIDTH - 1, label).text, text);
}

dev_status_t findings_finish(findings_t *findings, dev_error_t *err)
{
    unsigned failures = findings->counts[FINDING_FAILED],
             warnings = findings->counts[FINDING_WARNING];
    DEV_TRY(dev_error_pass(err, &findings->output));
    if (failures)
        return dev_fail(err, DEV_ERR_NO_DEVICE, "%s failed",
                        ctl_text_count(failures, "check").text);
    if (warnings)
        ctl_report_say(findings->report, "No check failed; %s.",
                       ctl_text_count(warnings, "warning").text);
    else
        ctl_report_say(findings->report, "All is well.");
    return DEV_OK;
}
