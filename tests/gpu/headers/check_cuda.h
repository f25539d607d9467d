/* Compiling this checks devd's declarations against CUDA's real headers. */
#include <cublas_v2.h>
#include <cuda.h>
#include <stddef.h>

#include "server/backends/common/runtime.h"
#include "server/backends/cuda/symbols.h"

#define SAME(result, name, ...)                                                                    \
    _Static_assert(_Generic(&(name), result(*)(__VA_ARGS__) : 1, default : 0), #name);
#define SAME_IN_DRIVER(...) SAME(CUresult, __VA_ARGS__)
#define SAME_IN_CUBLAS(...) SAME(cublasStatus_t, __VA_ARGS__)
#define EQUAL(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #theirs)

CUDA_SYMBOLS(SAME_IN_DRIVER)
CUBLAS_SYMBOLS(SAME_IN_CUBLAS)

EQUAL(sizeof(unsigned long long), sizeof(CUdeviceptr));
EQUAL(GPU_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
EQUAL(GPU_NOT_READY, CUDA_ERROR_NOT_READY);
EQUAL(GPU_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
EQUAL(GPU_EVENT_TIMED, CU_EVENT_DEFAULT);
EQUAL(GPU_EVENT_UNTIMED, CU_EVENT_DISABLE_TIMING);
EQUAL(CUDA_MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
EQUAL(CUDA_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
EQUAL(CUDA_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
EQUAL(CUBLAS_PLAIN, CUBLAS_OP_N);
EQUAL(CUBLAS_TRANSPOSED, CUBLAS_OP_T);
EQUAL(CUBLAS_F32, CUDA_R_32F);
EQUAL(CUBLAS_F16, CUDA_R_16F);
EQUAL(CUBLAS_BF16, CUDA_R_16BF);
EQUAL(CUBLAS_SUM_IN_F32, CUBLAS_COMPUTE_32F);
EQUAL(CUBLAS_ANY_ALGORITHM, CUBLAS_GEMM_DEFAULT);
EQUAL(CUBLAS_FULL_REDUCTIONS, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
