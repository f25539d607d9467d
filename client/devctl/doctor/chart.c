#include "client/devctl/doctor/chart.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/devctl/progress.h"
#include "client/devctl/text.h"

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
    for (int width = page_width(); *text;) {
        int size = (int)strcspn(text, " ");
        if (column > MARGIN && column + 1 + size > width)
            column = printf("\n%*s", MARGIN, "") - 1;
        column += printf(" %.*s", size, text);
        text += size + (text[size] == ' ');
    }
    putchar('\n');
    fflush(stdout);
}

static void print_json(chart_t *chart, const chart_entry_t *entry, const char *detail)
{
    static const char *const outcomes[] = {"ok", "note", "warning", "failed"};
    json_t *object = json_pack("{ss so ss so so}", "check", entry->check, "subject",
                               ctl_json_text(entry->subject), "outcome", outcomes[entry->outcome],
                               "detail", ctl_json_text(detail), "remedy",
                               ctl_json_text(entry->remedy ? entry->remedy : ""));
    if (entry->facts)
        object = ctl_json_merge(object, entry->facts);
    dev_error_t err;
    if (ctl_report_add(chart->report, NULL, object, &err) != DEV_OK && !chart->output.status)
        chart->output = err;
}

void chart_add(chart_t *chart, chart_entry_t entry, const char *format, ...)
{
    static const char *const outcomes[] = {"ok", "-", "warning", "FAILED"};
    va_list args;
    va_start(args, format);
    sentence_t detail = compose(format, args);
    va_end(args);
    chart->counts[entry.outcome]++;
    if (chart->report->json) {
        print_json(chart, &entry, detail.text);
        return;
    }
    json_decref(entry.facts);
    print_line(outcomes[entry.outcome],
               dev_text_printable(entry.subject, strlen(entry.subject)).text, detail.text);
    if (entry.remedy && *entry.remedy)
        chart_aside(chart, "what to do", "%s", entry.remedy);
}

void chart_aside(chart_t *chart, const char *label, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    sentence_t text = compose(format, args);
    va_end(args);
    if (!chart->report->json)
        print_line("", ctl_text("%*s:", SUBJECT_WIDTH - 1, label).text, text.text);
}

dev_status_t chart_finish(chart_t *chart, dev_error_t *err)
{
    unsigned failures = chart->counts[CHART_FAILED], warnings = chart->counts[CHART_WARNING];
    if (chart->output.status != DEV_OK) {
        *err = chart->output;
        return err->status;
    }
    if (failures)
        return dev_fail(err, DEV_ERR_NO_DEVICE, "%u check%s failed", failures,
                        chart_plural(failures));
    if (warnings)
        ctl_report_say(chart->report, "No check failed; %u warning%s.", warnings,
                       chart_plural(warnings));
    else
        ctl_report_say(chart->report, "All is well.");
    return DEV_OK;
}
