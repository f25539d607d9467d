/* The choice among a GPU's kernels, their launch and their check. */
#include "server/backends/common/known_answer.h"
#include "server/backends/gpu/device.h"
#include "server/log.h"

/* Up to this many rows, a product is bound by reading its weights, at which BLAS is poor. */
#define DECODE_ROWS 16

#define MAX_CHECKED_PRODUCTS 0x1p28

/* ---- The choice ---- */

static bool is_blas(const gpu_kernel_t *kernel)
{
    return !kernel->variant->code;
}

/* The bundles' first choice, or NULL. */
static const gpu_kernel_t *best_variant(const gpu_kernel_set_t *set, const dev_op_t *op)
{
    int index = dev_gpu_choice_best(&set->choice, op);
    return index < 0 ? NULL : &set->kernels[GPU_BLAS_KERNELS + index];
}

/* The same product with nothing to sum is its bias. */
static dev_op_t bias_alone(dev_op_t op)
{
    op.args.matmul.k = 0;
    return op;
}

/* BLAS adds to what the output holds, so a bias must pass through that without being rounded. */
static bool blas_takes(const gpu_kernel_set_t *set, const dev_op_t *op)
{
    dev_dtype_t bias = op->in[DEV_IN_BIAS].layout.dtype, out = op->out.layout.dtype;
    if (op->args.matmul.batch > INT32_MAX || !dev_op_is_dense(op))
        return false;
    if (!bias)
        return true;
    dev_op_t first = bias_alone(*op);
    return (bias == out || out == DEV_F32) && best_variant(set, &first);
}

static bool serves(const gpu_kernel_set_t *set, const gpu_kernel_t *kernel, const dev_op_t *op)
{
    return dev_gpu_filter_matches(&kernel->variant->serves, op) &&
           (!is_blas(kernel) || blas_takes(set, op));
}

static bool can_run(const gpu_kernel_set_t *set, size_t index, const dev_op_t *op)
{
    return index < GPU_BLAS_KERNELS + set->choice.count && set->kernels[index].on &&
           serves(set, &set->kernels[index], op);
}

/* A kernel that a client sent, else the tuned one, else BLAS, else the bundles' choice. */
static const gpu_kernel_t *choose(const gpu_kernel_set_t *set, const backend_job_t *job)
{
    const dev_op_t *op = &job->op;
    size_t index = job->kernel_wanted - 1;
    const gpu_kernel_t *wanted = can_run(set, index, op) ? &set->kernels[index] : NULL;
    if (job->insist)
        return wanted;
    const gpu_kernel_t *variant = best_variant(set, op);
    if (variant && variant->sent)
        return variant;
    for (size_t i = 0; i < GPU_BLAS_KERNELS && !wanted; i++)
        if (can_run(set, i, op) && (op->args.matmul.m > DECODE_ROWS || !variant))
            wanted = &set->kernels[i];
    return wanted ? wanted : variant;
}

size_t gpu_choose(const backend_device_t *base, const backend_job_t *job)
{
    const gpu_kernel_set_t *set = &((const gpu_device_t *)base)->set;
    const gpu_kernel_t *kernel = choose(set, job);
    return kernel ? (size_t)(kernel - set->kernels) + 1 : job->kernel_wanted;
}

static dev_status_t refuse(const char *who, const dev_op_t *op, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s %s into %s; see 'devctl kernels -d DEVICE'", who,
                    dev_op_def(op->code)->name, dev_layout_text(&op->out.layout).text);
}

dev_status_t gpu_fits(const backend_device_t *base, const dev_op_t *op, dev_error_t *err)
{
    const gpu_kernel_set_t *set = &((const gpu_device_t *)base)->set;
    DEV_TRY(backend_refuse_types(op, err));
    DEV_TRY(backend_refuse_scales(op, true, err));
    if (!dev_gpu_op_fits(op))
        DEV_TRY(backend_require_dense(op, err));
    else
        for (size_t i = GPU_BLAS_KERNELS + set->choice.count; i-- > 0;)
            if (can_run(set, i, op))
                return DEV_OK;
    return refuse("no kernel that is on runs this", op, err);
}

