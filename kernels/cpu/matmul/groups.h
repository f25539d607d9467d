/* Reads the scales and zero points of a quantised operand. */
#ifndef DEV_KERNELS_CPU_MATMUL_GROUPS_H
#define DEV_KERNELS_CPU_MATMUL_GROUPS_H

#include "kernels/cpu/matmul/decode.h"

/* An element's place, shifted right by this, is the number of its group. */
static inline int group_shift(const dev_gemm_side_t *side)
{
    return side->quantization.group ? __builtin_ctz(side->quantization.group) : 62;
}

static inline const uint8_t *scales_of(const dev_gemm_side_t *side, int64_t line)
{
    return side->scales + line * side->scale_stride;
}

static inline const uint8_t *zero_points_of(const dev_gemm_side_t *side, int64_t line)
{
    return scales_of(side, line) + side->zeros_offset;
}

/* What decoding multiplies by is this times the scale, since e4m3 is read as an f16. */
TEMPLATE float decoding_factor(dev_dtype_t dtype)
{
    return dtype == DEV_FP8 ? 256 : 1;
}

/* ---- One at a time --------------------------------------------------------------------------- */

/* The scale of the element in place `at` of a line, or 1. */
static inline float scale_at(const dev_gemm_side_t *side, int64_t line, int64_t at)
{
    const dev_dtype_t dtype = side->quantization.scale_dtype;
    if (!side->scales)
        return 1;
    const uint8_t *from = scales_of(side, line) + bytes_of(dtype, at >> group_shift(side));
    if (dtype == DEV_UINT8)
        return dev_mx_tables.scale[*from];
    float scale;
    uint16_t half;
    if (dtype == DEV_F32) {
        memcpy(&scale, from, sizeof scale);
        return scale;
    }
    memcpy(&half, from, sizeof half);
    return dtype == DEV_F16 ? dev_f16_to_f32(half) : dev_bf16_to_f32(half);
}

/* For a type with a byte an element, or an MX one. */
TEMPLATE group_t group_at(dev_dtype_t dtype, const dev_gemm_side_t *side, int64_t line, int64_t at)
{
    group_t group = {UNIT_SCALE, decoding_factor(dtype), 0};
    if (dev_dtype_is_mx(dtype) && !side->unscaled)
        group.code = scales_of(side, line)[at / DEV_MX_BLOCK];
    if (has_groups(dtype) && !side->unscaled)
        group.scale *= scale_at(side, line, at);
    if (dtype == DEV_QINT8_G32 && side->quantization.zero_points)
        /* NOLINTNEXTLINE(bugprone-signed-char-misuse,cert-str34-c): it is a signed number */
        group.zero_point = (int8_t)zero_points_of(side, line)[at >> group_shift(side)];
    return group;
}

/* ---- LANES at a time, from group `first`. Those past the line's last may be anything --------- */

TEMPLATE const uint8_t *readable(const dev_gemm_side_t *side, const uint8_t *from,
                                 short_run_t *padded)
{
    if (__builtin_expect(side->scales_end - from >= VECTOR_BYTES, 1))
        return from;
    return pad_run(DEV_INT8, from, side->scales_end - from, padded);
}

/* What decoding multiplies by. */
TEMPLATE vec_t load_scales(dev_dtype_t dtype, const dev_gemm_side_t *side, int64_t line,
                           int64_t first)
{
    const dev_dtype_t scale_dtype = side->quantization.scale_dtype;
    if (side->unscaled)
        return (vec_t){0} + decoding_factor(dtype);
    short_run_t padded;
    const uint8_t *from = scales_of(side, line) + first * (scale_dtype == DEV_F32 ? 4 : 2);
    return load_floats(scale_dtype, readable(side, from, &padded)) * decoding_factor(dtype);
}

TEMPLATE ivec_t load_zero_points(dev_dtype_t dtype, const dev_gemm_side_t *side, int64_t line,
                                 int64_t first)
{
    if (!side->quantization.zero_points)
        return (ivec_t){0} + (dtype == DEV_QINT4 ? DEV_UINT4_ZERO : 0);
    short_run_t padded;
    const ivec_t bytes = vec_load_int8(readable(side, zero_points_of(side, line) + first, &padded));
    return dtype == DEV_QINT4 ? bytes & 15 : bytes;
}

TEMPLATE bool has_zero_points(dev_dtype_t dtype)
{
    return dtype == DEV_QINT4 || dtype == DEV_QINT8_G32;
}

#endif
