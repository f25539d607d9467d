/* The pointwise kernels. For the files compiled for each kernel set. */
#ifndef DEV_KERNELS_CPU_POINTWISE_KERNELS_H
#define DEV_KERNELS_CPU_POINTWISE_KERNELS_H

#include "kernels/cpu/elementwise/strip.h"
#include "kernels/cpu/pointwise/pointwise.h"

/* Contiguous elements of each operand, in its own type: few enough for any strips that the kernel
 * needs. `out` may be an input itself. The input of arange is the columns' numbers, as int64. */
typedef struct {
    const dev_op_t *op;
    int64_t count;
    void *out;
    const void *in[DEV_WALK_OPERANDS - 1];
    bool is_uniform[DEV_WALK_OPERANDS - 1]; /* the whole input is one element */
} dev_run_t;

#define DEV_POINTWISE_KERNELS(X)                                                                   \
    X(cast)                                                                                        \
    X(select)                                                                                      \
    X(float_unary)                                                                                 \
    X(float_binary) X(float_arange) X(integer_unary) X(integer_binary) X(integer_arange)

typedef void dev_run_fn(const dev_run_t *run);

#define DEV_DECLARE(name) dev_run_fn DEV_ISA_SYMBOL(dev_run_##name);
DEV_POINTWISE_KERNELS(DEV_DECLARE)
#undef DEV_DECLARE

/* A loop in which no pass reads what another writes. Compilers would otherwise take a result that
 * overwrites an input for a reason to run it a scalar at a time. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" /* some loops have no vector form */
#define DEV_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define DEV_INDEPENDENT _Pragma("GCC ivdep")
#endif
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name */
#define DEV_FOR_EACH_LANE(i, count) DEV_INDEPENDENT for (int64_t i = 0; i < (count); i++)

/* The run of an input that is a float, as f32. */
static inline const float *dev_run_floats(const dev_run_t *run, int input, dev_strip_t *buffer)
{
    return dev_widen(run->op->in[input].layout.dtype, run->in[input], run->count, buffer->at);
}

/* Where to put f32 results, and then how they reach an `out` of any float type. */
static inline float *dev_run_results(const dev_run_t *run, dev_strip_t *buffer)
{
    return run->op->out.layout.dtype == DEV_F32 ? run->out : buffer->at;
}

static inline void dev_run_finish(const dev_run_t *run, const float *results)
{
    if (results != run->out)
        dev_narrow(run->op->out.layout.dtype, results, run->count, run->out);
}

#endif
