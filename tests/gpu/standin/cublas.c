/* The face of cuBLAS. */
#include "server/backends/cuda/symbols.h"
#include "server/backends/cuda/types.h"
#include "tests/gpu/standin/standin.h"

#define DECLARE(name, ...) DEV_API int name(__VA_ARGS__);
CUBLAS_SYMBOLS(DECLARE)

static int math_mode;

int cublasCreate_v2(void **out_handle)
{
    return standin_blas_create(out_handle);
}

int cublasDestroy_v2(void *handle)
{
    return standin_blas_destroy(handle);
}

int cublasSetStream_v2(void *handle, void *stream)
{
    return standin_blas_set_stream(handle, stream);
}

int cublasSetMathMode(void *handle, int mode)
{
    math_mode = mode;
    return !handle;
}

static dev_dtype_t dtype_of(int type)
{
    return type == 2 ? DEV_F16 : type == 0 ? DEV_F32 : type == 14 ? DEV_BF16 : 0;
}

int cublasGemmStridedBatchedEx(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                               const void *alpha, const void *a, int a_type, int lda,
                               long long a_stride, const void *b, int b_type, int ldb,
                               long long b_stride, const void *beta, void *c, int c_type, int ldc,
                               long long c_stride, int batch, int compute_type, int algorithm)
{
    if (math_mode != 16 || compute_type != 68)
        standin_misuse("a product whose sums would not all be in fp32");
    if ((transpose_a | transpose_b) >> 1 || *(const float *)alpha != 1 || a_type != b_type ||
        ldc != m || c_stride != (long long)m * n || algorithm != -1)
        standin_misuse("a form of product that the stand-in lacks");
    return standin_gemm(handle, &(gpu_gemm_t){m,
                                              n,
                                              k,
                                              batch,
                                              dtype_of(a_type),
                                              dtype_of(c_type),
                                              {a, lda, a_stride, transpose_a},
                                              {b, ldb, b_stride, transpose_b},
                                              c,
                                              *(const float *)beta});
}