/* ---- The launch ---- */

typedef struct {
    dev_gpu_stream_t base;
    gpu_device_t *device;
    const gpu_kernel_t *kernel;
} stream_t;

static dev_status_t launch_on(dev_gpu_stream_t *base, const dev_gpu_launch_t *launch,
                              dev_error_t *err)
{
    const stream_t *stream = (stream_t *)base;
    const gpu_runtime_t *runtime = &stream->device->runtime;
    void *params[] = {(void *)(uintptr_t)launch->args};
    int code = runtime->call.launch(stream->kernel->functions[launch->symbol], launch->grid_x,
                                    launch->grid_y, 1, base->variant->threads, 1, 1,
                                    launch->shared_bytes, runtime->compute, params, NULL);
    return gpu_attempt(runtime, code, "launch a kernel", err);
}

static dev_status_t wait_for_kernels(const gpu_runtime_t *runtime, dev_error_t *err)
{
    return gpu_require(runtime, runtime->call.stream_wait(runtime->compute), "run a kernel", err);
}

static dev_status_t scratch_of(dev_gpu_stream_t *base, size_t size, void **out_address,
                               dev_error_t *err)
{
    gpu_device_t *device = ((stream_t *)base)->device;
    const gpu_runtime_t *runtime = &device->runtime;
    if (size > device->scratch_size) {
        void *larger;
        DEV_TRY(wait_for_kernels(runtime, err));
        gpu_memory_trim(&device->ring.base);
        DEV_TRY(gpu_attempt(runtime, runtime->call.alloc(&larger, size), "allocate scratch", err));
        if (device->scratch)
            runtime->call.free(device->scratch);
        device->scratch = larger;
        device->scratch_size = size;
    }
    *out_address = device->scratch;
    return DEV_OK;
}

static stream_t stream_of(gpu_device_t *device, const gpu_kernel_t *kernel,
                          dev_gpu_status_t *record)
{
    return (stream_t){{kernel->variant, record, launch_on, scratch_of}, device, kernel};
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

static dev_status_t launch(stream_t stream, const dev_op_t *op, dev_error_t *err)
{
    gpu_device_t *device = stream.device;
    const gpu_blas_t *blas = device->runtime.vendor->blas;
    if (!is_blas(stream.kernel))
        return dev_gpu_op_run(&stream.base, op, err);
    if (op->in[DEV_IN_BIAS].layout.dtype) {
        dev_op_t first = bias_alone(*op);
        stream = stream_of(device, best_variant(&device->set, &first), NULL);
        DEV_TRY(dev_gpu_op_run(&stream.base, &first, err));
    }
    gpu_gemm_t gemm = gemm_of(op);
    int code = blas->gemm(device->blas, &gemm);
    if (code == 0)
        return DEV_OK;
    DEV_TRY(wait_for_kernels(&device->runtime, err));
    return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s refuses a product into %s, with status %d",
                    blas->name, dev_layout_text(&op->out.layout).text, code);
}

/* Only a product that BLAS refuses is run again, and that is no update. */
dev_status_t gpu_dispatch(backend_device_t *base, backend_job_t *job, size_t slot,
                          gpu_event_t start, dev_error_t *err)
{
    gpu_device_t *device = (gpu_device_t *)base;
    dev_gpu_status_t *record = &device->records[slot];
    DEV_TRY(gpu_memory_prepare(base, &job->op, err));
    DEV_TRY(gpu_record(&device->runtime, start, err));
    const gpu_kernel_set_t *set = &device->set;
    size_t index = job->kernel_wanted - 1;
    const gpu_kernel_t *kernel =
        can_run(set, index, &job->op) ? &set->kernels[index] : choose(set, job);
    const gpu_kernel_t *fallback;
    if (!kernel)
        return refuse(job->insist ? "the kernel in use cannot run this"
                                  : "no kernel that is on runs this",
                      &job->op, err);
    dev_status_t status = launch(stream_of(device, kernel, record), &job->op, err);
    if (status == DEV_ERR_UNSUPPORTED && is_blas(kernel) && !job->insist &&
        (fallback = best_variant(set, &job->op))) {
        if (!device->blas_has_refused)
            log_line(LOG_WARNING, "%s; devd's own kernels take what it refuses", err->message);
        device->blas_has_refused = true;
        kernel = fallback;
        status = launch(stream_of(device, kernel, record), &job->op, err);
    }
    job->kernel = set->listed[kernel - set->kernels].name;
    return status;
}

