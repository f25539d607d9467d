/* A command's results. Each is a JSON object: --json prints it at once, on one line, and otherwise
 * it becomes a row of a table that is printed when the command ends. */
#ifndef DEVCTL_CLI_REPORT_H
#define DEVCTL_CLI_REPORT_H

#include "client/devctl/cli/output/json.h"
#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/sheet.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/cli/target.h"

typedef struct {
    bool json;
    ctl_target_t *target; /* gives each object its `endpoint` */
    const ctl_sheet_t *sheet;
    json_t *results; /* a benchmark's, all of them, for its record */
    const ctl_column_t *columns;
    json_t *rows;
} ctl_report_t;

/* Takes `result`, which may be NULL from a failed json_pack(). It is a row under `columns`; with
 * NULL columns it is for --json alone, and the command says it in words too. */
dev_status_t ctl_report_add(ctl_report_t *report, const ctl_column_t *columns, json_t *result,
                            dev_error_t *err);

/* One line of --json. */
dev_status_t ctl_report_print_object(const json_t *object, dev_error_t *err);

/* For a sweep, between its steps: the rows so far are printed even if Ctrl-C ends the process. */
dev_status_t ctl_report_checkpoint(ctl_report_t *report, dev_error_t *err);

/* Prints a line for people, after the rows so far. Does nothing under --json. */
void ctl_report_say(ctl_report_t *report, const char *format, ...) DEV_PRINTF(2, 3);

/* Says which device, at which endpoint, the results come from. The target's session is open. */
void ctl_report_device(ctl_report_t *report);

/* Prints the remaining rows, and fails if any output was lost. */
dev_status_t ctl_report_finish(ctl_report_t *report, dev_error_t *err);

/* Fails if anything written to standard output was lost. The message is empty if the reader merely
 * left, as `head` does. */
dev_status_t ctl_report_flush(dev_error_t *err);

#endif
