/* simd.h's functions for Arm's NEON: 32 registers of 4 words. */
#include <arm_neon.h>

#define MICRO_ROWS    6
#define MICRO_VECTORS 4
#define DOT_ROWS      4
#define DOT_COLUMNS   2

TEMPLATE vec_t vec_splat(dev_word_t word)
{
    return (vec_t)vdupq_n_u32(word);
}

TEMPLATE vec_t vec_fma(vec_t a, vec_t b, vec_t sum)
{
    return (vec_t)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
}

/* The int16 hold int8 values, so each product fits an int16 too. */
TEMPLATE vec_t vec_madd_int16(vec_t a, vec_t b, vec_t sum)
{
    return (vec_t)vpadalq_s16((int32x4_t)sum, vmulq_s16((int16x8_t)a, (int16x8_t)b));
}

#if DEV_ISA_LEVEL >= DEV_LEVEL_NEON_DOT
TEMPLATE vec_t vec_madd_int8(vec_t a, vec_t b, vec_t sum)
{
    return (vec_t)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
}

#define MADD_INT8_LANE(a, lane, b, sum)                                                            \
    (vec_t) vdotq_laneq_s32((int32x4_t)(sum), (int8x16_t)(b), (int8x16_t)(a), lane)

/* The instruction takes its lane as an immediate. */
TEMPLATE vec_t vec_madd_int8_lane(vec_t a, int lane, vec_t b, vec_t sum)
{
    return lane == 0   ? MADD_INT8_LANE(a, 0, b, sum)
           : lane == 1 ? MADD_INT8_LANE(a, 1, b, sum)
           : lane == 2 ? MADD_INT8_LANE(a, 2, b, sum)
                       : MADD_INT8_LANE(a, 3, b, sum);
}
#endif

/* As vec_madd(), with one lane of `a` for all. A multiply takes a lane at no cost. */
TEMPLATE vec_t vec_madd_lane(dev_word_kind_t kind, vec_t a, int lane, vec_t b, vec_t sum)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_NEON_DOT
    if (kind == DEV_WORD_INT8_QUAD)
        return vec_madd_int8_lane(a, lane, b, sum);
#endif
    return kind == DEV_WORD_F32 ? vec_fma(b, (vec_t)vdupq_n_f32(a[lane]), sum)
                                : vec_madd_int16(vec_splat(((uvec_t)a)[lane]), b, sum);
}

TEMPLATE vec_t from_f16(uint16x4_t halves)
{
    return (vec_t)vcvt_f32_f16(vreinterpret_f16_u16(halves));
}

TEMPLATE vec_t vec_load_f16(const uint8_t *from)
{
    return from_f16(vreinterpret_u16_u8(vld1_u8(from)));
}

TEMPLATE uvec_t vec_load_uint16(const uint8_t *from)
{
    return (uvec_t)vmovl_u16(vreinterpret_u16_u8(vld1_u8(from)));
}

TEMPLATE ivec_t vec_load_int8(const uint8_t *from)
{
    dev_word_t four;
    memcpy(&four, from, sizeof four);
    return (ivec_t)vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(four)))));
}

TEMPLATE vec_t vec_load_int8_pairs(const uint8_t *from)
{
    return (vec_t)vmovl_s8(vreinterpret_s8_u8(vld1_u8(from)));
}

TEMPLATE vec_t vec_from_int(ivec_t integers)
{
    return (vec_t)vcvtq_f32_s32((int32x4_t)integers);
}

TEMPLATE void vec_store_f16(uint8_t *to, vec_t floats)
{
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)floats)));
}

TEMPLATE void vec_store_uint16(uint8_t *to, uvec_t words)
{
    vst1_u8(to, vreinterpret_u8_u16(vmovn_u32((uint32x4_t)words)));
}

TEMPLATE hvec_t vec_max_int16(hvec_t a, hvec_t b)
{
    return (hvec_t)vmaxq_s16((int16x8_t)a, (int16x8_t)b);
}

TEMPLATE bool vec_any(ivec_t mask)
{
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

TEMPLATE float vec_sum(vec_t floats)
{
    return vaddvq_f32((float32x4_t)floats);
}

TEMPLATE void vec_transpose_four(const dev_word_t *from, vec_t out[4])
{
    uint32x4x4_t columns = vld4q_u32(from);
    UNROLL
    for (int i = 0; i < 4; i++)
        out[i] = (vec_t)columns.val[i];
}

TEMPLATE void vec_scale_f16(uvec_t halves, float scale, vec_t out[2])
{
    out[0] = from_f16(vget_low_u16((uint16x8_t)halves)) * scale;
    out[1] = (vec_t)vcvt_high_f32_f16((float16x8_t)halves) * scale;
}

TEMPLATE void vec_split_f16(uvec_t pairs, vec_t *out_low, vec_t *out_high)
{
    *out_low = from_f16(vmovn_u32((uint32x4_t)pairs));
    *out_high = from_f16(vshrn_n_u32((uint32x4_t)pairs, 16));
}

TEMPLATE vec_t vec_from_e2m1(uvec_t codes)
{
    /* An index past the table gives 0, which fills the low half of each word. */
    uint8x16_t places = (uint8x16_t)((codes & 15) * 0x01010000 + 0x1000FFFF);
    const uint8_t *table = dev_mx_tables.e2m1_bf16[UNIT_SCALE];
    return (vec_t)vqtbl2q_u8((uint8x16x2_t){{vld1q_u8(table), vld1q_u8(table + 16)}}, places);
}

/* Sixteen codes, a byte each. */
TEMPLATE void look_up_codes(uint8x16_t codes, const uint8_t bf16[32], float scale, vec_t out[4])
{
    uint8x16_t low = vqtbl1q_u8(vld1q_u8(bf16), codes);
    uint8x16_t high = vqtbl1q_u8(vld1q_u8(bf16 + 16), codes);
    const uint16x8_t halves[2] = {(uint16x8_t)vzip1q_u8(low, high),
                                  (uint16x8_t)vzip2q_u8(low, high)};
    UNROLL
    for (int64_t v = 0; v < 2; v++) {
        out[2 * v] = (vec_t)vzip1q_u16(vdupq_n_u16(0), halves[v]) * scale;
        out[2 * v + 1] = (vec_t)vzip2q_u16(vdupq_n_u16(0), halves[v]) * scale;
    }
}

TEMPLATE void vec_load_e2m1(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    uint8x16_t pairs = vld1q_u8(from), even = pairs & 15, odd = pairs >> 4;
    look_up_codes(vzip1q_u8(even, odd), dev_mx_tables.e2m1_bf16[scale], 1, out);
    look_up_codes(vzip2q_u8(even, odd), dev_mx_tables.e2m1_bf16[scale], 1, out + 4);
}

TEMPLATE void vec_look_up_nibbles(const uint8_t *from, const float values[16],
                                  const uint8_t bf16[32], float scale, vec_t out[BLOCK_VECTORS])
{
    (void)values;
    uint8x16_t pairs = vld1q_u8(from);
    look_up_codes(pairs & 15, bf16, scale, out);
    look_up_codes(pairs >> 4, bf16, scale, out + 4);
}

TEMPLATE int nibble_source(int place)
{
    return place % 16 * 2 + place / 16;
}
