#include "kernels/cpu/matmul/permute.h"

#include <float.h>
#include <math.h>

/* Scattering takes no vectors, so this is compiled once, as if for the portable set. */
#define DEV_ISA_LEVEL 0
#include "kernels/cpu/matmul/groups.h"

#define STRETCH INT64_C(65536) /* the columns between checkpoints */

static int64_t dequantized_stride(int64_t k)
{
    return dev_round_up(bytes_of(DEV_F32, k + 1), CACHE_LINE);
}

dev_gemm_side_t dev_gemm_permuted_side(const dev_gemm_side_t *a, int64_t k)
{
    if (a->quantization.group)
        return (dev_gemm_side_t){.dtype = DEV_F32,
                                 .quantization.scale_dtype = DEV_F32,
                                 .stride = dequantized_stride(k),
                                 .scale_stride = dequantized_stride(k),
                                 .least = a->least};
    dev_gemm_side_t copy = *a;
    copy.k_first = false;
    copy.stride = dev_round_up(bytes_of(copy.dtype, k), CACHE_LINE);
    return copy;
}

void dev_gemm_place_permuted(const dev_gemm_side_t *a, const uint8_t *data, dev_gemm_side_t *copy)
{
    copy->data = data;
    copy->scales = a->quantization.group ? data + copy->stride - sizeof(float) : a->scales;
}

TEMPLATE void scatter(int64_t size, int64_t rows, const dev_gemm_t *gemm, const uint8_t *places,
                      uint8_t *to, int64_t stride)
{
    const uint8_t *from = gemm->a.data;
    const int64_t k = gemm->k, column_step = gemm->a.k_first ? gemm->a.stride : size;
    const int64_t row_step = gemm->a.k_first ? size : gemm->a.stride;
    for (int64_t at = 0; at < k && dev_checkpoint();)
        for (const int64_t end = DEV_MIN(at + STRETCH, k); at < end; at++) {
            const int64_t place = dev_column_place(places, at, k);
            UNROLL
            for (int64_t i = 0; i < rows; i++)
                memcpy(to + i * stride + place * size, from + i * row_step + at * column_step,
                       size);
        }
}

static void permute_dequantized(const dev_gemm_side_t *a, int64_t k, int64_t row,
                                const uint8_t *places, float *to)
{
    const int8_t *codes = (const int8_t *)a->data + row * a->stride;
    float row_scale = 1;
    for (int64_t at = 0; at < k && dev_checkpoint(); at += a->quantization.group)
        if (fabsf(scale_at(a, row, at)) > FLT_MAX / DEV_PERMUTED_SCALE)
            row_scale = DEV_PERMUTED_SCALE;
    to[dequantized_stride(k) / sizeof *to - 1] = row_scale;
    for (int64_t at = 0; at < k && dev_checkpoint();) {
        const group_t group = group_at(DEV_QINT8_G32, a, row, at);
        const float scale = group.scale / row_scale;
        for (const int64_t end = DEV_MIN(k, at + a->quantization.group); at < end; at++)
            to[dev_column_place(places, at, k)] = (float)(codes[at] - group.zero_point) * scale;
    }
}

void dev_gemm_permute_rows(const dev_gemm_t *gemm, uint8_t *to, int64_t stride)
{
    const uint8_t *places = scales_of(&gemm->b, gemm->n);
    memset(to, 0, gemm->m * stride);
    if (gemm->a.quantization.group) {
        for (int64_t i = 0; i < gemm->m; i++)
            permute_dequantized(&gemm->a, gemm->k, i, places, (float *)(to + i * stride));
        return;
    }
    UNROLL
    for (int shift = 0; shift <= 2; shift++) {
        const int64_t size = INT64_C(1) << shift;
        UNROLL
        for (int64_t rows = 1; rows <= DEV_PERMUTED_ROWS; rows++)
            if (size == bytes_of(gemm->a.dtype, 1) && rows == gemm->m)
                scatter(size, rows, gemm, places, to, stride);
    }
}
