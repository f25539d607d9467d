/* report.html: one file, with no script and nothing to fetch. A cell of the matrix links to its
 * cases, which the style sheet shows when they are the link's target. */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "client/devctl/cli/output/markup.h"
#include "client/devctl/conformance/run_log.h"

#define MAX_LABELS 128

static const char style[] =
    ".cases td:nth-child(2) { min-width: 20rem }\n"
    ".cases td:not(:nth-child(2)) { white-space: nowrap; width: 1% }\n"
    ".matrix td { padding: 2px }\n"
    ".matrix thead th { text-align: center; padding: .3rem 2px; font-size: 12px }\n"
    ".matrix tbody th { padding: 3px .5rem 3px 0; position: sticky; left: 0; background: Canvas }\n"
    ".tag { display: inline-block; padding: 1px .5rem; border-radius: 4px; font-size: 13px;\n"
    "       white-space: nowrap; text-decoration: none; font-variant-numeric: tabular-nums }\n"
    "a.tag { display: block; text-align: center; padding: 1px 4px } a.tag:hover { outline: 2px "
    "solid }\n"
    ".passed { background: #d5efd9; color: #14522a }\n"
    ".unsupported { background: #fbeec1; color: #5f4700 }\n"
    ".failed { background: #c4262e; color: #fff } .crashed { background: #6d1b7b; color: #fff }\n"
    ".timed { background: #a84a00; color: #fff } .not { background: #e3e3e3; color: #444 }\n"
    "section:not(:target) { display: none } section { min-height: 90vh }\n";

/* The families or the types that the run has. */
typedef struct {
    const char *names[MAX_LABELS];
    size_t count;
} labels_t;

static void add_label(labels_t *labels, const char *name)
{
    for (size_t i = 0; i < labels->count; i++)
        if (strcmp(labels->names[i], name) == 0)
            return;
    if (labels->count < MAX_LABELS)
        labels->names[labels->count++] = name;
}

/* The first word of an outcome's name is its class in the style sheet. */
static void print_tag(FILE *file, ctl_outcome_t outcome, const char *prefix)
{
    const char *name = ctl_outcome_name(outcome);
    fprintf(file, "<span class=\"tag %s\">%s%s</span> ", name, prefix, name);
}

static void print_heading(FILE *file, const ctl_run_log_t *run_log, const ctl_tally_t *tally)
{
    const ctl_tested_device_t *tested = run_log->tested;
    char date[32] = "";
    struct tm now;
    if (gmtime_r(&(time_t){time(NULL)}, &now))
        strftime(date, sizeof date, "%Y-%m-%d %H:%M UTC", &now);
    const char *headline = ctl_outcome_is_bad(tally->worst) ? "fails the suite"
                           : tally->of[CTL_NOT_RUN]         ? "has an unfinished run"
                           : tally->total < run_log->count  ? "has no fault in the chosen cases"
                           : tally->of[CTL_UNSUPPORTED]     ? "passes all that it supports"
                                                            : "passes the suite";
    dev_text_t endpoint = dev_text_shown(tested->endpoint.text);
    ctl_markup_print(file,
                     "<title>devctl test: %s %s</title>\n<h1>%s %s</h1>\n"
                     "<p class=\"quiet\">%s (%s) at %s · devctl %s · seed %s · %s</p>\n<p>",
                     tested->name.text, headline, tested->name.text, headline,
                     tested->description.text, tested->arch.text,
                     tested->target->local ? "a private devd" : endpoint.text, dev_version(),
                     ctl_text("%" PRIu64, tested->seed).text, date);
    for (ctl_outcome_t outcome = 0; outcome < CTL_OUTCOME_END; outcome++)
        if (tally->of[outcome])
            print_tag(file, outcome, ctl_text("%zu ", tally->of[outcome]).text);
    fputs("</p>\n", file);
}

static void print_case(FILE *file, const ctl_run_log_t *run_log, const ctl_case_log_t *record)
{
    const ctl_result_t *result = &record->result;
    fputs("<tr><td>", file);
    print_tag(file, result->outcome, "");
    ctl_markup_print(file, "<td><code>%s</code>", record->entry->name);
    if (*result->message)
        ctl_markup_print(file, "<br>%s", result->message);
    if (ctl_outcome_is_bad(result->outcome))
        ctl_markup_print(file, "<br><small><code>%s</code></small>",
                         ctl_case_log_command(run_log, record).text);
    ctl_markup_print(file, "<td>%s<td title=\"%s\">%s<td>%s\n", result->kernel, result->worst_at,
                     *result->worst_at ? ctl_text("%.2g", result->worst_error).text : "",
                     result->runs ? ctl_text_duration(result->seconds * 1e6).text : "");
}

