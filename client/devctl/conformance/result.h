/* What became of a case. */
#ifndef DEVCTL_CONFORMANCE_RESULT_H
#define DEVCTL_CONFORMANCE_RESULT_H

#include "client/devctl/conformance/case.h"

typedef enum {
    CTL_NOT_RUN,
    CTL_PASSED,
    CTL_UNSUPPORTED,
    /* These three fail the run. */
    CTL_FAILED,
    CTL_CRASHED,
    CTL_TIMED_OUT,
    CTL_OUTCOME_END,
} ctl_outcome_t;

/* Plain bytes, since it comes from the case's process through a pipe. */
typedef struct {
    ctl_outcome_t outcome;
    bool harmful; /* the device failed its check afterwards, or could not be checked */
    bool refused; /* it got no session, so it never touched the device */
    const ctl_test_case_t *victim; /* if the harm shows only when that case runs next */
    int runs;
    double seconds;
    double worst_error; /* as a share of its allowance */
    char worst_at[64];  /* "element [3, 5]"; "" if none was off */
    char kernel[512];   /* the names of those that ran it, with commas between */
    char message[1280];
} ctl_result_t;

static inline bool ctl_outcome_is_bad(ctl_outcome_t outcome)
{
    return outcome >= CTL_FAILED;
}

/* "timed out" */
const char *ctl_outcome_name(ctl_outcome_t outcome);

void ctl_result_add_kernel(ctl_result_t *result, const char *name);

/* Whether a list with commas between has that name. */
bool ctl_names_have(const char *names, const char *name);

/* Adds a clause to the message, which is cut to fit and safe to print. */
void ctl_result_note(ctl_result_t *result, const char *format, ...) DEV_PRINTF(2, 3);

#endif
