/* What describes an op, and the checks that are driven from that. The client and the worker run the
 * same checks, so both give the same message. */
#ifndef DEV_PROTO_OPS_OP_H
#define DEV_PROTO_OPS_OP_H

#include "proto/ops/list.h"
#include "proto/ops/operand.h"

#define DEV_MAX_INPUTS (DEV_MAX_OPERANDS - 1)
#define DEV_MAX_GROUPS 65536
#define DEV_MAX_INT8_K 131071 /* the longest sum of int8 products that always fits an int32 */

/* Places in dev_op_t.in. */
enum { DEV_IN_A, DEV_IN_B, DEV_IN_BIAS, DEV_IN_COUNTS };
enum { DEV_IN_SOURCE, DEV_IN_INDICES, DEV_IN_WEIGHTS };
enum { DEV_IN_SCALE = 1, DEV_IN_ZERO_POINT };

/* A batch whose entries share `b` and the bias, and whose rows of `a` and of `out` follow each
 * other evenly, arrives as one tall matmul. For a grouped matmul `batch` is the number of groups,
 * and `m` is all the rows. */
typedef struct {
    int64_t batch, m, n, k;
    bool transpose_a, transpose_b;
    bool batched_a, batched_b, batched_bias; /* false: one serves every entry */
    bool grouped;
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

/* What a check works out for the kernels. An op whose parameters say it all needs no member. */
typedef union {
    dev_matmul_args_t matmul;
    dev_quantize_args_t quantize;
    dev_activate_args_t activate;
} dev_op_args_t;

/* One use of an op. The caller fills all but `args`. */
typedef struct {
    dev_opcode_t code;
    bool in_place; /* for its cost: `out` is known to be the first input that it may be */
    union {
        dev_operand_t operands[DEV_MAX_OPERANDS]; /* as its description numbers them */
        struct {
            dev_operand_t out, in[DEV_MAX_INPUTS]; /* operand 0, and those after it */
        };
    };
    dev_param_t params[DEV_MAX_OP_PARAMS];
    dev_op_args_t args;
} dev_op_t;

/* ---- Descriptions ---- */

struct dev_op_def {
    dev_opcode_t code;
    const char *name, *summary;
    const dev_operand_info_t *operands; /* DEV_OPERANDS() sets these two */
    unsigned operand_count;
    const dev_param_info_t *params; /* and DEV_PARAMS() these */
    unsigned param_count;
    bool is_matmul; /* it has inputs a and b, and args.matmul; a device may tune its kernels */

    /* Checks what the rows above cannot say, given inputs and parameters that agree with those.
     * `out` has, by the operand's number, each output's layout as the caller gave it, perhaps as
     * zeros. This makes it what it must be, and keeps whatever is the caller's to choose. It fills
     * `args`, and may rewrite the op as an equal one, such as by broadcasting an input. */
    dev_status_t (*infer)(dev_op_t *op, dev_layout_t *out, dev_error_t *err);

    /* The rest may be NULL. */

    /* Returns the multiply-adds, and lowers the bytes of each operand that is touched only in part.
     * One that bounds indices already counts only as many entries as are picked. */
    double (*cost)(const dev_op_t *op, double *bytes);

    /* A floor for dev_op_work(), if it may take much longer than its cost suggests. */
    double (*least_work)(const dev_op_t *op);

    /* The bound of indices or counts, for an op in which that is not always one dimension. */
    int64_t (*bound)(const dev_op_t *op, unsigned operand);

    /* Words the error for an index that is out of its bound. */
    dev_status_t (*refuse_index)(const dev_op_t *op, int64_t at, int64_t index, dev_error_t *err);

    /* As dev_op_check_values_while(), for indices that do not simply keep to their bounds. */
    dev_status_t (*check_values)(const dev_op_t *op, bool (*proceed)(void), dev_error_t *err);

    /* A bit for each operand that is cut when `out` is, along its first dimension of more than one
     * entry: its rows, or else a batch. 0 if the op cannot be cut there. */
    unsigned (*sliced_operands)(const dev_op_t *op, bool by_rows);

    /* A tensor of no elements may still have scales or places. Back ends are spared such an `out`:
     * this rewrites the op, which has its addresses, as one on the scales alone. */
    void (*narrow_to_scales)(dev_op_t *op);
};

#define DEV_OPERANDS(...)                                                                          \
    .operands = (const dev_operand_info_t[]){__VA_ARGS__},                                         \
    .operand_count = DEV_COUNT(((const dev_operand_info_t[]){__VA_ARGS__}))
#define DEV_PARAMS(...)                                                                            \
    .params = (const dev_param_info_t[]){__VA_ARGS__},                                             \
    .param_count = DEV_COUNT(((const dev_param_info_t[]){__VA_ARGS__}))

/* Within those, after the name. */
#define DEV_INPUT(types)  .role = DEV_ROLE_READ, .dtypes = (types)
#define DEV_OUTPUT(types) .role = DEV_ROLE_WRITTEN, .dtypes = (types)
#define DEV_UPDATE(types) .role = DEV_ROLE_UPDATED, .dtypes = (types)
#define DEV_BOUNDED(as, operand, dimension)                                                        \
    .role = (as), .dtypes = DEV_INDEX_TYPES, .bound_operand = (operand),                           \
    .bound_dimension = (dimension)
#define DEV_FLAG .kind = DEV_PARAM_FLAG, .most = 1
#define DEV_CHOICE(...)                                                                            \
    .kind = DEV_PARAM_CHOICE, .choices = (const char *const[]){__VA_ARGS__, NULL},                 \
    .most = (int)DEV_COUNT(((const char *[]){__VA_ARGS__})) - 1

#define DEV_OP_DECLARE(constant, code, name) extern const dev_op_def_t dev_op_##name;
#define DEV_OP_ENTRY(constant, code, name)   [DEV_OP_INDEX(code)] = &dev_op_##name,
DEV_OPS(DEV_OP_DECLARE)
extern const dev_op_def_t *const dev_op_list[DEV_MAX_OPS];

/* NULL for a number that is no op's code. */
static inline const dev_op_def_t *dev_op_def(uint64_t code)
{
    if (code >= 16 && code < 32)
        return dev_op_list[DEV_OP_INDEX(code)];
    return code >= 64 && code < DEV_OP_CODES_END ? dev_op_list[DEV_OP_INDEX(code)] : NULL;
}

/* NULL if no op has that name. */
const dev_op_def_t *dev_op_named(const char *name);

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name */
#define DEV_FOR_EACH_OP(def) for (const dev_op_def_t *def = NULL; ((def) = dev_op_next(def));)

typedef uint64_t dev_op_set_t;
#define DEV_OP_BIT(code) ((dev_op_set_t)1 << DEV_OP_INDEX(code))
#define DEV_ALL_OPS      (~(dev_op_set_t)0)

/* The names of a set's ops, with `separator` between. */
typedef struct {
    char text[DEV_MAX_OPS * 24];
} dev_op_names_t;
dev_op_names_t dev_op_set_names(dev_op_set_t set, const char *separator);

static inline bool dev_role_writes(dev_role_t role)
{
    return role == DEV_ROLE_WRITTEN || role == DEV_ROLE_UPDATED;
}

static inline bool dev_role_is_bounded(dev_role_t role)
{
    return role == DEV_ROLE_INDICES || role == DEV_ROLE_COUNTS;
}

/* The number after that of its last input. Operand 0 and those from this on are written. */
static inline unsigned dev_op_inputs_end(const dev_op_def_t *def)
{
    unsigned end = def->operand_count;
    while (end > 1 && dev_role_writes(def->operands[end - 1].role))
        end--;
    return end;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name */
#define DEV_FOR_EACH_WRITTEN(i, def, inputs_end)                                                   \
    for (unsigned i = 0; (i) < (def)->operand_count; (i) = (i) ? (i) + 1 : (inputs_end))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Whether it has an operand that is updated, and so may never be run twice. Those come last. */
static inline bool dev_op_is_update(const dev_op_def_t *def)
{
    return def->operands[def->operand_count - 1].role == DEV_ROLE_UPDATED;
}

/* The number of the first input that `out` may be, or 0 if there is none. */
static inline unsigned dev_op_first_alias(const dev_op_def_t *def)
{
    return def->operands[0].may_alias ? (unsigned)__builtin_ctz(def->operands[0].may_alias) : 0;
}

static inline bool dev_op_is_dense(const dev_op_t *op)
{
    for (unsigned i = dev_op_def(op->code)->operand_count; i-- > 0;)
        if (op->operands[i].strided)
            return false;
    return true;
}

static inline bool dev_op_has_even_rows(const dev_op_t *op)
{
    for (unsigned i = dev_op_def(op->code)->operand_count; i-- > 0;)
        if (op->operands[i].strided && dev_operand_row_stride(&op->operands[i]) < 0)
            return false;
    return true;
}

/* ---- Checks ---- */

/* Checks types, shapes, strides and parameters, given valid layouts and strides. It looks at no
 * address. Checking an op again changes nothing. */
dev_status_t dev_op_check(dev_op_t *op, dev_error_t *err);

/* The same, but it first gives every output its layout, as dev_op_infer() does. */
dev_status_t dev_op_complete(dev_op_t *op, dev_error_t *err);

/* For a description's own checks. `name` is the operand's; the type of `wanted` is ignored. */
dev_status_t dev_require_rank(const dev_layout_t *layout, const char *name, uint32_t rank,
                              dev_error_t *err);
dev_status_t dev_require_shape(const dev_layout_t *layout, const char *name,
                               const dev_layout_t *wanted, dev_error_t *err);
dev_status_t dev_require_dtype(const dev_layout_t *layout, const char *name, uint64_t dtypes,
                               dev_error_t *err);

/* The dimension of that number, where -1 is the last. */
dev_status_t dev_require_dimension(const dev_layout_t *layout, const char *name, int64_t number,
                                   uint32_t *out_dimension, dev_error_t *err);

/* A parameter's value, with the usual one in the place of 0. */
double dev_op_value(const dev_op_t *op, unsigned number);

/* Whether matmul is defined for that pair of operand types. */
bool dev_matmul_defined(dev_dtype_t a, dev_dtype_t b);

/* ---- Cost ---- */

typedef struct {
    double bytes; /* that it reads and writes, at most */
    double multiply_adds;
    double misses; /* of the cache, at worst, for its indices and for views of short runs */
} dev_cost_t;

dev_cost_t dev_op_cost(const dev_op_t *op);

#define DEV_MISS_WORK 512

/* The same as one number, for scheduling: one a multiply-add, and 16 a byte. */
static inline double dev_op_work(const dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const dev_cost_t cost = dev_op_cost(op);
    const double least = def->least_work ? def->least_work(op) : 0;
    return DEV_MAX(16 * cost.bytes + cost.multiply_adds + DEV_MISS_WORK * cost.misses, least);
}

/* Narrows a checked op to its slice that starts at *at, of about that many, and moves *at to the
 * next, or to 0 after the last. Returns the slice's part of the work: 1 if the op stays whole. */
double dev_op_slice(dev_op_t *op, double pieces, int64_t *at);

/* ---- Indices and counts, for whoever can see their values ---- */

/* `values` is a dense host operand of int32 or int64. */
int64_t dev_index_at(const dev_operand_t *values, int64_t at);
dev_status_t dev_counts_check(const dev_operand_t *values, int64_t rows, dev_error_t *err);

/* For one count or index that a device has picked out. `taken` is from 0 to `rows`. */
dev_status_t dev_count_check(int64_t group, int64_t count, int64_t taken, int64_t rows,
                             dev_error_t *err);
dev_status_t dev_index_check(int64_t at, int64_t row, int64_t rows, dev_error_t *err);

/* The bound of one of a checked op's operands. */
static inline int64_t dev_op_bound(const dev_op_t *op, const dev_operand_info_t *bounded)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    if (def->bound)
        return def->bound(op, (unsigned)(bounded - def->operands));
    return op->operands[bounded->bound_operand].layout.shape[bounded->bound_dimension];
}

/* A bit, by its number, for each operand that is present and holds indices or counts. */
static inline unsigned dev_op_bounded(const dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    unsigned set = 0;
    for (unsigned i = 1; i < def->operand_count; i++)
        if (dev_role_is_bounded(def->operands[i].role) && op->operands[i].layout.dtype)
            set |= 1U << i;
    return set;
}

/* For a description's `check_values`, every so many values. */
dev_status_t dev_check_proceeds(bool (*proceed)(void), dev_error_t *err);

/* Checks all of a checked op's, which are on the host. */
dev_status_t dev_op_check_values(const dev_op_t *op, dev_error_t *err);

/* The same, but now and then it calls `proceed`, and gives DEV_ERR_CANCELLED if that says no. */
dev_status_t dev_op_check_values_while(const dev_op_t *op, bool (*proceed)(void), dev_error_t *err);

#endif
