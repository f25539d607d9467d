#include "client/devctl/report.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/farewell.h"
#include "client/devctl/progress.h"
#include "client/devctl/text.h"

json_t *ctl_json_text(const char *text)
{
    json_t *value = json_string(text);
    char *copy = value ? NULL : strdup(text);
    if (copy) {
        dev_text_sanitize(copy);
        value = json_string(copy);
        free(copy);
    }
    return value;
}

json_t *ctl_json_merge(json_t *object, json_t *more)
{
    if (json_object_update(object, more) != 0) {
        json_decref(object);
        object = NULL;
    }
    json_decref(more);
    return object;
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
    ctl_farewell_set(NULL);
    ctl_progress_clear();
    if (report->rows)
        ctl_table_print(stdout, report->columns, report->rows);
    json_decref(report->rows);
    report->rows = NULL;
}

static bool print_object(const ctl_report_t *report, json_t *result)
{
    const char *endpoint = report->target->reached;
    json_t *object =
        json_pack("{so}", "endpoint", endpoint ? ctl_json_text(endpoint) : json_null());
    char *text = NULL;
    if (json_object_update(object, result) == 0)
        text = json_dumps(object, JSON_PRESERVE_ORDER | JSON_REAL_PRECISION(8));
    bool made = text != NULL;
    ctl_progress_clear();
    if (made)
        puts(text);
    free(text);
    json_decref(object);
    return made;
}

static bool keep_row(ctl_report_t *report, const ctl_column_t *columns, json_t *result)
{
    if (columns != report->columns)
        print_rows(report);
    report->columns = columns;
    if (!report->rows)
        report->rows = json_array();
    return json_array_append(report->rows, result) == 0;
}

dev_status_t ctl_report_add(ctl_report_t *report, const ctl_column_t *columns, json_t *result,
                            dev_error_t *err)
{
    bool done = result != NULL;
    if (done && report->json)
        done = print_object(report, result);
    else if (done && columns)
        done = keep_row(report, columns, result);
    json_decref(result);
    if (!done)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "cannot build the JSON of a result");
    return report->json ? ctl_report_flush(err) : DEV_OK;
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
    ctl_farewell_set(text);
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
    dev_text_t threads =
        ctl_text(", %" PRIu64 " thread%s", device->threads, device->threads == 1 ? "" : "s");
    ctl_report_say(report, "%s %s %s: %s%s", device->name, target->local ? "of" : "at",
                   target->local ? "a private devd" : target->reached, device->description,
                   device->threads ? threads.text : "");
}

dev_status_t ctl_report_finish(ctl_report_t *report, dev_error_t *err)
{
    print_rows(report);
    return ctl_report_flush(err);
}
