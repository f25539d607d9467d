/* simd.h's functions in plain C, on the 128-bit vectors that every 64-bit CPU has. */

#define MICRO_ROWS    6
#define MICRO_VECTORS 2
#define DOT_ROWS      2
#define DOT_COLUMNS   2

TEMPLATE vec_t vec_splat(dev_word_t word)
{
    return (vec_t)(uvec_t){word, word, word, word};
}

TEMPLATE vec_t vec_fma(vec_t a, vec_t b, vec_t sum)
{
    return a * b + sum;
}

/* The int16 hold int8 values, so each product fits an int16 too. */
TEMPLATE vec_t vec_madd_int16(vec_t a, vec_t b, vec_t sum)
{
    uvec_t products = (uvec_t)((hvec_t)a * (hvec_t)b);
    return (vec_t)((ivec_t)sum + ((ivec_t)products >> 16) + ((ivec_t)(products << 16) >> 16));
}

/* Decodes the low half of each word. */
TEMPLATE vec_t from_f16(uvec_t halves)
{
    /* The magnitude's bits, moved into an f32, are 2^-112 of it. Subnormals go by way of 2^-14. */
    uvec_t moved = (halves & 0x7FFF) << 13, normal = moved + (112 << 23);
    uvec_t subnormal = (uvec_t)((vec_t)(normal + (1 << 23)) - 0x1p-14F);
    uvec_t is_subnormal = (uvec_t)((ivec_t)moved < (1 << 23));
    uvec_t is_special = (uvec_t)((ivec_t)moved >= (31 << 23));
    return (vec_t)((subnormal & is_subnormal) | (normal & ~is_subnormal) |
                   (is_special & DEV_F32_INF) | (halves & 0x8000) << 16);
}

TEMPLATE uvec_t vec_load_uint16(const uint8_t *from)
{
    uint16_t halves[LANES];
    memcpy(halves, from, sizeof halves);
    return (uvec_t){halves[0], halves[1], halves[2], halves[3]};
}

TEMPLATE vec_t vec_load_f16(const uint8_t *from)
{
    return from_f16(vec_load_uint16(from));
}

TEMPLATE void vec_split_f16(uvec_t pairs, vec_t *out_low, vec_t *out_high)
{
    *out_low = from_f16(pairs);
    *out_high = from_f16(pairs >> 16);
}

TEMPLATE vec_t vec_from_e2m1(uvec_t codes)
{
    const float *values = dev_mx_tables.e2m1[UNIT_SCALE];
    codes &= 15;
    return (vec_t){values[codes[0]], values[codes[1]], values[codes[2]], values[codes[3]]};
}

TEMPLATE ivec_t vec_load_int8(const uint8_t *from)
{
    return (ivec_t){(int8_t)from[0], (int8_t)from[1], (int8_t)from[2], (int8_t)from[3]};
}

TEMPLATE vec_t vec_load_int8_pairs(const uint8_t *from)
{
    int16_t halves[2 * LANES];
    for (int i = 0; i < 2 * LANES; i++)
        halves[i] = (int16_t)(int8_t)from[i];
    return vec_load(halves);
}

TEMPLATE vec_t vec_from_int(ivec_t integers)
{
    return (vec_t){(float)integers[0], (float)integers[1], (float)integers[2], (float)integers[3]};
}

TEMPLATE void vec_store_uint16(uint8_t *to, uvec_t words)
{
    uint16_t halves[LANES];
    for (int i = 0; i < LANES; i++)
        halves[i] = (uint16_t)words[i];
    memcpy(to, halves, sizeof halves);
}

TEMPLATE void vec_store_f16(uint8_t *to, vec_t floats)
{
    uvec_t codes = {0};
    for (int i = 0; i < LANES; i++)
        codes[i] = dev_f16_from_f32(floats[i]);
    vec_store_uint16(to, codes);
}

TEMPLATE hvec_t vec_max_int16(hvec_t a, hvec_t b)
{
    hvec_t greater = a > b;
    return (a & greater) | (b & ~greater);
}

TEMPLATE bool vec_any(ivec_t mask)
{
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
}

TEMPLATE float vec_sum(vec_t floats)
{
    return (floats[0] + floats[2]) + (floats[1] + floats[3]);
}

TEMPLATE void vec_transpose_four(const dev_word_t *from, vec_t out[4])
{
    UNROLL
    for (int i = 0; i < 4; i++)
        out[i] =
            (vec_t)(uvec_t){from[i], from[i + LANES], from[i + 2 * LANES], from[i + 3 * LANES]};
}

TEMPLATE void look_up_bytes(const float values[256], const uint8_t *from, float scale,
                            vec_t out[BLOCK_VECTORS])
{
    UNROLL
    for (int v = 0; v < BLOCK_VECTORS; v++, from += LANES)
        out[v] =
            (vec_t){values[from[0]], values[from[1]], values[from[2]], values[from[3]]} * scale;
}

TEMPLATE void vec_load_e4m3(const uint8_t *from, float scale_by_256, vec_t out[BLOCK_VECTORS])
{
    look_up_bytes(dev_mx_tables.e4m3_over_256, from, scale_by_256, out);
}

TEMPLATE void vec_load_e5m2(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    look_up_bytes(dev_mx_tables.e5m2, from, dev_mx_tables.scale[scale], out);
}

TEMPLATE void vec_look_up_nibbles(const uint8_t *from, const float values[16],
                                  const uint8_t bf16[32], float scale, vec_t out[BLOCK_VECTORS])
{
    (void)bf16;
    UNROLL
    for (int v = 0; v < BLOCK_VECTORS; v++, from += LANES / 2)
        out[v] = scale * (vec_t){values[from[0] & 15], values[from[0] >> 4], values[from[1] & 15],
                                 values[from[1] >> 4]};
}

TEMPLATE void vec_load_e2m1(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    vec_look_up_nibbles(from, dev_mx_tables.e2m1[scale], dev_mx_tables.e2m1_bf16[scale], 1, out);
}

TEMPLATE int nibble_source(int place)
{
    return place;
}
