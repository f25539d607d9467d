/* The kernels that quantise and dequantise. Each is compiled once for each kernel set, and takes a
 * span of the output, with a dev_quantize_job_t as its context. */
#ifndef DEV_KERNELS_CPU_QUANTIZE_KERNEL_SET_H
#define DEV_KERNELS_CPU_QUANTIZE_KERNEL_SET_H

#include <stdatomic.h>

#include "kernels/cpu/elementwise/kernel_set.h"
#include "kernels/scales.h"

typedef struct {
    const dev_op_t *op;
    const dev_operand_t *indices; /* for dequantising: the rows to read; NULL: each in its place */

    /* Of the quantised operand, as the spans' grid divides it into rows. */
    dev_quantization_t type;
    int64_t row_bytes, row_scale_bytes, row_zeros_offset;

    _Atomic uint32_t above, below;       /* the whole tensor's range */
    float given_scale, given_zero_point; /* the values of those operands */
} dev_quantize_job_t;

#define DEV_QUANTIZE_KERNELS(X)                                                                    \
    X(dequantize_mx)                                                                               \
    X(dequantize_scaled) /* any type with float scales */                                          \
    X(quantize_mx)                                                                                 \
    X(quantize_groups)                                                                             \
    X(quantize_row)       /* its span is a whole row, however long */                              \
    X(find_range)         /* widens the job's */                                                   \
    X(quantize_tensor)    /* by the job's range; writes no scale */                                \
    X(store_tensor_scale) /* its cells are the rows */

typedef struct {
    DEV_QUANTIZE_KERNELS(DEV_CELLS_FIELD)
} dev_quantize_set_t;

DEV_VECTOR_DECLARE(const dev_quantize_set_t, dev_quantize_set);

/* For spans of rows of that many columns: the operand's own, or all its elements. */
dev_quantize_job_t dev_quantize_job(const dev_op_t *op, int64_t columns);

/* Runs a gather_rows from a quantised table into floats. Returns the kernel's name. */
const char *dev_dequantize_rows(dev_cpu_t *cpu, const dev_op_t *op);

#ifdef DEV_ISA_SUFFIX
DEV_QUANTIZE_KERNELS(DEV_CELLS_DECLARE)
#endif

#endif
