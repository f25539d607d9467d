/* The part of the CUDA driver's and cuBLAS's interface that devd uses, in their own type names. A
 * test checks it against the real headers. Every function returns a status, of which 0 is success.
 *
 * Each _v2 is spelled out, since the bare name resolves too, to an older interface. */
#ifndef DEV_SERVER_CUDA_SYMBOLS_H
#define DEV_SERVER_CUDA_SYMBOLS_H

#define CUDA_SYMBOLS(X)                                                                            \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorString, CUresult, const char **)                                                   \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDeviceGetAttribute, int *, CUdevice_attribute, int)                                        \
    X(cuDevicePrimaryCtxRetain, CUcontext *, int)                                                  \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                           \
    X(cuCtxSetCurrent, CUcontext)                                                                  \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                        \
    X(cuMemFree_v2, CUdeviceptr)                                                                   \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                   \
    X(cuMemFreeHost, void *)                                                                       \
    X(cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)                               \
    X(cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream)                           \
    X(cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)                                 \
    X(cuStreamCreate, CUstream *, unsigned)                                                        \
    X(cuStreamDestroy_v2, CUstream)                                                                \
    X(cuStreamSynchronize, CUstream)                                                               \
    X(cuStreamWaitEvent, CUstream, CUevent, unsigned)                                              \
    X(cuEventCreate, CUevent *, unsigned)                                                          \
    X(cuEventDestroy_v2, CUevent)                                                                  \
    X(cuEventRecord, CUevent, CUstream)                                                            \
    X(cuEventQuery, CUevent)                                                                       \
    X(cuEventSynchronize, CUevent)                                                                 \
    X(cuEventElapsedTime, float *, CUevent, CUevent) /* its _v2 is too recent to rely on */        \
    X(cuModuleLoadData, CUmodule *, const void *)                                                  \
    X(cuModuleUnload, CUmodule)                                                                    \
    X(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                   \
    X(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
      unsigned, CUstream, void **, void **)

enum { CUDA_MULTIPROCESSORS = 16, CUDA_MAJOR = 75, CUDA_MINOR = 76 };

#define CUBLAS_SYMBOLS(X)                                                                          \
    X(cublasCreate_v2, cublasHandle_t *)                                                           \
    X(cublasDestroy_v2, cublasHandle_t)                                                            \
    X(cublasSetStream_v2, cublasHandle_t, CUstream)                                                \
    X(cublasSetMathMode, cublasHandle_t, cublasMath_t)                                             \
    X(cublasGemmStridedBatchedEx, cublasHandle_t handle, cublasOperation_t transpose_a,            \
      cublasOperation_t transpose_b, int m, int n, int k, const void *alpha, const void *a,        \
      cudaDataType a_type, int lda, long long a_stride, const void *b, cudaDataType b_type,        \
      int ldb, long long b_stride, const void *beta, void *c, cudaDataType c_type, int ldc,        \
      long long c_stride, int batch, cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm)

enum { CUBLAS_PLAIN = 0, CUBLAS_TRANSPOSED = 1 };
enum { CUBLAS_F32 = 0, CUBLAS_F16 = 2, CUBLAS_BF16 = 14 };
enum { CUBLAS_SUM_IN_F32 = 68, CUBLAS_ANY_ALGORITHM = -1, CUBLAS_FULL_REDUCTIONS = 16 };

#endif
