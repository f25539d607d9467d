#include "client/devctl/cli/report.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/record.h"
#include "client/devctl/cli/signals.h"

/* The rows so far. The signal handler reads it, so it changes only while signals are blocked. */
static char *partial_table;

static void print_partial_table(void)
{
    if (partial_table)
        ctl_signal_safe_print(partial_table);
}

static void set_partial_table(char *text)
{
    sigset_t old_mask = ctl_signals_block();
    ctl_at_signal(print_partial_table);
    free(partial_table);
    partial_table = text;
    ctl_signals_restore(&old_mask);
}

dev_status_t ctl_report_flush(dev_error_t *err)
{
    errno = 0;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return DEV_OK;
    if (errno == EPIPE)
        return dev_fail(err, DEV_ERR_SYSTEM, "%s", "");
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot write to standard output: %s",
                    strerror(errno ? errno : EIO));
}

static void print_rows(ctl_report_t *report)
{
    set_partial_table(NULL);
    ctl_progress_clear();
    if (report->rows)
        ctl_table_print(stdout, report->columns, report->rows);
    json_decref(report->rows);
    report->rows = NULL;
}

static dev_status_t refuse_result(dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_NO_MEMORY, "cannot build the JSON of a result");
}

dev_status_t ctl_report_print_object(const json_t *object, dev_error_t *err)
{
    char *text = ctl_json_dump(object, JSON_REAL_PRECISION(8));
    if (!text)
        return refuse_result(err);
    ctl_progress_clear();
    puts(text);
    free(text);
    return ctl_report_flush(err);
}

static dev_status_t keep(json_t **list, json_t *result, dev_error_t *err)
{
    *list = *list ? *list : json_array();
    return json_array_append(*list, result) == 0 ? DEV_OK : refuse_result(err);
}

/* Adds to a benchmark's result what a later comparison needs, and keeps it. */
static dev_status_t record(ctl_report_t *report, json_t *result, dev_error_t *err)
{
    ctl_target_t *target = report->target;
    json_object_set_new(result, "description",
                        ctl_json_text(dev_session_device(target->session)->description));
    json_object_set_new(result, "local", json_boolean(target->local));
    DEV_TRY(ctl_target_note_contention(target, result, err));
    ctl_record_compare(report->sheet, result);
    return keep(&report->results, result, err);
}

static dev_status_t add(ctl_report_t *report, const ctl_column_t *columns, json_t *result,
                        dev_error_t *err)
{
    if (report->sheet && report->sheet->figures)
        DEV_TRY(record(report, result, err));
    if (report->json)
        return ctl_report_print_object(result, err);
    if (!columns)
        return DEV_OK;
    if (columns != report->columns)
        print_rows(report);
    report->columns = columns;
    return keep(&report->rows, result, err);
}

dev_status_t ctl_report_add(ctl_report_t *report, const ctl_column_t *columns, json_t *result,
                            dev_error_t *err)
{
    const char *endpoint = report->target->reached;
    result = ctl_json_merge(
        json_pack("{so}", "endpoint", endpoint ? ctl_json_text(endpoint) : json_null()), result);
    dev_status_t status = result ? add(report, columns, result, err) : refuse_result(err);
    json_decref(result);
    return status;
}

dev_status_t ctl_report_checkpoint(ctl_report_t *report, dev_error_t *err)
{
    char *text = NULL;
    size_t size;
    FILE *table = report->rows ? open_memstream(&text, &size) : NULL;
    if (table) {
        ctl_table_print(table, report->columns, report->rows);
        fclose(table);
    }
    dev_status_t status = ctl_report_flush(err); /* the lines above the table */
    set_partial_table(text);
    return status;
}

void ctl_report_say(ctl_report_t *report, const char *format, ...)
{
    if (report->json)
        return;
    char line[PATH_MAX + 256];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    dev_text_sanitize(line);
    print_rows(report);
    puts(line);
}

void ctl_report_device(ctl_report_t *report)
{
    const ctl_target_t *target = report->target;
    const dev_device_info_t *device = dev_session_device(target->session);
    ctl_report_say(report, "%s %s %s: %s%s%s", device->name, target->local ? "of" : "at",
                   target->local ? "a private devd" : target->reached, device->description,
                   device->threads ? ", " : "",
                   device->threads ? ctl_text_count(device->threads, "thread").text : "");
}

dev_status_t ctl_report_finish(ctl_report_t *report, dev_error_t *err)
{
    print_rows(report);
    return ctl_report_flush(err);
}
