/* One graph: ops that were checked as they were recorded, and the storages that they use. It holds
 * no address, since a module's new state changes those. */
#ifndef DEV_SERVER_WORKER_GRAPH_GRAPH_H
#define DEV_SERVER_WORKER_GRAPH_GRAPH_H

#include "proto/wire/outline.h"
#include "server/worker/exec/jobs.h"

/* What the outline lacks of an op. */
typedef struct {
    dev_param_t params[DEV_MAX_OP_PARAMS];
    dev_op_args_t args;
    double work;
    kernel_plan_t kernel;
    storage_t *storages[DEV_MAX_OPERANDS]; /* references */
} graph_op_t;

typedef struct {
    account_t *account; /* borrowed. It is charged `host_bytes` */
    size_t host_bytes;
    dev_outline_t outline;
    graph_op_t *ops; /* beside the outline's */
    size_t capacity;
    storage_t **parameters;              /* references */
    struct lifetime *lifetimes, *shared; /* as temporaries.c keeps them */
} graph_t;

/* What stands for each parameter in a run. Both are NULL for an argument that cannot be used. */
typedef struct {
    const dev_view_t *views[DEV_MAX_GRAPH_PARAMETERS];
    storage_t *storages[DEV_MAX_GRAPH_PARAMETERS];
} arguments_t;

dev_status_t graph_create(account_t *account, graph_t **out_graph, dev_error_t *err);

/* What is charged stays so until the graph is destroyed. */
dev_status_t graph_charge(graph_t *graph, size_t bytes, dev_error_t *err);

/* Sets *graph to NULL, and accepts a NULL *graph. */
void graph_destroy(graph_t **graph);

/* Adds the op that job_fill() made of those tensors, and kernels_plan() chose a kernel for. */
dev_status_t graph_add(graph_t *graph, const job_t *job, kernel_plan_t kernel,
                       tensor_t *const *tensors, dev_error_t *err);

/* As dev_outline_close(). */
dev_status_t graph_close(graph_t *graph, const arguments_t *parameters, size_t count,
                         dev_error_t *err);

/* Makes the parameters their own arguments. */
void graph_default_arguments(const graph_t *graph, arguments_t *out_arguments);

/* Fills a job with the op at `index`, given arguments that passed dev_outline_check(). */
void graph_fill_job(const graph_t *graph, size_t index, const arguments_t *arguments, job_t *job);

/* Marks the outputs of the ops from `index` on, given any arguments. */
void graph_mark_outputs(const graph_t *graph, size_t index, const arguments_t *arguments,
                        fault_t *fault);

#endif
