/* The conformance suite's cases, as data. Each is named OP.TYPES.VARIANT, in characters that need
 * no quoting in a shell or a file name. The cases_*.c files hold the tables. */
#ifndef DEVCTL_CONFORMANCE_CASE_H
#define DEVCTL_CONFORMANCE_CASE_H

#include "proto/ops/op.h"

#define CTL_MAX_CASE_NAME 80

/* What the inputs hold, other than counts and indices. */
typedef enum {
    CTL_VALUES_RANDOM,
    CTL_VALUES_ZEROS,
    CTL_VALUES_ONE_SIGN,   /* nothing cancels, so a short accumulator shows */
    CTL_VALUES_NON_FINITE, /* a few NaNs and infinities, in elements and in scales */
    CTL_VALUES_LIMITS,     /* the ends of each float type's range, and the ties there */
    CTL_VALUES_TIES,       /* halfway between two codes of a quantised type */
    CTL_VALUES_WIDE,       /* floats up to 128, which saturate an activation */
    CTL_VALUES_SUBNORMAL,
    CTL_VALUES_EVERY_CODE,      /* in 256 × 256: each 16-bit pattern, or each code by each scale */
    CTL_VALUES_EXTREME_SCALES,  /* the second input's rows run from 2^-127 to 2^127 */
    CTL_VALUES_OPPOSITE_SCALES, /* huge blocks meet tiny ones, and the products are ordinary */
} ctl_values_t;

/* What the counts or the indices hold. */
typedef enum {
    CTL_PICKS_UNEVEN, /* repeated indices; empty, one-row and large groups that take every row */
    CTL_PICKS_SHORT,  /* counts that leave rows over */
    CTL_PICKS_ZEROS,
    /* From here on one of them is bad, and the op must fail with DEV_ERR_RANGE. */
    CTL_PICKS_NEGATIVE,
    CTL_PICKS_PAST_END, /* by one */
    CTL_PICKS_HUGE,     /* the type's largest, which overflows a sum or an offset */
    CTL_PICKS_WRAPPING, /* an int64 whose low half is valid */
} ctl_picks_t;

/* Where the operands lie, and how often the op runs. */
typedef enum {
    CTL_SETUP_GUARDED,   /* the output is a view between guard rows */
    CTL_SETUP_WHOLE,     /* each operand is a tensor of its own */
    CTL_SETUP_VIEWS,     /* each is a view from row 1, so barely aligned */
    CTL_SETUP_IN_PLACE,  /* the output is the first input */
    CTL_SETUP_REWRITTEN, /* it runs again after new inputs are written, which no cache may miss */
    CTL_SETUP_RECOPIED,  /* likewise, but an op on the device brings the new inputs */
} ctl_setup_t;

typedef struct ctl_trial ctl_trial_t;

typedef struct {
    char name[CTL_MAX_CASE_NAME];
    const char *family; /* the name's first part */
    char type[32];      /* its line in the report's matrix */

    /* An op to judge, without addresses. A script takes what it needs from these fields. */
    dev_op_t op;
    ctl_values_t values;
    ctl_picks_t picks;
    ctl_setup_t setup;
    bool host_counts;
    dev_status_t refusal; /* what the call must return */

    dev_status_t (*script)(ctl_trial_t *trial, dev_error_t *err); /* NULL: judge the op */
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
    dev_status_t (*run)(ctl_trial_t *trial, dev_error_t *err);
    dev_dtype_t type;
} ctl_script_t;

void ctl_suite_add_scripts(ctl_suite_t *suite, const char *family, const ctl_script_t *scripts,
                           size_t count);

/* "33x65" */
dev_text_t ctl_shape_text(const dev_layout_t *layout);

static inline dev_operand_t ctl_operand_of(dev_dtype_t dtype, dev_layout_t shape)
{
    shape.dtype = dtype;
    return (dev_operand_t){.layout = shape};
}

static inline dev_layout_t ctl_matrix(dev_dtype_t dtype, int64_t rows, int64_t columns)
{
    return (dev_layout_t){dtype, 2, {rows, columns}};
}

#define CTL_FOR_EACH_DTYPE(dtype) for (dev_dtype_t dtype = 1; (dtype) < DEV_DTYPE_END; (dtype)++)
#define CTL_FOR_EACH_FLOAT(dtype) for (dev_dtype_t dtype = DEV_F32; (dtype) <= DEV_BF16; (dtype)++)

void ctl_add_memory_cases(ctl_suite_t *suite);
void ctl_add_elementwise_cases(ctl_suite_t *suite);
void ctl_add_matmul_cases(ctl_suite_t *suite);
void ctl_add_queue_cases(ctl_suite_t *suite);
void ctl_add_graph_cases(ctl_suite_t *suite);
void ctl_add_module_cases(ctl_suite_t *suite);
void ctl_add_error_cases(ctl_suite_t *suite);

#endif
