/* Checked ops on seeded host operands, for the tests of the reference and the elementwise kernels.
 */
#ifndef DEV_TESTS_KERNELS_OP_BUILDER_H
#define DEV_TESTS_KERNELS_OP_BUILDER_H

#include <math.h>

#include "kernels/reference/host.h"
#include "kernels/reference/reference.h"
#include "kernels/reference/verify.h"
#include "tests/test.h"

/* LAYOUT(DEV_F32, 2, 3) is f32[2, 3]. */
#define LAYOUT(dtype, ...)                                                                         \
    ((dev_layout_t){dtype, DEV_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

#define VALUES(...) ((const double[]){__VA_ARGS__})

#define assert_succeeds(call, err)                                                                 \
    do {                                                                                           \
        if ((call) != DEV_OK)                                                                      \
            fail_msg("%s", (err).message);                                                         \
    } while (0)

static inline dev_operand_t random_operand(dev_layout_t layout, dev_random_t *random)
{
    dev_operand_t operand;
    dev_error_t err;
    assert_succeeds(dev_operand_alloc(&layout, &operand, &err), err);
    dev_operand_randomize(&operand, random);
    return operand;
}

/* `values` has an entry for each element. */
static inline dev_operand_t operand_of(dev_layout_t layout, const double *values)
{
    dev_operand_t operand = random_operand(layout, &(dev_random_t){0});
    int64_t columns = dev_layout_columns(&layout);
    for (int64_t at = 0; at < dev_layout_elements(&layout); at++)
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it cannot count the elements */
        dev_operand_set(&operand, at / columns, at % columns, values[at]);
    return operand;
}

static inline dev_op_t checked(dev_op_t op)
{
    dev_error_t err;
    assert_succeeds(dev_op_check(&op, &err), err);
    return op;
}

static inline void run_reference(const dev_op_t *op)
{
    dev_error_t err;
    assert_succeeds(dev_reference_run(op, &err), err);
}

static inline dev_verdict_t verdict_on(const dev_op_t *op)
{
    dev_verdict_t verdict;
    dev_error_t err;
    assert_succeeds(dev_verify(op, &verdict, &err), err);
    return verdict;
}

static inline void free_op(dev_op_t *op)
{
    dev_operand_free(&op->out);
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        dev_operand_free(&op->in[i]);
}

#endif
