/* The elementwise kernels that compute. Each is compiled once for each kernel set, and takes a span
 * of the output, with a dev_elementwise_job_t as its context. */
#ifndef DEV_KERNELS_CPU_ELEMENTWISE_KERNEL_SET_H
#define DEV_KERNELS_CPU_ELEMENTWISE_KERNEL_SET_H

#include <stdatomic.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/elementwise/grid.h"
#include "kernels/cpu/isa.h"
#include "proto/ops/op.h"

/* The most elements of a span: whole MX blocks, and few enough that its f32 copies stay in L1. */
#define DEV_STRIP 1024

typedef struct {
    const dev_op_t *op;
    const dev_operand_t *indices; /* for dequantising: the rows to read; NULL: each in its place */
    _Atomic uint32_t amax; /* for a per-tensor scale: the f32 bits of the largest magnitude */
} dev_elementwise_job_t;

#define DEV_ELEMENTWISE_KERNELS(X)                                                                 \
    X(dequantize_mx)                                                                               \
    X(dequantize_int8)                                                                             \
    X(quantize_mx)                                                                                 \
    X(quantize_int8_row)    /* its span is a whole row, however long */                            \
    X(find_amax)            /* raises the job's */                                                 \
    X(quantize_int8_tensor) /* by the job's amax; writes no scale */                               \
    X(activate)                                                                                    \
    X(sum_rows)

typedef struct {
    const char *name;
    dev_cells_fn *run;
} dev_cells_kernel_t;

typedef struct {
#define DEV_FIELD(name) dev_cells_kernel_t name;
    DEV_ELEMENTWISE_KERNELS(DEV_FIELD)
#undef DEV_FIELD
} dev_elementwise_set_t;

DEV_VECTOR_DECLARE(const dev_elementwise_set_t, dev_elementwise);

/* Runs a gather_rows from a quantised table into floats. Returns the kernel's name. */
const char *dev_dequantize_rows(dev_cpu_t *cpu, const dev_op_t *op);

#ifdef DEV_ISA_SUFFIX
#define DEV_DECLARE(name) dev_cells_fn DEV_ISA_SYMBOL(dev_cells_##name);
DEV_ELEMENTWISE_KERNELS(DEV_DECLARE)
#undef DEV_DECLARE
#endif

#endif
