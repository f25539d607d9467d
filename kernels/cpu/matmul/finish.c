#include "kernels/cpu/matmul/finish.h"

#include <math.h>

#include "kernels/cpu/matmul/decode.h"
#include "kernels/cpu/matmul/pack.h"

#define EXACT_BLOCKS INT64_C(8) /* decoded at a time */
#define EXACT_DEPTH  (EXACT_BLOCKS * DEV_MX_BLOCK)
#define EXACT_LANES  8

/* The qint8 scale of a line, or 1. */
static inline float line_scale(const dev_gemm_side_t *side, int64_t line)
{
    float scale = 1;
    if (side->dtype == DEV_QINT8)
        memcpy(&scale, side->scales + line * side->scale_stride, sizeof scale);
    return scale;
}

typedef struct {
    dev_word_t elements[EXACT_DEPTH]; /* as f32, without their scales */
    double scales[EXACT_BLOCKS];
} unscaled_t;

static void decode_unscaled(const dev_gemm_side_t *side, int64_t line, int64_t start, int64_t count,
                            unscaled_t *out)
{
    uint8_t ones[EXACT_BLOCKS];
    memset(ones, UNIT_SCALE, sizeof ones);
    dev_gemm_side_t rest = *side;
    rest.data += side->k_first ? start * side->stride : bytes_of(side->dtype, start);
    rest.scales = ones;
    rest.scale_stride = 0;
    memset(out->elements, 0, sizeof out->elements);
    dev_pack_lines(&rest, &(dev_pack_block_t){DEV_WORD_F32, count, 0, EXACT_DEPTH, line, 1}, 1,
                   out->elements);
    for (int64_t block = 0; block * DEV_MX_BLOCK < count; block++)
        out->scales[block] =
            dev_dtype_is_mx(side->dtype)
                ? dev_mx_tables
                      .scale[side->scales[line * side->scale_stride + start / DEV_MX_BLOCK + block]]
                : line_scale(side, line);
}

static inline double scaled(const unscaled_t *run, int64_t at)
{
    return dev_f32_from_bits(run->elements[at]) * run->scales[(size_t)at / DEV_MX_BLOCK];
}

static double exact_sum(const dev_gemm_t *gemm, int64_t row, int64_t column)
{
    double total = 0;
    for (int64_t start = 0; start < gemm->k && !isnan(total); start += EXACT_DEPTH) {
        int64_t count = DEV_MIN(EXACT_DEPTH, gemm->k - start), at = 0;
        unscaled_t a, b;
        decode_unscaled(&gemm->a, row, start, count, &a);
        decode_unscaled(&gemm->b, column, start, count, &b);
        double lanes[EXACT_LANES] = {0};
        for (; at + EXACT_LANES <= count; at += EXACT_LANES) {
            double a_scale = a.scales[at / DEV_MX_BLOCK], b_scale = b.scales[at / DEV_MX_BLOCK];
            for (int i = 0; i < EXACT_LANES; i++)
                lanes[i] += (dev_f32_from_bits(a.elements[at + i]) * a_scale) *
                            (dev_f32_from_bits(b.elements[at + i]) * b_scale);
        }
        for (; at < count; at++)
            total += scaled(&a, at) * scaled(&b, at);
        for (int i = 0; i < EXACT_LANES; i++)
            total += lanes[i];
    }
    return total;
}

/* Replaces each of `count` values that is not finite by one that rounds as the exact one would. */
__attribute__((noinline)) static vec_t repair(const dev_gemm_t *gemm, int64_t row, int64_t column,
                                              int64_t count, vec_t values, vec_t bias)
{
    for (int64_t i = 0; i < count; i++) {
        if (isfinite(values[i]))
            continue;
        double exact = exact_sum(gemm, row, column + i) + bias[i];
        values[i] = gemm->out_dtype == DEV_F32 ? (float)exact : dev_f32_round_to_odd(exact);
    }
    return values;
}

TEMPLATE void store_rounded(dev_dtype_t dtype, uint8_t *to, vec_t values)
{
    if (dtype == DEV_F16) {
        vec_store_f16(to, values);
    } else if (dtype == DEV_BF16) {
        uvec_t bits = (uvec_t)values;
        uvec_t is_nan = (uvec_t)((ivec_t)(bits & DEV_F32_MAGNITUDE) > (int32_t)DEV_F32_INF);
        uvec_t rounded = bits + ((0x7FFF + (bits >> 16 & 1)) & ~is_nan);
        vec_store_uint16(to, (rounded | (is_nan & DEV_F32_NAN)) >> 16);
    } else {
        vec_store(to, values);
    }
}

/* Entries from `column` of a row of per-column values, of which `count` are needed. */
TEMPLATE vec_t load_columns(dev_dtype_t dtype, const uint8_t *row, int64_t column, int64_t count)
{
    short_run_t padded;
    const uint8_t *from = row + bytes_of(dtype, column);
    return load_floats(dtype, count < LANES ? pad_run(dtype, from, count, &padded) : from);
}

TEMPLATE void finish_as(dev_dtype_t dtype, const dev_gemm_t *gemm, dev_gemm_tile_t tile,
                        const dev_word_t *sums, int64_t step)
{
    const bool integers = dev_word_is_integer(gemm->kind);
    const bool has_scales =
        dev_dtype_is_quantized(gemm->a.dtype) || dev_dtype_is_quantized(gemm->b.dtype);
    const bool row_scales = gemm->a.dtype == DEV_QINT8;
    const int64_t out_stride = gemm->out_stride;
    for (int64_t j = 0; j < tile.columns; j += LANES) {
        const int64_t column = tile.column + j, count = DEV_MIN(LANES, tile.columns - j);
        vec_t bias = {0}, column_scales = bias + 1;
        if (gemm->bias)
            bias = load_columns(gemm->bias_dtype, gemm->bias, column, count);
        if (gemm->b.dtype == DEV_QINT8)
            column_scales = load_columns(DEV_F32, gemm->b.scales, column, count);
        uint8_t *out = gemm->out + tile.row * out_stride + bytes_of(dtype, column);

        for (int64_t i = 0; i < tile.rows; i++) {
            vec_t values = vec_load(sums + i * step + j);
            if (dtype == DEV_INT32) {
                values = (vec_t)((uvec_t)values + (uvec_t)bias);
            } else {
                if (integers)
                    values = vec_from_int((ivec_t)values);
                if (row_scales)
                    values *= line_scale(&gemm->a, tile.row + i);
                values = vec_fma(values, column_scales, bias);
                if (has_scales && vec_any(((uvec_t)values & DEV_F32_INF) == DEV_F32_INF))
                    values = repair(gemm, tile.row + i, column, count, values, bias);
            }
            if (count == LANES) {
                store_rounded(dtype, out + i * out_stride, values);
            } else {
                uint8_t whole[VECTOR_BYTES];
                store_rounded(dtype, whole, values);
                memcpy(out + i * out_stride, whole, bytes_of(dtype, count));
            }
        }
    }
}

void dev_gemm_finish(const dev_gemm_t *gemm, dev_gemm_tile_t tile, const dev_word_t *sums,
                     int64_t step)
{
    switch (gemm->out_dtype) {
    case DEV_F16:
        finish_as(DEV_F16, gemm, tile, sums, step);
        break;
    case DEV_BF16:
        finish_as(DEV_BF16, gemm, tile, sums, step);
        break;
    case DEV_INT32:
        finish_as(DEV_INT32, gemm, tile, sums, step);
        break;
    default:
        finish_as(DEV_F32, gemm, tile, sums, step);
    }
}
