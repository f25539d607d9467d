#include "client/devctl/conformance/run_log.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/file.h"
#include "client/devctl/cli/output/markup.h"

/* ---- CSV, by RFC 4180 ------------------------------------------------------------------------ */

/* A spreadsheet runs a cell that starts like a formula, even in quotes, unless an apostrophe leads.
 * Where the list separator is the semicolon, one of those starts a cell too. */
static void print_cell(FILE *file, const char *text, const char *after)
{
    const char *quote = strpbrk(text, ",;\"") ? "\"" : "";
    fputs(quote, file);
    for (const char *at = text; *at; at++) {
        bool starts_cell = at == text || at[-1] == ';';
        if (starts_cell && strspn(at + strspn(at, " \""), "=+-@"))
            fputc('\'', file);
        if (*at == '"')
            fputc('"', file);
        fputc(*at, file);
    }
    fprintf(file, "%s%s", quote, after);
}

static void print_table(FILE *file, const ctl_run_log_t *run_log)
{
    fputs("case,outcome,op,type,seconds,worst_error,worst_at,kernel,message,reproduce\r\n", file);
    CTL_FOR_EACH_CASE (record, run_log) {
        const ctl_result_t *result = &record->result;
        if (!ctl_case_log_is_shown(record))
            continue;
        fprintf(file, "%s,%s,%s,%s,%.4f,%.3g,", record->entry->name,
                ctl_outcome_name(result->outcome), record->entry->family, record->entry->type,
                result->seconds, result->worst_error);
        print_cell(file, result->worst_at, ",");
        print_cell(file, result->kernel, ",");
        print_cell(file, result->message, ",");
        print_cell(file, ctl_case_log_command(run_log, record).text, "\r\n");
    }
}

/* ---- JUnit XML ------------------------------------------------------------------------------- */

static void print_junit_case(FILE *file, const ctl_run_log_t *run_log, const ctl_case_log_t *record)
{
    const ctl_result_t *result = &record->result;
    const char *outcome = ctl_outcome_name(result->outcome);
    const char *tag = result->outcome == CTL_FAILED ? "failure" : "error";
    fprintf(file, "    <testcase classname=\"%s\" name=\"%s\" time=\"%.4f\">",
            record->entry->family, record->entry->name, result->seconds);
    if (ctl_outcome_is_bad(result->outcome))
        ctl_markup_print(file, "<%s type=\"%s\" message=\"%s\">%s</%s>", tag, outcome,
                         result->message, ctl_case_log_command(run_log, record).text, tag);
    else if (result->outcome != CTL_PASSED)
        ctl_markup_print(file, "<skipped message=\"%s\"/>",
                         *result->message ? result->message : outcome);
    fputs("</testcase>\n", file);
}

static void print_junit(FILE *file, const ctl_run_log_t *run_log)
{
    const ctl_tested_device_t *tested = run_log->tested;
    ctl_tally_t tally = ctl_run_log_tally(run_log, NULL, NULL);
    ctl_markup_print(file,
                     "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
                     "  <testsuite name=\"devctl test %s\"",
                     tested->name.text);
    fprintf(file, " tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\" time=\"%.3f\">\n",
            tally.total, tally.of[CTL_FAILED], tally.of[CTL_CRASHED] + tally.of[CTL_TIMED_OUT],
            tally.of[CTL_UNSUPPORTED] + tally.of[CTL_NOT_RUN], tally.seconds);
    ctl_markup_print(file,
                     "    <properties>\n      <property name=\"description\" value=\"%s\"/>\n"
                     "      <property name=\"seed\" value=\"%s\"/>\n    </properties>\n",
                     tested->description.text, ctl_text("%" PRIu64, tested->seed).text);
    CTL_FOR_EACH_CASE (record, run_log)
        if (ctl_case_log_is_shown(record))
            print_junit_case(file, run_log, record);
    fputs("  </testsuite>\n</testsuites>\n", file);
}

/* ---- Files ----------------------------------------------------------------------------------- */

static dev_status_t write_file(const ctl_run_log_t *run_log, const char *name,
                               void (*print)(FILE *, const ctl_run_log_t *), dev_error_t *err)
{
    char *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    if (!file)
        return dev_out_of_memory(err);
    print(file, run_log);
    bool whole = !ferror(file);
    whole &= fclose(file) == 0;
    dev_status_t status =
        whole ? ctl_file_write(dev_file_path_join(run_log->folder, name).text, text, size, err)
              : dev_out_of_memory(err);
    free(text);
    return status;
}

dev_status_t ctl_summary_write(const ctl_run_log_t *run_log, dev_error_t *err)
{
    if (!run_log->folder)
        return DEV_OK;
    DEV_TRY(write_file(run_log, "summary_test_result.csv", print_table, err));
    DEV_TRY(write_file(run_log, "junit.xml", print_junit, err));
    return write_file(run_log, CTL_PAGE_NAME, ctl_page_print, err);
}
