#include "kernels/cpu/elementwise/grid.h"

#include "proto/ops/layout.h"

typedef struct {
    dev_grid_t grid;
    int64_t spans_in_row, spans_in_task;
    dev_cells_fn *run;
    void *context;
} job_t;

static void run_task(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const job_t *job = context;
    const dev_grid_t *grid = &job->grid;
    int64_t start = task * job->spans_in_task;
    dev_cells_t span = {
        .row = start / job->spans_in_row,
        .first = start % job->spans_in_row * grid->width,
        .columns = grid->columns,
    };
    for (int64_t i = 0; i < job->spans_in_task && span.row < grid->rows; i++) {
        span.count = DEV_MIN(grid->width, grid->columns - span.first);
        job->run(job->context, &span);
        span.first += span.count;
        if (span.first == grid->columns) {
            span.first = 0;
            span.row++;
        }
    }
}

void dev_grid_run(dev_pool_t *pool, dev_grid_t grid, dev_cells_fn *run, void *context)
{
    if (grid.columns == 0)
        return;
    job_t job = {grid, dev_divide_up(grid.columns, grid.width), 0, run, context};
    job.spans_in_task = dev_divide_up(grid.task_cells, grid.columns / job.spans_in_row);
    dev_pool_run(pool, dev_divide_up(grid.rows * job.spans_in_row, job.spans_in_task), run_task,
                 &job);
}
