/* NVIDIA GPUs, through the driver alone. docs/backends.md lists its variables. */
#include <stdio.h>

#include "server/backends/common/vendor.h"
#include "server/backends/cuda/symbols.h"
#include "server/backends/cuda/types.h"
#include "server/backends/gpu/gpu_backend.h"

#define FIELD(name, ...) int (*name)(__VA_ARGS__);
typedef struct {
    CUDA_SYMBOLS(FIELD)
    CUBLAS_SYMBOLS(FIELD)
} api_t;

#define SYMBOL(name, ...) {#name, offsetof(api_t, name), VENDOR_REQUIRED},
static const vendor_symbol_t cuda_symbols[] = {CUDA_SYMBOLS(SYMBOL)};
static const vendor_symbol_t cublas_symbols[] = {CUBLAS_SYMBOLS(SYMBOL)};

static const vendor_library_t cuda_library = {
    .title = "the CUDA driver",
    .variable = "DEVD_CUDA_LIBRARY",
    .folders = (const char *const[]){VENDOR_SYSTEM, NULL},
    .names = (const char *const[]){"libcuda.so.1", NULL},
    .remedy = "install NVIDIA's driver; in a container, pass it in, as `docker run --gpus` does",
};

/* Never the bare name: before release 11 the gemm call took other numbers. */
static const vendor_library_t cublas_library = {
    .title = "cuBLAS",
    .variable = "DEVD_CUBLAS_LIBRARY",
    .folders = (const char *const[]){"$CUDA_HOME/lib64", "$CUDA_PATH/lib64", VENDOR_SYSTEM,
                                     "/usr/local/cuda/lib64", NULL},
    .names = (const char *const[]){"libcublas.so.13", "libcublas.so.12", "libcublas.so.11", NULL},
    .optional = true,
};

static const probe_driver_t driver = {
    .cards = "nvidia[0-9]*",
    .files = (const char *const[]){"nvidiactl", NULL},
    .extras = (const char *const[]){"nvidia-uvm", NULL}, /* made on demand */
    .visibility = (const char *const[]){"CUDA_VISIBLE_DEVICES", NULL},
};

static vendor_t libraries;
static api_t api;
static int device;

/* ---- The driver ---- */

static const char *error_text(int code)
{
    const char *text = NULL;
    return api.cuGetErrorString(code, &text) == 0 ? text : "unknown";
}

static int alloc(void **out_address, size_t size)
{
    CUdeviceptr address = 0;
    int code = api.cuMemAlloc_v2(&address, size);
    *out_address = (void *)(uintptr_t)address;
    return code;
}

static int release(void *address)
{
    return api.cuMemFree_v2((uintptr_t)address);
}

static int zero(void *address, size_t size, gpu_stream_t stream)
{
    return api.cuMemsetD8Async((uintptr_t)address, 0, size, stream);
}

static int upload(void *address, const void *pinned, size_t size, gpu_stream_t stream)
{
    return api.cuMemcpyHtoDAsync_v2((uintptr_t)address, pinned, size, stream);
}

static int download(void *pinned, const void *address, size_t size, gpu_stream_t stream)
{
    return api.cuMemcpyDtoHAsync_v2(pinned, (uintptr_t)address, size, stream);
}

static bool start(gpu_calls_t *out_calls, probe_report_t *report)
{
    probe_check_driver(report, &driver);
    if (!vendor_load(&libraries, &cuda_library, report) ||
        !vendor_resolve(&libraries, cuda_symbols, DEV_COUNT(cuda_symbols), &api, report))
        return false;
    *out_calls = (gpu_calls_t){
        .error_text = error_text,
        .memory_info = api.cuMemGetInfo_v2,
        .alloc = alloc,
        .free = release,
        .alloc_pinned = api.cuMemHostAlloc,
        .free_pinned = api.cuMemFreeHost,
        .zero = zero,
        .upload = upload,
        .download = download,
        .stream_create = api.cuStreamCreate,
        .stream_destroy = api.cuStreamDestroy_v2,
        .stream_wait = api.cuStreamSynchronize,
        .stream_follow = api.cuStreamWaitEvent,
        .event_create = api.cuEventCreate,
        .event_destroy = api.cuEventDestroy_v2,
        .event_record = api.cuEventRecord,
        .event_query = api.cuEventQuery,
        .event_wait = api.cuEventSynchronize,
        .event_elapsed = api.cuEventElapsedTime,
        .module_load = api.cuModuleLoadData,
        .module_unload = api.cuModuleUnload,
        .module_find = api.cuModuleGetFunction,
        .launch = api.cuLaunchKernel,
    };
    probe_step(report, "calling cuInit");
    int count = 0, code = api.cuInit(0);
    if (code != 0)
        return probe_no_device(report, &driver, "cuInit returned %d (%s)", code, error_text(code));
    probe_step(report, "calling cuDeviceGetCount");
    code = api.cuDeviceGetCount(&count);
    if (code != 0 || count <= 0)
        return probe_no_device(report, &driver, "cuDeviceGetCount returned %d (%s)", code,
                               code ? error_text(code) : "a count of 0");
    report->device_count = count;
    return true;
}

