/* A column-major product, by the definition. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/reference/host.h"
#include "tests/gpu/standin/device.h"

typedef struct {
    object_t object;
    void *stream;
} blas_t;

int standin_blas_create(void **out_handle)
{
    *out_handle = object_create(BLAS, sizeof(blas_t));
    return device_state();
}

int standin_blas_destroy(void *handle)
{
    object_destroy(BLAS, handle);
    return 0;
}

int standin_blas_set_stream(void *handle, void *stream)
{
    ((blas_t *)object_check(BLAS, handle))->stream = stream;
    return 0;
}

/* One batch entry as it is stored, a column to each row of the operand. */
static dev_operand_t stored(dev_dtype_t dtype, const gpu_factor_t *factor, int entry, int rows,
                            int columns)
{
    int length = factor->transposed ? columns : rows, count = factor->transposed ? rows : columns;
    if (factor->leading < length)
        standin_misuse("a leading dimension of %d, for columns of %d", factor->leading, length);
    char *data = (char *)factor->data + dev_row_bytes(dtype, entry * factor->stride);
    memory_check(MEMORY, data,
                 dev_row_bytes(dtype, (int64_t)(count - 1) * factor->leading + length));
    return (dev_operand_t){{dtype, 2, {count, factor->leading}}, .data = data};
}

/* `lines` runs of k values. The caller frees it. */
static double *widen(const dev_operand_t *factor, bool k_first, int lines, int k)
{
    double *values = calloc((size_t)lines * k, sizeof *values);
    if (!values)
        standin_misuse("the host is out of memory");
    for (int64_t line = 0; line < lines; line++)
        for (int64_t at = 0; at < k; at++)
            values[line * k + at] =
                k_first ? dev_operand_get(factor, at, line) : dev_operand_get(factor, line, at);
    const double least_normal = factor->layout.dtype == DEV_F16 ? 0x1p-14 : 0x1p-126;
    if (factor->layout.dtype != DEV_F32 && strcmp(device_arch(), "gfx90a") == 0)
        for (int64_t i = 0; i < (int64_t)lines * k; i++) /* as its matrix cores do */
            values[i] = fabs(values[i]) < least_normal ? 0 : values[i];
    return values;
}

static void multiply(const gpu_gemm_t *gemm, int entry)
{
    int m = gemm->m, n = gemm->n, k = gemm->k;
    gpu_factor_t result = {gemm->c, m, (int64_t)m * n, false};
    dev_operand_t a = stored(gemm->in_dtype, &gemm->a, entry, m, k);
    dev_operand_t b = stored(gemm->in_dtype, &gemm->b, entry, k, n);
    dev_operand_t c = stored(gemm->out_dtype, &result, entry, m, n);
    double *rows = widen(&a, !gemm->a.transposed, m, k),
           *columns = widen(&b, gemm->b.transposed, n, k);
    for (int64_t j = 0; j < n; j++) {
        for (int64_t i = 0; i < m; i++) {
            double sum = gemm->beta != 0 ? gemm->beta * dev_operand_get(&c, j, i) : 0;
            for (int64_t at = 0; at < k; at++)
                sum += rows[i * k + at] * columns[j * k + at];
            dev_operand_set(&c, j, i, sum);
        }
    }
    free(rows);
    free(columns);
}

static int run_gemm(void *work)
{
    const gpu_gemm_t *gemm = work;
    int code = fault_at("run:gemm", "");
    for (int entry = 0; entry < gemm->batch && code == 0; entry++)
        multiply(gemm, entry);
    return DEV_MAX(code, 0);
}

int standin_gemm(void *handle, const gpu_gemm_t *gemm)
{
    const blas_t *blas = object_check(BLAS, handle);
    if (!gemm->in_dtype || (gemm->out_dtype != gemm->in_dtype && gemm->out_dtype != DEV_F32))
        standin_misuse("a product of types that BLAS lacks");
    int code = fault_at("gemm", "");
    return code ? code : stream_queue(blas->stream, run_gemm, gemm, sizeof *gemm);
}
