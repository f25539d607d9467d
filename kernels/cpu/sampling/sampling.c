/* The rows of top_k, route and sample. One thread does all of a row of the input. */
#include "kernels/cpu/sampling/sampling.h"

#include <stdlib.h>

#define TASK_ELEMENTS 16384     /* tens of microseconds of work */
#define ROW_ELEMENTS  64        /* what a row costs besides its own */
#define KEPT_SCRATCH  (1 << 26) /* bytes; more than this is given back after the op */

/* Scratch grows with a row, so it is for each task, and there are no more tasks than threads. They
 * take runs of rows until none is left. */
typedef struct {
    const dev_op_t *op;
    const dev_choice_kernel_t *kernel;
    int64_t rows, rows_in_run, task_words;
    int32_t *scratch;
    _Atomic int64_t next_row;
} job_t;

static void run_task(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    job_t *job = context;
    for (int64_t first; (first = atomic_fetch_add(&job->next_row, job->rows_in_run)) < job->rows &&
                        dev_checkpoint();)
        job->kernel->run(job->op, first, DEV_MIN(first + job->rows_in_run, job->rows),
                         job->scratch + task * job->task_words);
}

static const char *launch(dev_cpu_t *cpu, const dev_op_t *op, const dev_choice_kernel_t *kernel)
{
    if (dev_layout_elements(&op->out.layout) == 0)
        return kernel->name;
    const int64_t columns = dev_layout_columns(&op->in[0].layout);
    job_t job = {op,
                 kernel,
                 dev_layout_rows(&op->in[0].layout),
                 dev_divide_up(TASK_ELEMENTS, columns + ROW_ELEMENTS),
                 kernel->scratch_words * dev_padded_row(columns),
                 NULL,
                 0};
    const int64_t tasks = DEV_MIN(dev_divide_up(job.rows, job.rows_in_run), dev_cpu_threads(cpu));
    const size_t bytes = tasks * job.task_words * sizeof *job.scratch;
    job.scratch = bytes > KEPT_SCRATCH ? malloc(bytes) : dev_cpu_scratch(cpu, bytes);
    if (!job.scratch)
        return NULL;
    dev_pool_run(cpu->pool, tasks, run_task, &job);
    if (bytes > KEPT_SCRATCH)
        free(job.scratch);
    return kernel->name;
}

/* A counting sort of a route's choices. `next` has an entry for each expert. */
static void sort_by_expert(const dev_op_t *op, int32_t *next)
{
    const int32_t *choices = op->operands[DEV_ROUTE_EXPERTS].data;
    int32_t *counts = op->operands[DEV_ROUTE_COUNTS].data;
    int32_t *rows = op->operands[DEV_ROUTE_ROWS].data;
    int32_t *places = op->operands[DEV_ROUTE_PLACES].data;
    const int64_t tokens = op->out.layout.shape[0], k = op->out.layout.shape[1];
    const int64_t experts = op->operands[DEV_ROUTE_LOGITS].layout.shape[1];
    memset(next, 0, experts * sizeof *next);
    for (int64_t token = 0; token < tokens && dev_checkpoint(); token++)
        for (int64_t at = token * k; at < (token + 1) * k; at++)
            next[choices[at]]++;
    if (counts)
        memcpy(counts, next, experts * sizeof *next);
    for (int32_t e = 0, place = 0; e < experts; e++) {
        const int32_t count = next[e];
        next[e] = place;
        place += count;
    }
    for (int32_t token = 0; token < tokens && dev_checkpoint(); token++)
        for (int64_t at = token * k; at < (token + 1) * k; at++) {
            const int32_t place = next[choices[at]]++;
            if (rows)
                rows[place] = token;
            if (places)
                places[at] = place;
        }
}

static const char *top_k(dev_cpu_t *cpu, const dev_op_t *op)
{
    return launch(cpu, op, DEV_VECTOR_CHOOSE(cpu->isa, dev_top_k_kernel));
}

static const char *route(dev_cpu_t *cpu, const dev_op_t *op)
{
    const size_t bytes = op->operands[DEV_ROUTE_LOGITS].layout.shape[1] * sizeof(int32_t);
    if (!dev_cpu_scratch(cpu, bytes))
        return NULL;
    const char *name = launch(cpu, op, DEV_VECTOR_CHOOSE(cpu->isa, dev_route_kernel));
    if (name)
        sort_by_expert(op, cpu->scratch); /* which may have moved, but has not shrunk */
    return name;
}

static const char *sample(dev_cpu_t *cpu, const dev_op_t *op)
{
    return launch(cpu, op, DEV_VECTOR_CHOOSE(cpu->isa, dev_sample_kernel));
}

const dev_cpu_row_t dev_cpu_top_k = {.run = top_k};
const dev_cpu_row_t dev_cpu_route = {.run = route};
const dev_cpu_row_t dev_cpu_sample = {.run = sample};
