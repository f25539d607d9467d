#include "server/backends/gpu/dispatch.h"

#include "server/log.h"

/* Up to this many rows, a product is bound by reading its weights, at which BLAS is poor. */
#define DECODE_ROWS 16

/* ---- The choice ---- */

dev_gpu_variant_t gpu_blas_variant(dev_dtype_t dtype)
{
    const dev_gpu_range_t either = {0, 1}, an_int = {1, INT32_MAX};
    uint32_t type = 1U << dtype;
    return (dev_gpu_variant_t){.serves = {DEV_OP_BIT(DEV_OP_MATMUL), type, type,
                                          type | 1U << DEV_F32, either, either, an_int, an_int,
                                          an_int}};
}

static bool is_blas(const gpu_kernel_t *kernel)
{
    return !kernel->variant->code;
}

/* BLAS adds to what the output holds, so a bias must pass through that without being rounded. */
static bool blas_takes(const dev_op_t *op)
{
    dev_dtype_t bias = op->in[DEV_IN_BIAS].layout.dtype, out = op->out.layout.dtype;
    return (!bias || bias == out || out == DEV_F32) && op->args.matmul.batch <= INT32_MAX;
}

static bool can_run(const gpu_kernel_t *kernel, const dev_op_t *op)
{
    return kernel->on && dev_gpu_filter_matches(&kernel->variant->serves, op) &&
           (!is_blas(kernel) || blas_takes(op));
}

/* The catalog's first choice, or NULL. */
static const gpu_kernel_t *best_variant(const gpu_kernel_set_t *set, const dev_op_t *op)
{
    dev_gpu_candidates_t candidates;
    dev_gpu_variants_candidates(&set->catalog, NULL, op, &candidates);
    for (size_t i = 0; i < candidates.count; i++)
        if (set->kernels[GPU_BLAS_KERNELS + candidates.indices[i]].on)
            return &set->kernels[GPU_BLAS_KERNELS + candidates.indices[i]];
    return NULL;
}

/* A kernel that a client sent, else the tuned one, else BLAS, else the bundles' choice. */
static const gpu_kernel_t *choose(const gpu_kernel_set_t *set, const backend_job_t *job)
{
    const dev_op_t *op = &job->op;
    size_t number = job->kernel_wanted;
    bool usable = number && number <= GPU_BLAS_KERNELS + set->catalog.count &&
                  can_run(&set->kernels[number - 1], op);
    const gpu_kernel_t *wanted = usable ? &set->kernels[number - 1] : NULL;
    if (job->insist)
        return wanted;
    const gpu_kernel_t *variant = best_variant(set, op);
    if (variant && variant->sent)
        return variant;
    for (size_t i = 0; i < GPU_BLAS_KERNELS && !wanted; i++)
        if (can_run(&set->kernels[i], op) && op->args.matmul.m > DECODE_ROWS)
            wanted = &set->kernels[i];
    return wanted ? wanted : variant;
}

static dev_status_t refuse(const char *who, const dev_op_t *op, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s %s into %s; see 'devctl kernels -d DEVICE'", who,
                    dev_op_def(op->code)->name, dev_layout_text(&op->out.layout).text);
}

dev_status_t gpu_find_kernel(const gpu_kernel_set_t *set, const dev_op_t *op, dev_error_t *err)
{
    for (size_t i = 0; i < GPU_BLAS_KERNELS + set->catalog.count; i++)
        if (can_run(&set->kernels[i], op))
            return DEV_OK;
    return refuse("no kernel that is on runs this", op, err);
}

/* ---- The launch ---- */

static dev_status_t launch_variant(const gpu_dispatcher_t *dispatcher, const gpu_kernel_t *kernel,
                                   const dev_op_t *op, gpu_status_slot_t *ticket, dev_error_t *err)
{
    const gpu_runtime_t *runtime = dispatcher->runtime;
    dev_gpu_plan_t plan;
    DEV_TRY(dev_gpu_plan(op, kernel->variant,
                         (dev_gpu_workspace_t){dispatcher->scratch, ticket->status}, &plan, err));
    ticket->writes_status = plan.writes_status;
    for (dev_gpu_launch_t *launch = plan.launches; launch < plan.launches + plan.count; launch++) {
        bool maxima = launch->symbol == kernel->variant->maxima_symbol.text;
        void *params[] = {&launch->args};
        int code = runtime->call.launch(maxima ? kernel->maxima_function : kernel->function,
                                        launch->grid_x, launch->grid_y, 1, launch->threads, 1, 1, 0,
                                        runtime->compute, params, NULL);
        DEV_TRY(gpu_attempt(runtime, code, "launch a kernel", err));
    }
    return DEV_OK;
}

