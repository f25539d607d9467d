/* The conformance suite's cases, as data. Each is named OP.TYPES.VARIANT, in characters that need
 * no quoting in a shell or a file name. The cases_*.c files hold the tables. */
#ifndef DEVCTL_CONFORMANCE_CASE_H
#define DEVCTL_CONFORMANCE_CASE_H

#include "kernels/reference/cases.h"

typedef struct ctl_test ctl_test_t;

typedef struct {
    char name[sizeof(dev_text_t)];
    const char *family; /* the name's first part */
    char type[32];      /* its line in the report's matrix */

    /* An op to verify, without addresses. A script takes what it needs from these fields. */
    dev_op_t op;
    dev_form_t form;
    dev_status_t refusal; /* what the call must return */

    void (*script)(ctl_test_t *test); /* NULL: run and verify the op */
} ctl_test_case_t;

typedef struct {
    ctl_test_case_t *cases;
    size_t count, capacity;
    bool incomplete; /* memory ran out */
} ctl_suite_t;

/* Every case, in the order of a run. The caller frees suite->cases, also on failure. */
dev_status_t ctl_suite_build(ctl_suite_t *suite, dev_error_t *err);

/* ---- For the tables -------------------------------------------------------------------------- */

/* Names the case and adds it. Its family defaults to its op's name. `types` is like "bf16-f32". */
void ctl_suite_add(ctl_suite_t *suite, ctl_test_case_t entry, const char *types,
                   const char *variant);

/* Cases that are a script, one for each of `types`. It finds its layout in its op's output. */
typedef struct {
    const char *family, *variant;
    void (*run)(ctl_test_t *test);
    uint64_t types; /* DEV_TYPE() bits */
    int64_t rows, columns;
} ctl_script_t;

static inline dev_layout_t ctl_matrix(dev_dtype_t dtype, int64_t rows, int64_t columns)
{
    return (dev_layout_t){dtype, 2, {rows, columns}};
}

/* Each ends with a zeroed entry. */
extern const ctl_script_t ctl_memory_scripts[], ctl_queue_scripts[], ctl_graph_scripts[],
    ctl_module_scripts[], ctl_error_scripts[];

void ctl_add_op_cases(ctl_suite_t *suite);
void ctl_add_refusal_cases(ctl_suite_t *suite);

/* ---- What became of a case ---- */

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

/* Whether a list with commas between has that name. A name may have ", " in it. */
bool ctl_names_have(const char *names, const char *name);

/* Adds a clause to the message, which is cut to fit and safe to print. */
void ctl_result_note(ctl_result_t *result, const char *format, ...) DEV_PRINTF(2, 3);

#endif
