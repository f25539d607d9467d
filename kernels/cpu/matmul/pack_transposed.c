/* Packs strips from an operand stored K-last. The stored bytes are transposed first, 32 bits at a
 * time, and decoded after: for fp4 that is an eighth of the shuffling of the other order. */
#include "kernels/cpu/matmul/groups.h"
#include "kernels/cpu/matmul/pack.h"

#define MOST_GROUPS (2 * DEV_BLOCK_DEPTH / DEV_MX_BLOCK) /* in a block of bf16 pairs */

/* A group of each line of a strip. */
typedef struct {
    vec_t scales;
    ivec_t zero_points;
} groups_t;

/* The elements in 32 stored bits. */
TEMPLATE int64_t stored_elements(dev_dtype_t dtype)
{
    return 32 / bytes_of(dtype, 8);
}

/* Each lane's stored elements as f32, in order, with that lane's group if they have one. */
TEMPLATE void expand_to_floats(dev_dtype_t dtype, uvec_t stored, groups_t groups, vec_t out[8])
{
    if (dtype == DEV_BF16) {
        out[0] = (vec_t)(stored << 16);
        out[1] = (vec_t)(stored & 0xFFFF0000);
    } else if (dtype == DEV_F16) {
        vec_split_f16(stored, &out[0], &out[1]);
    } else if (dtype == DEV_MXFP8_E5M2) {
        vec_split_f16(stored << 8 & 0xFF00FF00, &out[0], &out[2]);
        vec_split_f16(stored & 0xFF00FF00, &out[1], &out[3]);
    } else if (dtype == DEV_HIF8) {
        split_hif8(stored, &out[0], &out[2]);
        split_hif8(stored >> 8, &out[1], &out[3]);
    } else if (dtype == DEV_MXFP8 || dtype == DEV_FP8) {
        vec_split_f16(e4m3_to_f16(stored << 8), &out[0], &out[2]);
        vec_split_f16(e4m3_to_f16(stored), &out[1], &out[3]);
    }
    UNROLL
    for (int i = 0; i < stored_elements(dtype); i++) {
        if (dtype == DEV_INT8 || dtype == DEV_QINT8_G32)
            out[i] = vec_from_int(((ivec_t)(stored << (24 - 8 * i)) >> 24) - groups.zero_points);
        if (dtype == DEV_QINT4)
            out[i] = vec_from_int((ivec_t)(stored >> 4 * i & 15) - groups.zero_points);
        if (dtype == DEV_MXFP4)
            out[i] = vec_from_e2m1(stored >> 4 * i);
        if (has_blocks(dtype))
            out[i] *= groups.scales;
    }
}

/* Stores the words that each lane's 32 stored bits make, a vector for each. */
TEMPLATE void expand(dev_word_kind_t kind, dev_dtype_t dtype, uvec_t stored, groups_t groups,
                     dev_word_t *to, least_t *least)
{
    const int64_t words = stored_elements(dtype) >> dev_word_shift(kind);
    if (words == 1) {
        least_note_pairs(kind, (vec_t)stored, least);
        vec_store(to, (vec_t)stored);
        return;
    }
    if (kind == DEV_WORD_INT16_PAIR) {
        uvec_t even = (uvec_t)((hvec_t)(stored << 8) >> 8), odd = (uvec_t)((hvec_t)stored >> 8);
        vec_store(to, (vec_t)((even & 0xFFFF) | odd << 16));
        vec_store(to + LANES, (vec_t)(even >> 16 | (odd & 0xFFFF0000)));
        return;
    }
    vec_t floats[8];
    expand_to_floats(dtype, stored, groups, floats);
    UNROLL
    for (int64_t w = 0; w < words; w++) {
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
        if (kind == DEV_WORD_BF16_PAIR) {
            least_note(kind, floats[2 * w], least);
            least_note(kind, floats[2 * w + 1], least);
            vec_store(to + w * LANES, vec_to_bf16_pairs(floats[2 * w], floats[2 * w + 1]));
            continue;
        }
#endif
        vec_store(to + w * LANES, floats[w]);
    }
}

/* A square of stored words, with zeros past `lines` and `elements`. Copying them first reads each
 * cache line once, however the rows' stride makes them collide in L1. */
TEMPLATE void stage_square(dev_dtype_t dtype, const uint8_t *from, int64_t stride, int64_t lines,
                           int64_t elements, dev_word_t square[LANES * LANES])
{
    if (lines == LANES && elements >= LANES * stored_elements(dtype)) {
        UNROLL
        for (int64_t line = 0; line < LANES; line++, from += stride)
            vec_store(square + line * LANES, vec_load(from));
        return;
    }
    for (int64_t line = 0; line < LANES; line++) {
        uint8_t *to = (uint8_t *)(square + line * LANES);
        vec_store(to, line < lines ? vec_load_bytes(from + line * stride, bytes_of(dtype, elements))
                                   : (vec_t){0});
        if (dtype == DEV_MXFP4 && elements % 2 && elements / 2 < VECTOR_BYTES)
            to[elements / 2] &= 0x0F;
    }
}

