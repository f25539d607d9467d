/* Hygon HCUs under DTK, and AMD GPUs under ROCm 5, 6 or 7. docs/backends.md lists its variables. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/backends/common/vendor.h"
#include "server/backends/gpu/gpu_backend.h"
#include "server/backends/hip/symbols.h"
#include "server/backends/hip/types.h"

#define PROPERTIES_BYTES 8192 /* far beyond either layout, since DTK's is not published */
#define NAME_BYTES       256  /* the marketing name, with which both begin */

#define FIELD(name, ...) int (*name)(__VA_ARGS__);
typedef struct {
    HIP_SYMBOLS(FIELD)
    const char *(*hipGetErrorString)(int);
    int (*get_new_properties)(void *, int), (*get_dtk_properties)(void *, int);
    int (*get_old_properties)(void *, int);
    ROCBLAS_SYMBOLS(FIELD)
} api_t;

#define SYMBOL(name, ...) {#name, offsetof(api_t, name), VENDOR_REQUIRED},
static const vendor_symbol_t hip_symbols[] = {
    {"hipGetErrorString", offsetof(api_t, hipGetErrorString), VENDOR_REQUIRED},
    {"hipGetDevicePropertiesR0600", offsetof(api_t, get_new_properties), VENDOR_OPTIONAL},
    {"hipGetDeviceProperties_v2", offsetof(api_t, get_dtk_properties), VENDOR_OPTIONAL},
    {"hipGetDeviceProperties", offsetof(api_t, get_old_properties), VENDOR_OPTIONAL},
    HIP_SYMBOLS(SYMBOL)};
static const vendor_symbol_t rocblas_symbols[] = {ROCBLAS_SYMBOLS(SYMBOL)};

static const vendor_library_t hip_library = {
    .title = "the HIP runtime",
    .variable = "DEVD_HIP_LIBRARY",
    .folders = (const char *const[]){"$DTK_ROOT/lib", "$DTK_ROOT/hip/lib", "$ROCM_PATH/lib",
                                     "$ROCM_PATH/hip/lib", "$HIP_PATH/lib", "/opt/dtk/lib",
                                     "/opt/dtk/hip/lib", "/opt/rocm/lib", "/opt/rocm/hip/lib",
                                     VENDOR_SYSTEM, NULL},
    .names = (const char *const[]){"libgalaxyhip.so.5", "libgalaxyhip.so", "libamdhip64.so.7",
                                   "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so", NULL},
    .remedy = "install Hygon's DTK or AMD's ROCm, or set DTK_ROOT or ROCM_PATH to where it is",
};

/* Only the toolkit's own: one from elsewhere would bring a second runtime into the process. */
static const vendor_library_t rocblas_library = {
    .title = "rocBLAS",
    .variable = "DEVD_ROCBLAS_LIBRARY",
    .folders = (const char *const[]){VENDOR_BESIDE, VENDOR_BESIDE "/../../lib",
                                     VENDOR_BESIDE "/../rocblas/lib", NULL},
    .names = (const char *const[]){"librocblas.so.5", "librocblas.so.4", "librocblas.so.3",
                                   "librocblas.so.0", "librocblas.so", NULL},
    .optional = true,
};

