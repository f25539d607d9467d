/* The op table: what each op takes, and the checks that it must pass before any kernel sees it.
 * The client and the worker run the same checks, so both give the same message. */
#ifndef DEV_PROTO_OPS_OP_H
#define DEV_PROTO_OPS_OP_H

#include "proto/ops/layout.h"

/* The numbers are the wire's. Those below DEV_OP_FIRST are the commands of proto/wire/command.h. */
typedef enum {
    /*                           inputs               parameters */
    DEV_OP_COPY = 16,      /* in */
    DEV_OP_FILL,           /*                      value */
    DEV_OP_CAST,           /* in */
    DEV_OP_MATMUL,         /* a, b, [bias]         transpose_a, transpose_b */
    DEV_OP_GROUPED_MATMUL, /* a, b, [bias], counts transpose_a, transpose_b */
    DEV_OP_QUANTIZE,       /* in                   scale_rounding, per_tensor */
    DEV_OP_DEQUANTIZE,     /* in */
    DEV_OP_ACTIVATE,       /* in                   function, gate, alpha, limit */
    DEV_OP_GATHER_ROWS,    /* in, indices */
    DEV_OP_SUM_ROWS,       /* in, indices, weights */
    DEV_OP_END,
    DEV_OP_FIRST = DEV_OP_COPY,
} dev_opcode_t;

/* Places in dev_op_t.in. */
enum { DEV_IN_A, DEV_IN_B, DEV_IN_BIAS, DEV_IN_COUNTS };
enum { DEV_IN_SOURCE, DEV_IN_INDICES, DEV_IN_WEIGHTS };

#define DEV_MAX_INPUTS    4
#define DEV_MAX_OP_PARAMS 4
#define DEV_MAX_GROUPS    65536
#define DEV_MAX_INT8_K    131071 /* the longest sum of int8 products that always fits an int32 */

/* A tensor as a kernel sees it. The addresses are the device's, and `data` is aligned to an
 * element. An optional input that is absent has dtype 0. */
typedef struct {
    dev_layout_t layout;
    void *data;
    void *scales; /* the quantised types only */
} dev_operand_t;

typedef union {
    int64_t integer;
    double real;
} dev_param_t;

/* A batch whose entries share `b` and the bias, and whose `a` is not transposed, arrives as one
 * tall matmul. For a grouped matmul `batch` is the number of groups, and `m` is all the rows. */
typedef struct {
    int64_t batch, m, n, k;
    bool transpose_a, transpose_b;
    bool batched_a, batched_b, batched_bias; /* false: one serves every entry */
} dev_matmul_args_t;

typedef struct {
    dev_scale_rounding_t scale_rounding;
    bool per_tensor;
} dev_quantize_args_t;

typedef struct {
    dev_activation_t function;
    dev_gate_t gate;
    float alpha, limit; /* defaults applied */
} dev_activate_args_t;

/* The caller fills the first four fields; dev_op_check() fills `args` from them. */
typedef struct {
    dev_opcode_t code;
    dev_operand_t out;
    dev_operand_t in[DEV_MAX_INPUTS];
    dev_param_t params[DEV_MAX_OP_PARAMS];
    union {
        double fill_value;
        dev_matmul_args_t matmul;
        dev_quantize_args_t quantize;
        dev_activate_args_t activate;
    } args;
} dev_op_t;

typedef struct {
    const char *name;
    const char *inputs[DEV_MAX_INPUTS]; /* their names; NULL past the last */
    const char *params;                 /* a letter for each: i integer, r real */
    unsigned optional_inputs;           /* a bit for each */
    bool in_place;                      /* `out` may be exactly the first input */
    dev_status_t (*check)(dev_op_t *op, dev_error_t *err);
} dev_op_info_t;

/* NULL for a number that is no op. */
const dev_op_info_t *dev_op_info(uint64_t code);

/* Checks types, shapes and parameters, given valid layouts. It looks at no address. */
dev_status_t dev_op_check(dev_op_t *op, dev_error_t *err);

/* A rough cost of a checked op, for scheduling: one a multiply-add, and 16 a byte touched. */
double dev_op_work(const dev_op_t *op);

/* Whether matmul is defined for that pair of operand types. */
bool dev_matmul_defined(dev_dtype_t a, dev_dtype_t b);

/* Checks of values, for whoever can see them: `values` is a host operand of int32 or int64. */
int64_t dev_index_at(const dev_operand_t *values, int64_t at);
dev_status_t dev_counts_check(const dev_operand_t *values, int64_t rows, dev_error_t *err);

/* For one count or index that a device has picked out. `taken` is from 0 to `rows`. */
dev_status_t dev_count_check(int64_t group, int64_t count, int64_t taken, int64_t rows,
                             dev_error_t *err);
dev_status_t dev_index_check(int64_t at, int64_t row, int64_t rows, dev_error_t *err);

/* Runs whichever check of values a checked op needs, on host addresses. */
dev_status_t dev_op_check_values(const dev_op_t *op, dev_error_t *err);

#endif