static void gather_mx_scales(const dev_gemm_side_t *side, const dev_pack_block_t *strip,
                             groups_t out[MOST_GROUPS])
{
    const float *values =
        side->dtype == DEV_MXFP8 ? dev_mx_tables.scale_by_256 : dev_mx_tables.scale;
    const int64_t blocks = dev_divide_up(dev_pack_elements(strip), DEV_MX_BLOCK);
    const int64_t first = dev_pack_first_element(strip) / DEV_MX_BLOCK;
    const int64_t scaled_lines = side->unscaled ? 0 : strip->lines;
    for (int64_t block = 0; scaled_lines < LANES && block < blocks; block++)
        out[block].scales = (vec_t){0} + values[UNIT_SCALE];
    for (int64_t line = 0; line < scaled_lines; line++) {
        const uint8_t *from = scales_of(side, strip->first_line + line) + first;
        prefetch_to_l2(from, CACHE_LINE);
        for (int64_t block = 0; block < blocks; block++)
            out[block].scales[line] = values[from[block]];
    }
}

/* Gives the groups from the one that the strip starts in. */
TEMPLATE void gather_groups(dev_dtype_t dtype, const dev_gemm_side_t *side,
                            const dev_pack_block_t *strip, groups_t out[MOST_GROUPS])
{
    const int64_t start = dev_pack_first_element(strip), first = start >> group_shift(side);
    const int64_t count = ((start + dev_pack_elements(strip) - 1) >> group_shift(side)) - first + 1;
    for (int64_t done = 0; done < count; done += LANES) {
        alignas(CACHE_LINE) dev_word_t scales[LANES * LANES], zero_points[LANES * LANES];
        for (int64_t i = 0; i < LANES; i++) {
            const int64_t line = strip->first_line + DEV_MIN(i, strip->lines - 1);
            prefetch_to_l2(scales_of(side, line), LANES * side->scale_stride);
            vec_store(scales + i * LANES,
                      i < strip->lines ? load_scales(dtype, side, line, first + done) : (vec_t){0});
            vec_store(zero_points + i * LANES,
                      (vec_t)load_zero_points(dtype, side, line, first + done));
        }
        for (int64_t i = 0; i < LANES && done + i < count; i += 4) {
            vec_t four[2][4];
            vec_transpose_four(scales + i, four[0]);
            vec_transpose_four(zero_points + i, four[1]);
            UNROLL
            for (int j = 0; j < 4; j++)
                out[done + i + j] = (groups_t){four[0][j], (ivec_t)four[1][j]};
        }
    }
}

TEMPLATE void pack_strip(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_side_t *side,
                         const dev_pack_block_t *strip, dev_word_t *to)
{
    const int64_t each = stored_elements(dtype), words = each >> dev_word_shift(kind);
    const int64_t elements = dev_pack_elements(strip), stride = side->stride, lines = strip->lines;
    const int64_t padded = dev_pack_used_depth(strip) << dev_word_shift(kind);
    const uint8_t *from =
        side->data + strip->first_line * stride + bytes_of(dtype, dev_pack_first_element(strip));
    const int shift = group_shift(side);
    const int64_t into_group = dev_pack_first_element(strip) & ((INT64_C(1) << shift) - 1);
    groups_t all_groups[MOST_GROUPS];
    if (dev_dtype_is_mx(dtype))
        gather_mx_scales(side, strip, all_groups);
    if (has_groups(dtype))
        gather_groups(dtype, side, strip, all_groups);

    least_t least = LEAST_START;
    for (int64_t at = 0; at < padded;) {
        alignas(CACHE_LINE) dev_word_t square[LANES * LANES];
        stage_square(dtype, from + bytes_of(dtype, at), stride, lines, elements - at, square);
        for (int64_t column = 0; column < LANES && at < padded; column += 4, at += 4 * each) {
            vec_t stored[4] = {{0}};
            if (has_blocks(dtype) || at < elements) /* a short K of floats is mostly padding */
                vec_transpose_four(square + column, stored);
            groups_t groups = {{0}, {0}};
            if (has_blocks(dtype))
                groups.scales = all_groups[(into_group + at) >> shift].scales;
            if (has_zero_points(dtype))
                groups.zero_points = all_groups[(into_group + at) >> shift].zero_points;
            UNROLL
            for (int i = 0; i < 4; i++, to += words * LANES)
                expand(kind, dtype, (uvec_t)stored[i], groups, to, &least);
        }
    }
    least_publish(kind, side, least);
}

void dev_pack_transposed(const dev_gemm_side_t *side, const dev_pack_block_t *block,
                         int64_t strip_step, dev_word_t *to)
{
    for (int64_t line = 0; line < block->lines; line += LANES, to += strip_step) {
        dev_pack_block_t strip = *block;
        strip.first_line += line;
        strip.lines = DEV_MIN(LANES, block->lines - line);
#define PACK(kind, dtype) CASE_FORMAT(kind, dtype, pack_strip, side, &strip, to)
        switch (FORMAT(block->kind, side->dtype)) {
            STRIP_FORMATS(PACK)
        }
#undef PACK
    }
}