static const probe_driver_t driver = {
    .cards = "kfd",
    .files = (const char *const[]){"dri/renderD*", NULL},
    .visibility = (const char *const[]){"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                        "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", NULL},
};

static const probe_driver_t hygon_driver = {.cards = "mkfd"}; /* DTK needs this as well */

static vendor_t libraries;
static api_t api;

/* ---- The runtime ---- */

static int zero(void *address, size_t size, gpu_stream_t stream)
{
    return api.hipMemsetAsync(address, 0, size, stream);
}

static int upload(void *address, const void *pinned, size_t size, gpu_stream_t stream)
{
    return api.hipMemcpyAsync(address, pinned, size, HIP_HOST_TO_DEVICE, stream);
}

static int download(void *pinned, const void *address, size_t size, gpu_stream_t stream)
{
    return api.hipMemcpyAsync(pinned, address, size, HIP_DEVICE_TO_HOST, stream);
}

static bool start(gpu_calls_t *out_calls, probe_report_t *report)
{
    probe_check_driver(report, &driver);
    if (!vendor_load(&libraries, &hip_library, report) ||
        !vendor_resolve(&libraries, hip_symbols, DEV_COUNT(hip_symbols), &api, report))
        return false;
    if (api.get_dtk_properties || strstr(libraries.origin, "galaxyhip"))
        probe_check_driver(report, &hygon_driver);
    if (!api.get_new_properties)
        api.get_new_properties = api.get_dtk_properties;
    if (!api.get_new_properties && !api.get_old_properties)
        return probe_fail(report, "install a complete release of the toolkit",
                          "%s lacks hipGetDeviceProperties", libraries.origin);
    *out_calls = (gpu_calls_t){
        .error_text = api.hipGetErrorString,
        .memory_info = api.hipMemGetInfo,
        .alloc = api.hipMalloc,
        .free = api.hipFree,
        .alloc_pinned = api.hipHostMalloc,
        .free_pinned = api.hipHostFree,
        .zero = zero,
        .upload = upload,
        .download = download,
        .stream_create = api.hipStreamCreateWithFlags,
        .stream_destroy = api.hipStreamDestroy,
        .stream_wait = api.hipStreamSynchronize,
        .stream_follow = api.hipStreamWaitEvent,
        .event_create = api.hipEventCreateWithFlags,
        .event_destroy = api.hipEventDestroy,
        .event_record = api.hipEventRecord,
        .event_query = api.hipEventQuery,
        .event_wait = api.hipEventSynchronize,
        .event_elapsed = api.hipEventElapsedTime,
        .module_load = api.hipModuleLoadData,
        .module_unload = api.hipModuleUnload,
        .module_find = api.hipModuleGetFunction,
        .launch = api.hipModuleLaunchKernel,
    };

    /* With no device, what hipInit returns depends on the release. The count's answer does not. */
    probe_step(report, "calling hipInit");
    api.hipInit(0);
    probe_step(report, "calling hipGetDeviceCount");
    int count = 0, code = api.hipGetDeviceCount(&count);
    if (code != 0 || count <= 0)
        return probe_no_device(report, &driver, "hipGetDeviceCount returned %d (%s)", code,
                               code ? api.hipGetErrorString(code) : "a count of 0");
    report->device_count = count;
    return true;
}

static void read_properties(const char *bytes, gpu_properties_t *out_properties)
{
    bool is_new = api.get_new_properties;
    const char *arch = bytes + (is_new ? HIP_NEW_ARCH_AT : HIP_OLD_ARCH_AT);
    if (strncmp(arch, "gfx", 3) == 0)
        memcpy(&out_properties->compute_units,
               bytes + (is_new ? HIP_NEW_UNITS_AT : HIP_OLD_UNITS_AT), sizeof(int));
    else /* some other layout, in which only this can be recognised */
        arch = memmem(bytes + NAME_BYTES, PROPERTIES_BYTES - NAME_BYTES, "gfx", 3);
    const char *forced = getenv("DEVD_HIP_ARCH");
    arch = forced && *forced ? forced : arch ? arch : "unknown";
    /* "gfx90a:sramecc+:xnack-": the bundles run with any setting of those features. */
    dev_text_copy(out_properties->arch, sizeof out_properties->arch, arch, strcspn(arch, ":"));
}

static int attach(int ordinal, gpu_properties_t *out_properties)
{
    _Alignas(max_align_t) char bytes[PROPERTIES_BYTES + 1] = {0};
    int code = api.hipSetDevice(ordinal);
    if (code == 0)
        code = api.hipDeviceGetName(out_properties->name, sizeof out_properties->name - 1, ordinal);
    if (code == 0)
        code = (api.get_new_properties ? api.get_new_properties : api.get_old_properties)(bytes,
                                                                                          ordinal);
    read_properties(bytes, out_properties);
    return code;
}

/* ---- rocBLAS ---- */

static bool load_rocblas(probe_report_t *report)
{
    return vendor_load(&libraries, &rocblas_library, report) &&
           vendor_resolve(&libraries, rocblas_symbols, DEV_COUNT(rocblas_symbols), &api, report);
}

static int create_rocblas(gpu_stream_t stream, void **out_handle)
{
    int code = api.rocblas_create_handle(out_handle);
    if (code == 0)
        code = api.rocblas_set_stream(*out_handle, stream);
    if (code == 0) /* so that the bits repeat */
        code = api.rocblas_set_atomics_mode(*out_handle, ROCBLAS_NO_ATOMICS);
    return code;
}

static void destroy_rocblas(void *handle)
{
    api.rocblas_destroy_handle(handle);
}

static int type_of(dev_dtype_t dtype)
{
    return dtype == DEV_F32 ? ROCBLAS_F32 : dtype == DEV_F16 ? ROCBLAS_F16 : ROCBLAS_BF16;
}

static int operation_of(const gpu_factor_t *factor)
{
    return factor->transposed ? ROCBLAS_TRANSPOSED : ROCBLAS_PLAIN;
}

static int run_rocblas(void *handle, const gpu_gemm_t *gemm)
{
    const gpu_factor_t *a = &gemm->a, *b = &gemm->b;
    const float alpha = 1;
    int in = type_of(gemm->in_dtype), out = type_of(gemm->out_dtype);
    int64_t stride = (int64_t)gemm->m * gemm->n;
    api.hipGetLastError(); /* or rocBLAS may take an old refusal for a failed launch of its own */
    return api.rocblas_gemm_strided_batched_ex(
        handle, operation_of(a), operation_of(b), gemm->m, gemm->n, gemm->k, &alpha, a->data, in,
        a->leading, a->stride, b->data, in, b->leading, b->stride, &gemm->beta, gemm->c, out,
        gemm->m, stride, gemm->c, out, gemm->m, stride, gemm->batch, ROCBLAS_F32, 0, 0, 0);
}

/* ---- The back end ---- */

static const gpu_blas_t rocblas = {"rocblas", load_rocblas, create_rocblas, destroy_rocblas,
                                   run_rocblas};
static const gpu_vendor_t hip = {"hip", "HIP", start, attach, NULL, &rocblas, GPU_OUT_OF_MEMORY};

static void hip_probe(probe_report_t *report)
{
    start(&(gpu_calls_t){0}, report);
}

static dev_status_t hip_open(int ordinal, const backend_options_t *options,
                             backend_device_t **out_device, dev_error_t *err)
{
    return gpu_open(&hip, ordinal, options, out_device, err);
}

const backend_t hip_backend = {.kind = "hip", .probe = hip_probe, .open = hip_open, GPU_CALLS};
