/* The part of HIP's and rocBLAS's interface that devd uses, in their own type names. A test checks
 * the HIP list against the real header. Every function returns a status, of which 0 is success. */
#ifndef DEV_SERVER_HIP_SYMBOLS_H
#define DEV_SERVER_HIP_SYMBOLS_H

#define HIP_SYMBOLS(X)                                                                             \
    X(hipInit, unsigned)                                                                           \
    X(hipGetDeviceCount, int *)                                                                    \
    X(hipSetDevice, int)                                                                           \
    X(hipDeviceGetName, char *, int, int)                                                          \
    X(hipGetLastError, void)                                                                       \
    X(hipMemGetInfo, size_t *, size_t *)                                                           \
    X(hipMalloc, void **, size_t)                                                                  \
    X(hipFree, void *)                                                                             \
    X(hipHostMalloc, void **, size_t, unsigned)                                                    \
    X(hipHostFree, void *)                                                                         \
    X(hipMemcpyAsync, void *, const void *, size_t, hipMemcpyKind, hipStream_t)                    \
    X(hipMemsetAsync, void *, int, size_t, hipStream_t)                                            \
    X(hipStreamCreateWithFlags, hipStream_t *, unsigned)                                           \
    X(hipStreamDestroy, hipStream_t)                                                               \
    X(hipStreamSynchronize, hipStream_t)                                                           \
    X(hipStreamWaitEvent, hipStream_t, hipEvent_t, unsigned)                                       \
    X(hipEventCreateWithFlags, hipEvent_t *, unsigned)                                             \
    X(hipEventDestroy, hipEvent_t)                                                                 \
    X(hipEventRecord, hipEvent_t, hipStream_t)                                                     \
    X(hipEventQuery, hipEvent_t)                                                                   \
    X(hipEventSynchronize, hipEvent_t)                                                             \
    X(hipEventElapsedTime, float *, hipEvent_t, hipEvent_t)                                        \
    X(hipModuleLoadData, hipModule_t *, const void *)                                              \
    X(hipModuleUnload, hipModule_t)                                                                \
    X(hipModuleGetFunction, hipFunction_t *, hipModule_t, const char *)                            \
    X(hipModuleLaunchKernel, hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned,      \
      unsigned, unsigned, hipStream_t, void **, void **)

enum { HIP_HOST_TO_DEVICE = 1, HIP_DEVICE_TO_HOST = 2 };

/* hipDeviceProp_t has had two layouts, and the symbol that is called decides which is filled. The
 * numbers of hipDeviceGetAttribute() have moved between releases, so it is no way round. */
enum { HIP_OLD_ARCH_AT = 396, HIP_OLD_UNITS_AT = 336 };  /* hipGetDeviceProperties */
enum { HIP_NEW_ARCH_AT = 1160, HIP_NEW_UNITS_AT = 388 }; /* ROCm 6's …R0600, and DTK's …_v2 */

#define ROCBLAS_SYMBOLS(X)                                                                         \
    X(rocblas_create_handle, void **)                                                              \
    X(rocblas_destroy_handle, void *)                                                              \
    X(rocblas_set_stream, void *, hipStream_t)                                                     \
    X(rocblas_set_atomics_mode, void *, int)                                                       \
    X(rocblas_gemm_strided_batched_ex, void *handle, int transpose_a, int transpose_b, int m,      \
      int n, int k, const void *alpha, const void *a, int a_type, int lda, int64_t a_stride,       \
      const void *b, int b_type, int ldb, int64_t b_stride, const void *beta, const void *c,       \
      int c_type, int ldc, int64_t c_stride, void *d, int d_type, int ldd, int64_t d_stride,       \
      int batch, int compute_type, int algorithm, int32_t solution, uint32_t flags)

enum { ROCBLAS_PLAIN = 111, ROCBLAS_TRANSPOSED = 112 };
enum { ROCBLAS_F16 = 150, ROCBLAS_F32 = 151, ROCBLAS_BF16 = 168 };
enum { ROCBLAS_NO_ATOMICS = 0 };

#endif
