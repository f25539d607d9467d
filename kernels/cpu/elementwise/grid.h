/* How elementwise work is shared out: a grid is cut into spans, and a task is a run of spans. */
#ifndef DEV_KERNELS_CPU_ELEMENTWISE_GRID_H
#define DEV_KERNELS_CPU_ELEMENTWISE_GRID_H

#include "kernels/cpu/pool.h"

/* A part of one row. `first` is a multiple of the grid's width. */
typedef struct {
    int64_t row, first, count;
    int64_t columns; /* of the whole row */
} dev_cells_t;

/* The row-major index of its first cell. */
static inline int64_t dev_cells_at(const dev_cells_t *span)
{
    return span->row * span->columns + span->first;
}

typedef void dev_cells_fn(void *context, const dev_cells_t *span);

/* An op that does not care where its rows end is one long row. */
typedef struct {
    int64_t rows, columns;
    int64_t width;      /* the most cells of a span */
    int64_t task_cells; /* about how many are worth a task */
} dev_grid_t;

/* Runs every span. A grid without columns has none. */
void dev_grid_run(dev_pool_t *pool, dev_grid_t grid, dev_cells_fn *run, void *context);

#endif
