/* The elementwise kernels that compute. Each is compiled once for each kernel set, and takes a span
 * of the output, with a dev_elementwise_job_t as its context. */
#ifndef DEV_KERNELS_CPU_ELEMENTWISE_KERNEL_SET_H
#define DEV_KERNELS_CPU_ELEMENTWISE_KERNEL_SET_H

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/elementwise/grid.h"
#include "kernels/cpu/isa.h"
#include "proto/ops/op.h"

/* The most elements of a span: whole groups, and few enough that its f32 copies stay in L1. */
#define DEV_STRIP 1024

/* Tens of microseconds of work, which is about what waking a thread takes. */
#define DEV_TASK_ELEMENTS 65536

/* The output in strips. With `as_one_row` they run across the ends of rows, so short rows are fast.
 */
static inline dev_grid_t dev_strips_of(const dev_op_t *op, bool as_one_row)
{
    int64_t rows = dev_layout_rows(&op->out.layout), columns = dev_layout_columns(&op->out.layout);
    return (dev_grid_t){as_one_row ? 1 : rows, as_one_row ? rows * columns : columns, DEV_STRIP,
                        DEV_TASK_ELEMENTS};
}

typedef struct {
    const char *name;
    dev_cells_fn *run;
} dev_cells_kernel_t;

/* Returns the kernel's name. */
static inline const char *dev_cells_launch(dev_pool_t *pool, dev_grid_t grid,
                                           dev_cells_kernel_t kernel, void *job)
{
    dev_grid_run(pool, grid, kernel.run, job);
    return kernel.name;
}

/* For a list of kernels: a set's struct, its initialiser, and the functions. */
#define DEV_CELLS_FIELD(name)   dev_cells_kernel_t name;
#define DEV_CELLS_ENTRY(name)   .name = {DEV_ISA_NAME(name), DEV_ISA_SYMBOL(dev_cells_##name)},
#define DEV_CELLS_DECLARE(name) dev_cells_fn DEV_ISA_SYMBOL(dev_cells_##name);

typedef struct {
    const dev_op_t *op;
} dev_elementwise_job_t;

#define DEV_ELEMENTWISE_KERNELS(X) X(activate) X(sum_rows)

typedef struct {
    DEV_ELEMENTWISE_KERNELS(DEV_CELLS_FIELD)
} dev_elementwise_set_t;

DEV_VECTOR_DECLARE(const dev_elementwise_set_t, dev_elementwise);

#ifdef DEV_ISA_SUFFIX
DEV_ELEMENTWISE_KERNELS(DEV_CELLS_DECLARE)
#endif

#endif