/* The primary context, since that is the one that cuBLAS works in. */
static int attach(int ordinal, gpu_properties_t *out_properties)
{
    CUcontext context;
    int major = 0, minor = 0;
    int code = api.cuDeviceGet(&device, ordinal);
    if (code == 0)
        code = api.cuDeviceGetName(out_properties->name, sizeof out_properties->name - 1, device);
    if (code == 0)
        code = api.cuDeviceGetAttribute(&major, CUDA_MAJOR, device);
    if (code == 0)
        code = api.cuDeviceGetAttribute(&minor, CUDA_MINOR, device);
    if (code == 0)
        code =
            api.cuDeviceGetAttribute(&out_properties->compute_units, CUDA_MULTIPROCESSORS, device);
    if (code == 0)
        code = api.cuDevicePrimaryCtxRetain(&context, device);
    snprintf(out_properties->arch, sizeof out_properties->arch, "sm_%d%d", major, minor);
    return code ? code : api.cuCtxSetCurrent(context);
}

static void detach(void)
{
    api.cuDevicePrimaryCtxRelease_v2(device);
}

/* ---- cuBLAS ---- */

static bool load_cublas(probe_report_t *report)
{
    return vendor_load(&libraries, &cublas_library, report) &&
           vendor_resolve(&libraries, cublas_symbols, DEV_COUNT(cublas_symbols), &api, report);
}

static int create_cublas(gpu_stream_t stream, void **out_handle)
{
    int code = api.cublasCreate_v2(out_handle);
    if (code == 0)
        code = api.cublasSetStream_v2(*out_handle, stream);
    if (code == 0) /* by default, the parts of a split sum are rounded to the output's type */
        code = api.cublasSetMathMode(*out_handle, CUBLAS_FULL_REDUCTIONS);
    return code;
}

static void destroy_cublas(void *handle)
{
    api.cublasDestroy_v2(handle);
}

static int type_of(dev_dtype_t dtype)
{
    return dtype == DEV_F32 ? CUBLAS_F32 : dtype == DEV_F16 ? CUBLAS_F16 : CUBLAS_BF16;
}

static int operation_of(const gpu_factor_t *factor)
{
    return factor->transposed ? CUBLAS_TRANSPOSED : CUBLAS_PLAIN;
}

static int run_cublas(void *handle, const gpu_gemm_t *gemm)
{
    const gpu_factor_t *a = &gemm->a, *b = &gemm->b;
    const float alpha = 1;
    int in = type_of(gemm->in_dtype);
    return api.cublasGemmStridedBatchedEx(
        handle, operation_of(a), operation_of(b), gemm->m, gemm->n, gemm->k, &alpha, a->data, in,
        a->leading, a->stride, b->data, in, b->leading, b->stride, &gemm->beta, gemm->c,
        type_of(gemm->out_dtype), gemm->m, (long long)gemm->m * gemm->n, gemm->batch,
        CUBLAS_SUM_IN_F32, CUBLAS_ANY_ALGORITHM);
}

/* ---- The back end ---- */

static const gpu_blas_t cublas = {"cublas", load_cublas, create_cublas, destroy_cublas, run_cublas};
static const gpu_vendor_t cuda = {"cuda",  "CUDA",           start, attach, detach,
                                  &cublas, GPU_OUT_OF_MEMORY};

static void cuda_probe(probe_report_t *report)
{
    start(&(gpu_calls_t){0}, report);
}

static dev_status_t cuda_open(int ordinal, const backend_options_t *options,
                              backend_device_t **out_device, dev_error_t *err)
{
    return gpu_open(&cuda, ordinal, options, out_device, err);
}

const backend_t cuda_backend = {.kind = "cuda", .probe = cuda_probe, .open = cuda_open, GPU_CALLS};
