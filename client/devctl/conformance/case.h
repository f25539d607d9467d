/* The conformance suite's cases, as data. Each is named OP.TYPES.VARIANT, in characters that need
 * no quoting in a shell or a file name. The cases_*.c files hold the tables. */
#ifndef DEVCTL_CONFORMANCE_CASE_H
#define DEVCTL_CONFORMANCE_CASE_H

#include "kernels/reference/cases.h"

#define CTL_MAX_CASE_NAME 80

typedef struct ctl_test ctl_test_t;

typedef struct {
    char name[CTL_MAX_CASE_NAME];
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

/* Every case, in the order of a run. The caller ends it with ctl_suite_free(), also on failure. */
dev_status_t ctl_suite_build(ctl_suite_t *suite, dev_error_t *err);
void ctl_suite_free(ctl_suite_t *suite);

/* ---- For the tables -------------------------------------------------------------------------- */

/* Names the case and adds it. Its family defaults to its op's name. `types` is like "bf16-f32". */
void ctl_suite_add(ctl_suite_t *suite, ctl_test_case_t entry, const char *types,
                   const char *variant);

/* A case that is a script. It finds its type in its op's output. */
typedef struct {
    const char *variant;
    void (*run)(ctl_test_t *test);
    dev_dtype_t type;
} ctl_script_t;

void ctl_suite_add_scripts(ctl_suite_t *suite, const char *family, const ctl_script_t *scripts,
                           size_t count);

static inline dev_layout_t ctl_matrix(dev_dtype_t dtype, int64_t rows, int64_t columns)
{
    return (dev_layout_t){dtype, 2, {rows, columns}};
}

#define CTL_FOR_EACH_DTYPE(dtype) for (dev_dtype_t dtype = 1; (dtype) < DEV_DTYPE_END; (dtype)++)

void ctl_add_memory_cases(ctl_suite_t *suite);
void ctl_add_op_cases(ctl_suite_t *suite);
void ctl_add_queue_cases(ctl_suite_t *suite);
void ctl_add_graph_cases(ctl_suite_t *suite);
void ctl_add_module_cases(ctl_suite_t *suite);
void ctl_add_error_cases(ctl_suite_t *suite);

#endif
