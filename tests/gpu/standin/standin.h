/* A strict GPU on the CPU, under thin faces that pose as HIP, the CUDA driver, rocBLAS and cuBLAS.
 *
 * The host cannot touch device memory. Work waits in its stream until something waits for it, and
 * then no other work runs, so a missing wait gives a wrong result. A misuse that a real runtime
 * might let pass prints "stand-in: …" and aborts; a leak prints the same at exit.
 *
 *   STANDIN_ARCHS   an architecture for each device, with commas between; unset, there is none
 *   STANDIN_MEMORY  each device's, such as 100M; default 2G
 *   STANDIN_FAULTS  a file, read at every use, of lines "POINT ACTION [once]"; once removes it
 *
 * A point is a pattern for alloc, set, upload, download, follow, load, launch, gemm, or, when the
 * work runs, run:SYMBOL and run:gemm. An action is abort, hang, skip, or an error code. A code from
 * work that runs is sticky. Calls return HIP's and CUDA's common codes. */
#ifndef DEV_TESTS_STANDIN_H
#define DEV_TESTS_STANDIN_H

#include "server/backends/common/runtime.h"

#define STANDIN_UNITS 104

enum { STANDIN_BAD_VALUE = 1, STANDIN_NO_DEVICE = 100, STANDIN_BAD_DEVICE = 101 };

#pragma GCC visibility push(default)

_Noreturn void standin_misuse(const char *format, ...) DEV_PRINTF(1, 2);

/* `visibility` names the variable that picks devices by number. */
int standin_count_devices(const char *visibility, int *out_count);
int standin_select(int ordinal);       /* -1 for none */
const char *standin_arch(int ordinal); /* NULL for a bad one */
int standin_name(char *out_name, int capacity, int ordinal);

/* Each as in gpu_calls_t. Neither free waits for anything. */
const char *standin_error_text(int code);
int standin_memory_info(size_t *out_free, size_t *out_total);
int standin_alloc(void **out_address, size_t size);
int standin_free(void *address);
int standin_alloc_pinned(void **out_host, size_t size, unsigned flags);
int standin_free_pinned(void *host);
int standin_set(void *address, int byte, size_t size, void *stream);
int standin_upload(void *address, const void *pinned, size_t size, void *stream);
int standin_download(void *pinned, const void *address, size_t size, void *stream);
int standin_stream_create(void **out_stream, unsigned flags);
int standin_stream_destroy(void *stream);
int standin_stream_wait(void *handle);
int standin_stream_follow(void *stream, void *handle, unsigned flags);
int standin_event_create(void **out_event, unsigned flags);
int standin_event_destroy(void *event);
int standin_event_record(void *handle, void *stream);
int standin_event_query(void *handle);
int standin_event_wait(void *handle);
int standin_event_elapsed(float *out_ms, void *start, void *stop);
int standin_module_load(void **out_module, const void *image);
int standin_module_unload(void *module);
int standin_module_find(void **out_function, void *module, const char *symbol);
int standin_launch(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **params, void **extra);

int standin_wait_for_all(void);

int standin_blas_create(void **out_handle);
int standin_blas_destroy(void *handle);
int standin_blas_set_stream(void *handle, void *stream);
int standin_gemm(void *handle, const gpu_gemm_t *gemm);

#pragma GCC visibility pop

#endif
