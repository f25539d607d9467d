/* The face of rocBLAS. */
#include "server/backends/hip/symbols.h"
#include "server/backends/hip/types.h"
#include "tests/gpu/standin/standin.h"

#define DECLARE(name, ...) DEV_API int name(__VA_ARGS__);
ROCBLAS_SYMBOLS(DECLARE)

static int atomics = 1;

int rocblas_create_handle(void **out_handle)
{
    return standin_blas_create(out_handle);
}

int rocblas_destroy_handle(void *handle)
{
    return standin_blas_destroy(handle);
}

int rocblas_set_stream(void *handle, void *stream)
{
    return standin_blas_set_stream(handle, stream);
}

int rocblas_set_atomics_mode(void *handle, int mode)
{
    atomics = mode;
    return !handle;
}

static dev_dtype_t dtype_of(int type)
{
    return type == 150 ? DEV_F16 : type == 151 ? DEV_F32 : type == 168 ? DEV_BF16 : 0;
}

int rocblas_gemm_strided_batched_ex(void *handle, int transpose_a, int transpose_b, int m, int n,
                                    int k, const void *alpha, const void *a, int a_type, int lda,
                                    int64_t a_stride, const void *b, int b_type, int ldb,
                                    int64_t b_stride, const void *beta, const void *c, int c_type,
                                    int ldc, int64_t c_stride, void *d, int d_type, int ldd,
                                    int64_t d_stride, int batch, int compute_type, int algorithm,
                                    int32_t solution, uint32_t flags)
{
    if (atomics || dtype_of(compute_type) != DEV_F32)
        standin_misuse("a product whose sums would not repeat, or not be in fp32");
    if ((transpose_a != 111 && transpose_a != 112) || (transpose_b != 111 && transpose_b != 112) ||
        *(const float *)alpha != 1 || a_type != b_type || c != d || c_type != d_type || ldc != m ||
        ldd != m || c_stride != (int64_t)m * n || d_stride != c_stride || algorithm || solution ||
        flags)
        standin_misuse("a form of product that the stand-in lacks");
    return standin_gemm(handle, &(gpu_gemm_t){m,
                                              n,
                                              k,
                                              batch,
                                              dtype_of(a_type),
                                              dtype_of(d_type),
                                              {a, lda, a_stride, transpose_a == 112},
                                              {b, ldb, b_stride, transpose_b == 112},
                                              d,
                                              *(const float *)beta});
}