/* ---- The known-answer check ---- */

static bool serves_example(void *context, const dev_op_t *op)
{
    const stream_t *stream = context;
    dev_error_t ignored;
    return backend_refuse_types(op, &ignored) == DEV_OK && dev_gpu_op_fits(op) &&
           serves(&stream->device->set, stream->kernel, op);
}

static dev_status_t run_example(void *context, const dev_op_t *op, const dev_op_t *host,
                                dev_error_t *err)
{
    (void)host;
    const stream_t *stream = context;
    dev_status_t status = launch(*stream, op, err);
    if (status != DEV_ERR_DEVICE_LOST)
        DEV_TRY(wait_for_kernels(&stream->device->runtime, err));
    DEV_TRY(status);
    return dev_gpu_status_check(op, stream->base.status, err);
}

static int64_t within(dev_gpu_range_t range, int64_t wanted)
{
    return DEV_MAX(DEV_MAX(DEV_MIN(wanted, range.most), range.least), 1);
}

/* The first size fills a tile and starts another, from aligned rows and in several steps along K.
 * The others are small and ragged, and one has strides. Each is brought within what the kernel
 * serves. */
static void choose_sizes(const gpu_kernel_t *kernel, bool matmul, known_answer_t *check)
{
    const dev_gpu_variant_t *variant = kernel->variant;
    const dev_gpu_filter_t *serves = &variant->serves;
    int64_t rows = is_blas(kernel) ? 64 : variant->tile_rows,
            columns = DEV_MIN(variant->tile_columns, 8192);
    const dev_example_size_t of_matmul[] =
        {
            {rows, is_blas(kernel) ? 64 : variant->tile_columns + 32,
             within(serves->m, rows) <= 8 ? 640 : 128, 0,
             false}, /* few rows spread K over the threads */
            {19, 21, 128, 0, true},
            {19, 21, 70, 2, false},
        },
                             of_others[] = {{5, columns + 64, 2, 0, false},
                                            {5, 70, 2, 0, false},
                                            {5, 70, 2, 0, true}};
    check->size_count = 0;
    for (size_t i = 0; i < DEV_COUNT(of_matmul); i++) {
        dev_example_size_t size = matmul ? of_matmul[i] : of_others[i];
        size.rows = within(serves->m, size.rows);
        size.columns = within(serves->n, size.columns);
        size.depth = matmul ? within(serves->k, size.depth) : size.depth;
        if ((double)size.rows * (double)size.columns * (double)size.depth <= MAX_CHECKED_PRODUCTS)
            check->sizes[check->size_count++] = size;
    }
}

/* The bundles' kernels are given no bf16 or f32 subnormals, for which they would leave their usual
 * path unchecked and take a slow one. */
dev_status_t gpu_check_kernel(gpu_device_t *device, const gpu_kernel_t *kernel, dev_error_t *err)
{
    const dev_gpu_filter_t *serves = &kernel->variant->serves;
    stream_t stream = stream_of(device, kernel, &device->records[BACKEND_MAX_JOBS]);
    known_answer_t check = {&device->ring.base,
                            &stream,
                            serves_example,
                            run_example,
                            .reports_bad_indices = true,
                            .subnormals =
                                is_blas(kernel) ? KEEPS_ALL_SUBNORMALS : KEEPS_F16_SUBNORMALS};
    DEV_FOR_EACH_OP (def) {
        if (!(serves->ops & DEV_OP_BIT(def->code)))
            continue;
        choose_sizes(kernel, def->is_matmul, &check);
        DEV_TRY(known_answer_check(
            &check, &(dev_variants_t){def->code, .dtypes = {serves->out, serves->a, serves->b}},
            err));
    }
    return DEV_OK;
}
