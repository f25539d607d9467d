/* All that the code shared by GPUs and NPUs asks of a vendor. A process drives one device, from one
 * thread, so the calls take no device. Each returns the vendor's own code, of which 0 is success.
 */
#ifndef DEV_SERVER_BACKENDS_COMMON_RUNTIME_H
#define DEV_SERVER_BACKENDS_COMMON_RUNTIME_H

#include "server/backends/common/probe.h"

/* HIP took these numbers from CUDA. */
enum { GPU_OUT_OF_MEMORY = 2, GPU_NOT_READY = 600 };
enum { GPU_STREAM_NON_BLOCKING = 1 };
enum { GPU_EVENT_TIMED = 0, GPU_EVENT_UNTIMED = 2 };

typedef void *gpu_stream_t, *gpu_event_t, *gpu_module_t, *gpu_function_t;

typedef struct {
    const char *(*error_text)(int code);

    int (*memory_info)(size_t *out_free, size_t *out_total);
    int (*alloc)(void **out_address, size_t size);
    int (*free)(void *address);
    int (*alloc_pinned)(void **out_host, size_t size, unsigned flags); /* kernels reach it too */
    int (*free_pinned)(void *host);
    int (*zero)(void *address, size_t size, gpu_stream_t stream);
    int (*upload)(void *address, const void *pinned, size_t size, gpu_stream_t stream);
    int (*download)(void *pinned, const void *address, size_t size, gpu_stream_t stream);

    int (*stream_create)(gpu_stream_t *out_stream, unsigned flags);
    int (*stream_destroy)(gpu_stream_t stream);
    int (*stream_wait)(gpu_stream_t stream);
    int (*stream_follow)(gpu_stream_t stream, gpu_event_t event, unsigned flags);

    int (*event_create)(gpu_event_t *out_event, unsigned flags);
    int (*event_destroy)(gpu_event_t event);
    int (*event_record)(gpu_event_t event, gpu_stream_t stream);
    int (*event_query)(gpu_event_t event);
    int (*event_wait)(gpu_event_t event);
    int (*event_elapsed)(float *out_ms, gpu_event_t start, gpu_event_t stop);

    int (*module_load)(gpu_module_t *out_module, const void *image);
    int (*module_unload)(gpu_module_t module);
    int (*module_find)(gpu_function_t *out_function, gpu_module_t module, const char *symbol);
    int (*launch)(gpu_function_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  gpu_stream_t stream, void **params, void **extra);
} gpu_calls_t;

typedef struct {
    char name[128];
    char arch[32]; /* "gfx90a", "sm_80" */
    int compute_units;
} gpu_properties_t;

/* As BLAS has it, column-major: C = op(A) × op(B) + beta × C, summed in fp32, `batch` times. */
typedef struct {
    const void *data;
    int leading;
    int64_t stride; /* in elements, from one batch entry to the next */
    bool transposed;
} gpu_factor_t;

typedef struct {
    int m, n, k, batch;
    dev_dtype_t in_dtype, out_dtype; /* floats */
    gpu_factor_t a, b;
    void *c; /* dense */
    float beta;
} gpu_gemm_t;

typedef struct {
    const char *name; /* "rocblas" */
    /* Loads the library. If it will not load, the report has a warning, unless it is just absent.
     */
    bool (*load)(probe_report_t *report);
    int (*create)(gpu_stream_t stream, void **out_handle);
    void (*destroy)(void *handle);
    int (*gemm)(void *handle, const gpu_gemm_t *gemm);
} gpu_blas_t;

typedef struct {
    const char *kind;  /* "hip" */
    const char *title; /* "HIP" */
    /* Loads the runtime and counts its devices, of which there is at least one if it succeeds. */
    bool (*start)(gpu_calls_t *out_calls, probe_report_t *report);
    /* Makes a device this thread's. `detach` may be NULL. */
    int (*attach)(int ordinal, gpu_properties_t *out_properties);
    void (*detach)(void);
    const gpu_blas_t *blas;
    int out_of_memory; /* its code for that */
} gpu_vendor_t;

/* A vendor's runtime, attached to a device. */
typedef struct {
    const gpu_vendor_t *vendor;
    gpu_calls_t call;
    gpu_properties_t properties;
    gpu_stream_t compute;
} gpu_runtime_t;

/* The caller ends it with gpu_runtime_close(), unless this fails. */
dev_status_t gpu_runtime_open(gpu_runtime_t *runtime, const gpu_vendor_t *vendor, int ordinal,
                              dev_error_t *err);
void gpu_runtime_close(gpu_runtime_t *runtime);

/* Each turns a code into a status. `doing` completes "cannot …".
 *
 * The first is for copies, events and waits, whose failure leaves the streams in no known state:
 * it is DEV_ERR_DEVICE_LOST. The second is for calls that may simply be refused, and finds out
 * whether the device still works. */
dev_status_t gpu_require(const gpu_runtime_t *runtime, int code, const char *doing,
                         dev_error_t *err);
dev_status_t gpu_attempt(const gpu_runtime_t *runtime, int code, const char *doing,
                         dev_error_t *err);

/* Records an event on the compute stream. It accepts a NULL `event`. */
static inline dev_status_t gpu_record(const gpu_runtime_t *runtime, gpu_event_t event,
                                      dev_error_t *err)
{
    int code = event ? runtime->call.event_record(event, runtime->compute) : 0;
    return gpu_require(runtime, code, "record an event", err);
}

#endif
