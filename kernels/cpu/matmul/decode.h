/* From an operand's bytes to vectors of words, in registers. */
#ifndef DEV_KERNELS_CPU_MATMUL_DECODE_H
#define DEV_KERNELS_CPU_MATMUL_DECODE_H

#include "kernels/cpu/simd/simd.h"

/* Every way to decode, as X(kind of word, family of types). qint8 decodes as int8: its scales are
 * applied to the finished sums. Only B can be qint4, so no lines of that are packed. */
#define AXPY_FORMATS(X) X(F32, F32) X(F32, F16) X(F32, BF16) X(F32, INT8) X(INT16_PAIR, INT8)
#define BLOCK_FORMATS(X, kind)                                                                     \
    X(kind, MXFP8) X(kind, MXFP8_E5M2) X(kind, MXFP4) X(kind, QINT8_G32) X(kind, FP8) X(kind, HIF8)

#if DEV_ISA_HAS_INT8_QUADS(DEV_ISA_LEVEL)
#define IF_QUADS(formats) formats
#else
#define IF_QUADS(formats)
#endif
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
#define IF_BF16(formats) formats
#else
#define IF_BF16(formats)
#endif

#define COMMON_FORMATS(X) AXPY_FORMATS(X) BLOCK_FORMATS(X, F32) IF_BF16(X(BF16_PAIR, BF16))
#define DOT_FORMATS(X)    COMMON_FORMATS(X) X(F32, QINT4)
#define LINE_FORMATS(X)                                                                            \
    COMMON_FORMATS(X)                                                                              \
    IF_QUADS(X(INT8_QUAD, INT8)) IF_BF16(X(BF16_PAIR, INT8) BLOCK_FORMATS(X, BF16_PAIR))
#define STRIP_FORMATS(X) LINE_FORMATS(X) X(F32, QINT4) IF_BF16(X(BF16_PAIR, QINT4))

/* A format as one number, and the case of a switch on it that calls a template for that format. */
#define FORMAT(kind, dtype)                                                                        \
    (DEV_DTYPE_END * (int)(kind) + ((dtype) == DEV_QINT8 ? DEV_INT8 : (int)DEV_FAMILY(dtype)))
#define CASE_FORMAT(kind, dtype, function, ...)                                                    \
    case DEV_DTYPE_END *DEV_WORD_##kind + DEV_##dtype:                                             \
        function(DEV_WORD_##kind, DEV_##dtype, __VA_ARGS__);                                       \
        break;

/* Whether decoding takes a float scale and a zero point, which may be the same for a whole line. */
TEMPLATE bool has_groups(dev_dtype_t dtype)
{
    return DEV_TYPE(dtype) & DEV_FAMILY_TYPES;
}

/* Whether it is decoded DEV_MX_BLOCK elements at a time. No group starts within such a block. */
TEMPLATE bool has_blocks(dev_dtype_t dtype)
{
    return dev_dtype_is_mx(dtype) || has_groups(dtype);
}

TEMPLATE bool has_nibbles(dev_dtype_t dtype)
{
    return dtype == DEV_MXFP4 || DEV_FAMILY(dtype) == DEV_QINT4;
}

TEMPLATE int64_t bytes_of(dev_dtype_t dtype, int64_t elements)
{
    if (dtype == DEV_F32 || dtype == DEV_INT32)
        return 4 * elements;
    if (dtype == DEV_F16 || dtype == DEV_BF16)
        return 2 * elements;
    return has_nibbles(dtype) ? (elements + 1) >> 1 : elements;
}

/* A run is the least that is decoded at once: a block, or else one vector of words. */
TEMPLATE int64_t run_elements(dev_word_kind_t kind, dev_dtype_t dtype)
{
    return has_blocks(dtype) ? DEV_MX_BLOCK : LANES << dev_word_shift(kind);
}

TEMPLATE int64_t run_vectors(dev_word_kind_t kind, dev_dtype_t dtype)
{
    return (run_elements(kind, dtype) >> dev_word_shift(kind)) / LANES;
}

/* The end of a row, copied to where a whole run can be read. */
typedef struct {
    vec_t vectors[DEV_MAX(1, DEV_MX_BLOCK / VECTOR_BYTES)];
} short_run_t;

/* Returns the run that has the `elements` at `from`, then zeros. */
TEMPLATE const uint8_t *pad_run(dev_dtype_t dtype, const uint8_t *from, int64_t elements,
                                short_run_t *padded)
{
    int64_t bytes = bytes_of(dtype, elements);
    UNROLL
    for (int64_t v = 0; v < (int64_t)DEV_COUNT(padded->vectors); v++)
        padded->vectors[v] =
            vec_load_bytes(from + DEV_MIN(v * VECTOR_BYTES, bytes), bytes - v * VECTOR_BYTES);
    uint8_t *run = (uint8_t *)padded;
    if (dtype == DEV_MXFP4 && elements % 2)
        run[elements / 2] &= 0x0F;
    return run;
}

/* LANES elements of a type without blocks. */
TEMPLATE vec_t load_floats(dev_dtype_t dtype, const uint8_t *from)
{
    switch (dtype) {
    case DEV_F16:
        return vec_load_f16(from);
    case DEV_BF16:
        return (vec_t)(vec_load_uint16(from) << 16);
    case DEV_INT8:
        return vec_from_int(vec_load_int8(from));
    default:
        return vec_load(from);
    }
}

/* The same from place `at` of a row, of which only `count` need exist. The rest are zeros. */
TEMPLATE vec_t load_some_floats(dev_dtype_t dtype, const uint8_t *row, int64_t at, int64_t count)
{
    short_run_t padded;
    const uint8_t *from = row + bytes_of(dtype, at);
    return load_floats(dtype, count < LANES ? pad_run(dtype, from, count, &padded) : from);
}

/* What a block is decoded with: the code of an MX scale, or else the other two. */
typedef struct {
    uint8_t code;
    float scale;
    int32_t zero_point;
} group_t;

/* Each word's low half, and each one's high half, from HiFloat8 in their low bytes. */
TEMPLATE void split_hif8(uvec_t codes, vec_t *out_low, vec_t *out_high)
{
    const uvec_t pairs = vec_look_up_halves(dev_mx_tables.hif8_bf16, codes);
    *out_low = (vec_t)(pairs << 16);
    *out_high = (vec_t)(pairs & 0xFFFF0000);
}

/* A block of bytes, as f32. The scale of fp8 is 256 times the group's: see decoding_factor(). */
TEMPLATE void load_group_bytes(dev_dtype_t dtype, const uint8_t *from, group_t group,
                               vec_t out[BLOCK_VECTORS])
{
    if (dtype == DEV_FP8) {
        vec_load_e4m3(from, group.scale, out);
        return;
    }
    UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v++) {
        const ivec_t codes = vec_load_int8(from + v * LANES);
        vec_t unused;
        if (dtype == DEV_HIF8)
            split_hif8((uvec_t)codes, &out[v], &unused);
        else
            out[v] = vec_from_int(codes - group.zero_point);
        out[v] *= group.scale;
    }
}

