/* The kernels of top_k, route and sample. Each is compiled once for each width of vector, and takes
 * a run of rows. */
#ifndef DEV_KERNELS_CPU_SAMPLING_SAMPLING_H
#define DEV_KERNELS_CPU_SAMPLING_SAMPLING_H

#include "kernels/cpu/row.h"
#include "proto/ops/defs/sampling.h"

typedef struct {
    const char *name;
    int64_t scratch_words; /* the int32s that it needs for each element of a row */
    void (*run)(const dev_op_t *op, int64_t first, int64_t end, int32_t *scratch);
} dev_choice_kernel_t;

DEV_VECTOR_DECLARE(const dev_choice_kernel_t, dev_top_k_kernel);
DEV_VECTOR_DECLARE(const dev_choice_kernel_t, dev_route_kernel);
DEV_VECTOR_DECLARE(const dev_choice_kernel_t, dev_sample_kernel);

/* A row's length in scratch, which keeps each array there aligned. */
static inline int64_t dev_padded_row(int64_t columns)
{
    return dev_round_up(columns, 16);
}

/* How many elements from an operand's first a row starts. */
static inline int64_t dev_row_start(const dev_operand_t *operand, int64_t row, int64_t columns)
{
    return operand->strided ? dev_strides_offset(&operand->layout, operand->strides, row * columns)
                            : row * columns;
}

static inline void dev_store_index(const dev_operand_t *out, int64_t at, int32_t index)
{
    if (out->layout.dtype == DEV_INT32)
        ((int32_t *)out->data)[at] = index;
    else
        ((int64_t *)out->data)[at] = index;
}

#endif
