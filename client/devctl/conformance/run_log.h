/* The results of a run, and the folder that keeps them. A result's file is written as soon as it is
 * certain, so whatever ends the run, --resume finds all that was done. */
#ifndef DEVCTL_CONFORMANCE_RUN_LOG_H
#define DEVCTL_CONFORMANCE_RUN_LOG_H

#include <jansson.h>
#include <stdio.h>

#include "client/devctl/cli/report.h"
#include "client/devctl/conformance/device.h"

typedef struct {
    const ctl_test_case_t *entry;
    bool wanted;     /* this run is to run it */
    bool unreadable; /* its file is there, but holds no result */
    int runs;        /* how often this run has */
    ctl_result_t result;
} ctl_case_log_t;

typedef struct {
    const ctl_tested_device_t *tested;
    const char *folder;      /* NULL: nothing is kept */
    ctl_case_log_t *records; /* one for each case of the suite, in its order */
    size_t count;
    json_t *earlier; /* the first result that was loaded, or NULL */
} ctl_run_log_t;

#define CTL_FOR_EACH_CASE(record, run_log)                                                         \
    for (ctl_case_log_t * (record) = (run_log)->records;                                           \
         (record) < (run_log)->records + (run_log)->count; (record)++)

/* The caller sets the first two fields, and releases `records` and `earlier`. */
dev_status_t ctl_run_log_open(ctl_run_log_t *run_log, const ctl_suite_t *suite, dev_error_t *err);

/* Reads the folder's results. A file that is cut short or is not a result counts as missing, and
 * marks its record as unreadable. */
void ctl_run_log_load(ctl_run_log_t *run_log);

/* Removes the files of the cases that have no result here. */
dev_status_t ctl_run_log_prune(const ctl_run_log_t *run_log, dev_error_t *err);

dev_status_t ctl_run_log_add(const ctl_run_log_t *run_log, ctl_case_log_t *record,
                             const ctl_result_t *result, dev_error_t *err);

/* Whether reports show it: it has a result, or should have had one. */
static inline bool ctl_case_log_is_shown(const ctl_case_log_t *record)
{
    return record->wanted || record->result.outcome != CTL_NOT_RUN;
}

/* The object of result_CASE.json and of --json; NULL without memory. */
json_t *ctl_case_log_json(const ctl_run_log_t *run_log, const ctl_case_log_t *record);

/* A shell command that runs the case again, on the same device with the same data. */
typedef struct {
    char text[4 * (sizeof(dev_endpoint_text_t) + sizeof(dev_text_t)) + 256];
} ctl_shell_text_t;

ctl_shell_text_t ctl_case_log_command(const ctl_run_log_t *run_log, const ctl_case_log_t *record);

typedef struct {
    size_t total, of[CTL_OUTCOME_END];
    ctl_outcome_t worst; /* of those that ran */
    double seconds;
} ctl_tally_t;

/* Counts the shown records of that family and type; NULL stands for any. */
ctl_tally_t ctl_run_log_tally(const ctl_run_log_t *run_log, const char *family, const char *type);

/* "950 passed, 2 failed, 1 timed out" */
dev_text_t ctl_tally_text(const ctl_tally_t *tally);

/* In runner.c. Runs the run_log's wanted cases, and finds the case that caused each fault. */

/* A bad outcome is a result, and is said on `report` when it is certain. The call fails only if the
 * run cannot go on; the cases that it did not settle are then left as they were. */
dev_status_t ctl_run_cases(ctl_tested_device_t *tested, ctl_run_log_t *run_log, size_t jobs,
                           ctl_report_t *report, dev_error_t *err);

/* In summary.c. The files that sum a run up: a table, JUnit XML and a page. */

#define CTL_PAGE_NAME "report.html"

/* Writes all three into the run_log's folder, if it has one. */
dev_status_t ctl_summary_write(const ctl_run_log_t *run_log, dev_error_t *err);

/* The page is in page.c. */
void ctl_page_print(FILE *file, const ctl_run_log_t *run_log);

#endif