/* A row-major C = A × B is, to BLAS, the column-major Cᵀ = Bᵀ × Aᵀ, so the factors change places.
 */
static gpu_gemm_t gemm_of(const dev_op_t *op)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    int m = (int)args->m, n = (int)args->n, k = (int)args->k;
    return (gpu_gemm_t){
        .m = n,
        .n = m,
        .k = k,
        .batch = (int)args->batch,
        .in_dtype = op->in[DEV_IN_A].layout.dtype,
        .out_dtype = op->out.layout.dtype,
        .a = {op->in[DEV_IN_B].data, args->transpose_b ? k : n,
              args->batched_b ? args->n * args->k : 0, args->transpose_b},
        .b = {op->in[DEV_IN_A].data, args->transpose_a ? m : k,
              args->batched_a ? args->m * args->k : 0, args->transpose_a},
        .c = op->out.data,
        .beta = op->in[DEV_IN_BIAS].layout.dtype ? 1 : 0,
    };
}

/* The same product with nothing to sum is its bias. */
static dev_status_t write_bias(const gpu_dispatcher_t *dispatcher, dev_op_t op,
                               gpu_status_slot_t *ticket, dev_error_t *err)
{
    op.args.matmul.k = 0;
    const gpu_kernel_t *kernel = best_variant(&dispatcher->set, &op);
    return kernel ? launch_variant(dispatcher, kernel, &op, ticket, err)
                  : refuse("no kernel that is on adds the bias of this", &op, err);
}

static dev_status_t launch_blas(const gpu_dispatcher_t *dispatcher, const dev_op_t *op,
                                gpu_status_slot_t *ticket, dev_error_t *err)
{
    const gpu_runtime_t *runtime = dispatcher->runtime;
    if (op->in[DEV_IN_BIAS].layout.dtype)
        DEV_TRY(write_bias(dispatcher, *op, ticket, err));
    gpu_gemm_t gemm = gemm_of(op);
    int code = runtime->vendor->blas->gemm(dispatcher->blas, &gemm);
    if (code == 0)
        return DEV_OK;
    DEV_TRY(gpu_require(runtime, runtime->call.stream_wait(runtime->compute), "run a kernel", err));
    return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s refuses a product into %s, with status %d",
                    runtime->vendor->blas->name, dev_layout_text(&op->out.layout).text, code);
}

dev_status_t gpu_launch(gpu_dispatcher_t *dispatcher, const gpu_kernel_t *kernel,
                        const dev_op_t *op, gpu_status_slot_t *ticket, dev_error_t *err)
{
    ticket->writes_status = false;
    return is_blas(kernel) ? launch_blas(dispatcher, op, ticket, err)
                           : launch_variant(dispatcher, kernel, op, ticket, err);
}

dev_status_t gpu_dispatch(gpu_dispatcher_t *dispatcher, backend_job_t *job,
                          gpu_status_slot_t *ticket, dev_error_t *err)
{
    const gpu_kernel_set_t *set = &dispatcher->set;
    const gpu_kernel_t *kernel = choose(set, job), *fallback;
    if (!kernel)
        return refuse(job->insist ? "the kernel in use cannot run this"
                                  : "no kernel that is on runs this",
                      &job->op, err);
    dev_status_t status = gpu_launch(dispatcher, kernel, &job->op, ticket, err);
    if (status == DEV_ERR_UNSUPPORTED && is_blas(kernel) && !job->insist &&
        (fallback = best_variant(set, &job->op))) {
        if (!dispatcher->blas_has_refused)
            log_line(LOG_WARNING, "%s; devd's own kernels take what it refuses", err->message);
        dispatcher->blas_has_refused = true;
        kernel = fallback;
        status = gpu_launch(dispatcher, kernel, &job->op, ticket, err);
    }
    job->kernel = set->listed[kernel - set->kernels].name;
    return status;
}

dev_status_t gpu_status_slot_check(const gpu_status_slot_t *ticket, const dev_op_t *op,
                                   dev_error_t *err)
{
    return ticket->writes_status ? dev_gpu_status_check(op, ticket->status, err) : DEV_OK;
}
