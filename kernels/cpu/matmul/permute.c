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

TEMPLATE void scatter(int64_t size, const uint8_t *from, int64_t step, int64_t first, int64_t end,
                      int64_t k, const uint8_t *places, uint8_t *to)
{
#pragma GCC unroll 4
    for (int64_t at = first; at < end; at++)
        memcpy(to + dev_column_place(places, at, k) * size, from + at * step, size);
}

static void permute_dequantized(const dev_gemm_side_t *a, int64_t k, const uint8_t *places,
                                float *to)
{
    const int8_t *codes = (const int8_t *)a->data;
    float row_scale = 1;
    for (int64_t at = 0; at < k && dev_checkpoint(); at += a->quantization.group)
        if (fabsf(scale_at(a, 0, at)) > FLT_MAX / DEV_PERMUTED_SCALE)
            row_scale = DEV_PERMUTED_SCALE;
    memset(to, 0, k * sizeof *to);
    to[dequantized_stride(k) / sizeof *to - 1] = row_scale;
    for (int64_t at = 0; at < k && dev_checkpoint();) {
        const group_t group = group_at(DEV_QINT8_G32, a, 0, at);
        const float scale = group.scale / row_scale;
        for (const int64_t end = DEV_MIN(k, at + a->quantization.group); at < end; at++)
            to[dev_column_place(places, at, k)] = (float)(codes[at] - group.zero_point) * scale;
    }
}

void dev_gemm_permute_row(const dev_gemm_t *gemm, uint8_t *to)
{
    const dev_gemm_side_t *a = &gemm->a;
    const uint8_t *places = scales_of(&gemm->b, gemm->n);
    const int64_t k = gemm->k;
    if (a->quantization.group) {
        permute_dequantized(a, k, places, (float *)to);
        return;
    }
    const int64_t size = bytes_of(a->dtype, 1), step = a->k_first ? a->stride : size;
    memset(to, 0, k * size);
    for (int64_t first = 0; first < k && dev_checkpoint(); first += STRETCH) {
        const int64_t end = DEV_MIN(first + STRETCH, k);
        if (size == 1)
            scatter(1, a->data, step, first, end, k, places, to);
        else if (size == 2)
            scatter(2, a->data, step, first, end, k, places, to);
        else
            scatter(4, a->data, step, first, end, k, places, to);
    }
}