/* The cases of one cell, or with NULLs all the bad ones. */
static void print_cases(FILE *file, const ctl_run_log_t *run_log, const char *family,
                        const char *type)
{
    fputs("<div class=\"scroll\"><table class=\"cases\">\n"
          "<tr><th>Outcome<th>Case<th>Kernel<th>Error ÷ allowance<th>Time\n",
          file);
    CTL_FOR_EACH_CASE (record, run_log)
        if (family ? ctl_case_log_is_shown(record) && strcmp(family, record->entry->family) == 0 &&
                         strcmp(type, record->entry->type) == 0
                   : ctl_outcome_is_bad(record->result.outcome))
            print_case(file, run_log, record);
    fputs("</table></div>\n", file);
}

static void print_cell(FILE *file, const ctl_tally_t *tally, size_t row, size_t column)
{
    fputs("<td>", file);
    if (!tally->total)
        return;
    ctl_outcome_t shown =
        tally->of[CTL_NOT_RUN] && !ctl_outcome_is_bad(tally->worst) ? CTL_NOT_RUN : tally->worst;
    fprintf(file, "<a class=\"tag %s\" href=\"#cell-%zu-%zu\" title=\"%s\">%s%zu/%zu</a>",
            ctl_outcome_name(shown), row, column, ctl_tally_text(tally).text,
            ctl_outcome_is_bad(shown) ? "✗ " : "", tally->of[CTL_PASSED], tally->total);
}

static void print_matrix(FILE *file, const ctl_run_log_t *run_log, const labels_t *families,
                         const labels_t *types)
{
    fputs("<h2 id=\"matrix\">Ops by type</h2>\n<p class=\"quiet\">Each cell gives the cases that "
          "passed, in the colour of its worst outcome, and links to them.</p>\n"
          "<div class=\"scroll\"><table class=\"matrix\">\n<thead><tr><td>",
          file);
    for (size_t column = 0; column < families->count; column++)
        fprintf(file, "<th scope=\"col\">%s", families->names[column]);
    fputs("\n<tbody>\n", file);
    for (size_t row = 0; row < types->count; row++) {
        fprintf(file, "<tr><th scope=\"row\">%s", types->names[row]);
        for (size_t column = 0; column < families->count; column++) {
            ctl_tally_t tally =
                ctl_run_log_tally(run_log, families->names[column], types->names[row]);
            print_cell(file, &tally, row, column);
        }
        fputc('\n', file);
    }
    fputs("</table></div>\n", file);
}

static void print_sections(FILE *file, const ctl_run_log_t *run_log, const labels_t *families,
                           const labels_t *types)
{
    for (size_t row = 0; row < types->count; row++) {
        for (size_t column = 0; column < families->count; column++) {
            const char *family = families->names[column], *type = types->names[row];
            if (!ctl_run_log_tally(run_log, family, type).total)
                continue;
            fprintf(file, "<section id=\"cell-%zu-%zu\"><h2>%s, %s</h2>\n", row, column, family,
                    type);
            print_cases(file, run_log, family, type);
            fputs("<p><a href=\"#matrix\">Back to the matrix</a></p></section>\n", file);
        }
    }
}

void ctl_page_print(FILE *file, const ctl_run_log_t *run_log)
{
    labels_t families = {.count = 0}, types = {.count = 0};
    CTL_FOR_EACH_CASE (record, run_log) {
        if (ctl_case_log_is_shown(record)) {
            add_label(&families, record->entry->family);
            add_label(&types, record->entry->type);
        }
    }
    ctl_tally_t tally = ctl_run_log_tally(run_log, NULL, NULL);
    ctl_markup_start_page(file, style);
    print_heading(file, run_log, &tally);
    if (ctl_outcome_is_bad(tally.worst))
        fputs("<p><a href=\"#faults\">Go to the faults</a></p>\n", file);
    print_matrix(file, run_log, &families, &types);
    if (ctl_outcome_is_bad(tally.worst)) {
        fputs("<h2 id=\"faults\">Faults</h2>\n", file);
        print_cases(file, run_log, NULL, NULL);
    }
    print_sections(file, run_log, &families, &types);
    fputs("</html>\n", file);
}