/* A run along K, as f32 or as integers. `group` matters to the types with blocks only. */
TEMPLATE void load_run(dev_word_kind_t kind, dev_dtype_t dtype, const uint8_t *from, group_t group,
                       vec_t out[BLOCK_VECTORS])
{
    if (dtype == DEV_MXFP4)
        vec_load_e2m1(from, group.code, out);
    else if (dtype == DEV_MXFP8)
        vec_load_e4m3(from, dev_mx_tables.scale_by_256[group.code], out);
    else if (dtype == DEV_MXFP8_E5M2)
        vec_load_e5m2(from, group.code, out);
    else if (has_groups(dtype))
        load_group_bytes(dtype, from, group, out);
    else if (kind == DEV_WORD_F32)
        out[0] = load_floats(dtype, from);
    else
        out[0] = kind == DEV_WORD_INT16_PAIR ? vec_load_int8_pairs(from) : vec_load(from);
}

/* One word of each of LANES lines of an operand stored K-first. Only `rows` stored rows and
 * `lines` lines exist; either may be more than is needed. */
TEMPLATE vec_t load_across(dev_word_kind_t kind, dev_dtype_t dtype, const uint8_t *from,
                           int64_t stride, int64_t rows, int64_t lines)
{
    const int count = 1 << dev_word_shift(kind), bits = 32 / count;
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
    if (kind == DEV_WORD_BF16_PAIR && dtype == DEV_BF16 && rows >= count) {
        short_run_t even, odd;
        if (lines >= LANES)
            return vec_load_bf16_pairs(from, from + stride);
        return vec_load_bf16_pairs(pad_run(dtype, from, lines, &even),
                                   pad_run(dtype, from + stride, lines, &odd));
    }
#endif
    uvec_t word = {0};
    UNROLL
    for (int i = 0; i < count; i++) {
        if (i >= rows)
            continue;
        short_run_t padded;
        const uint8_t *run = from + i * stride;
        if (lines < LANES)
            run = pad_run(dtype, run, lines, &padded);
        uvec_t top = dev_word_is_integer(kind) ? (uvec_t)vec_load_int8(run) << (32 - bits)
                                               : (uvec_t)load_floats(dtype, run);
        word |= top >> (32 - bits * (i + 1));
    }
    return (vec_t)word;
}

#endif
