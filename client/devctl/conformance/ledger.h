/* The results of a run, and the folder that keeps them. A result's file is written as soon as it is
 * certain, so whatever ends the run, --resume finds all that was done. */
#ifndef DEVCTL_CONFORMANCE_LEDGER_H
#define DEVCTL_CONFORMANCE_LEDGER_H

#include <jansson.h>

#include "client/devctl/conformance/subject.h"

typedef struct {
    const ctl_test_case_t *entry;
    bool wanted;     /* this run is to run it */
    bool unreadable; /* its file is there, but holds no result */
    int runs;        /* how often this run has */
    ctl_result_t result;
} ctl_record_t;

typedef struct {
    const ctl_subject_t *subject;
    const char *folder;    /* NULL: nothing is kept */
    ctl_record_t *records; /* one for each case of the suite, in its order */
    size_t count;
    json_t *earlier; /* the first result that was loaded, or NULL */
} ctl_ledger_t;

#define CTL_FOR_EACH_RECORD(record, ledger)                                                        \
    for (ctl_record_t * (record) = (ledger)->records;                                              \
         (record) < (ledger)->records + (ledger)->count; (record)++)

/* The caller sets the first two fields, and ends it with ctl_ledger_close(), also on failure. */
dev_status_t ctl_ledger_open(ctl_ledger_t *ledger, const ctl_suite_t *suite, dev_error_t *err);
void ctl_ledger_close(ctl_ledger_t *ledger);

/* Reads the folder's results. A file that is cut short or is not a result counts as missing, and
 * marks its record as unreadable. */
void ctl_ledger_load(ctl_ledger_t *ledger);

/* Removes the files of the cases that have no result here. */
dev_status_t ctl_ledger_prune(const ctl_ledger_t *ledger, dev_error_t *err);

dev_status_t ctl_ledger_record(const ctl_ledger_t *ledger, ctl_record_t *record,
                               const ctl_result_t *result, dev_error_t *err);

/* Whether reports show it: it has a result, or should have had one. */
static inline bool ctl_record_is_shown(const ctl_record_t *record)
{
    return record->wanted || record->result.outcome != CTL_NOT_RUN;
}

/* The object of result_CASE.json and of --json; NULL without memory. */
json_t *ctl_record_json(const ctl_ledger_t *ledger, const ctl_record_t *record);

/* A shell command that runs the case again, on the same device with the same data. */
typedef struct {
    char text[4 * (sizeof(dev_endpoint_text_t) + sizeof(dev_text_t)) + 256];
} ctl_shell_text_t;

ctl_shell_text_t ctl_record_command(const ctl_ledger_t *ledger, const ctl_record_t *record);

typedef struct {
    size_t total, of[CTL_OUTCOME_END];
    ctl_outcome_t worst; /* of those that ran */
    double seconds;
} ctl_tally_t;

/* Counts the shown records of that family and type; NULL stands for any. */
ctl_tally_t ctl_ledger_tally(const ctl_ledger_t *ledger, const char *family, const char *type);

/* "950 passed, 2 failed, 1 timed out" */
dev_text_t ctl_tally_text(const ctl_tally_t *tally);

#endif
