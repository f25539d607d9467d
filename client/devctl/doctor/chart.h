/* The doctor's findings, printed as they are made, so that a later hang hides none of them. */
#ifndef DEVCTL_DOCTOR_CHART_H
#define DEVCTL_DOCTOR_CHART_H

#include "client/devctl/report.h"

typedef enum {
    CHART_OK,
    CHART_NOTE, /* neither good nor bad: another maker's hardware is not there */
    CHART_WARNING,
    CHART_FAILED,
} chart_outcome_t;

typedef struct {
    ctl_report_t *report;
    bool verbose;
    unsigned counts[CHART_FAILED + 1];
    dev_error_t output; /* the first failure to print */
} chart_t;

typedef struct {
    const char *check;   /* a stable name: "round_trip" */
    const char *subject; /* for people: "round trip", "hip:0" */
    chart_outcome_t outcome;
    const char *remedy; /* may be NULL */
    json_t *facts;      /* further keys for --json; taken, and may be NULL */
} chart_entry_t;

/* The format says what was found. */
void chart_add(chart_t *chart, chart_entry_t entry, const char *format, ...) DEV_PRINTF(3, 4);

/* A line under the latest entry. Does nothing under --json. */
void chart_aside(chart_t *chart, const char *label, const char *format, ...) DEV_PRINTF(3, 4);

/* Prints the last line. Fails if any entry did, or if output was lost. */
dev_status_t chart_finish(chart_t *chart, dev_error_t *err);

static inline const char *chart_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
