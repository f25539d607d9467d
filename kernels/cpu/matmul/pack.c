#include "kernels/cpu/matmul/pack.h"

#include "kernels/cpu/matmul/decode.h"

#define STAGE_DEPTH INT64_C(64) /* words of LANES lines that are decoded before transposing them   \
                                 */
#define BAND_DEPTH INT64_C(8)   /* words that are read across all panels of a K-first B at once */

/* Where decoded vectors go. Along K, a row is a line; across, it is a word of K. */
typedef struct {
    dev_word_t *to;
    int64_t row_step, vector_step;
} target_t;

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
/* Magnitudes are tracked less one, so that zero becomes the greatest. */
TEMPLATE void note_least(uvec_t floats, uvec_t *least)
{
    *least = vec_min_unsigned(*least, (floats & DEV_F32_MAGNITUDE) - 1);
}

TEMPLATE void note_least_of_pairs(vec_t pairs, uvec_t *least)
{
    note_least((uvec_t)pairs << 16, least);
    note_least((uvec_t)pairs & 0xFFFF0000, least);
}

TEMPLATE void publish_least(const dev_gemm_side_t *side, uvec_t least)
{
    uint32_t known = atomic_load_explicit(side->least, memory_order_relaxed);
    if (!vec_any(least < known - 1))
        return;
    for (int i = 0; i < LANES; i++)
        while (least[i] < known - 1 &&
               !atomic_compare_exchange_weak(side->least, &known, least[i] + 1))
            continue;
}

/* Every int8, and every scaled MX element that is not subnormal, is exactly a bf16. */
TEMPLATE vec_t load_bf16_pairs(dev_dtype_t dtype, const uint8_t *from, uint8_t scale, uvec_t *least)
{
    if (dtype == DEV_BF16) {
        note_least_of_pairs(vec_load(from), least);
        return vec_load(from);
    }
    vec_t floats[2];
    load_run(DEV_WORD_F32, dtype, from, scale, floats);
    if (dtype == DEV_INT8)
        floats[1] = load_floats(dtype, from + LANES);
    note_least((uvec_t)floats[0], least);
    note_least((uvec_t)floats[1], least);
    return vec_high_halves(floats[0], floats[1]);
}
#endif

TEMPLATE void decode_run(dev_word_kind_t kind, dev_dtype_t dtype, const uint8_t *from,
                         uint8_t scale, dev_word_t *to, int64_t vector_step, uvec_t *least)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
    if (kind == DEV_WORD_BF16_PAIR) {
        vec_store(to, load_bf16_pairs(dtype, from, scale, least));
        return;
    }
#endif
    (void)least;
    vec_t words[BLOCK_VECTORS];
    load_run(kind, dtype, from, scale, words);
    UNROLL
    for (int64_t v = 0; v < run_vectors(kind, dtype); v++)
        vec_store(to + v * vector_step, words[v]);
}

/* Decodes lines that are stored K-last, up to the end of the run that holds their last element. */
TEMPLATE void decode_along(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_side_t *side,
                           const dev_pack_block_t *block, target_t target, uvec_t *least)
{
    const int64_t run = run_elements(kind, dtype), run_bytes = bytes_of(dtype, run);
    const int64_t run_step = run_vectors(kind, dtype) * target.vector_step;
    const int64_t first = block->start << dev_word_shift(kind), lines = block->lines;
    const int64_t elements = DEV_MIN(block->depth << dev_word_shift(kind), block->k - first);
    const int64_t runs = elements / run, rest = elements % run;
    const int64_t stride = side->stride, scale_stride = side->scale_stride;
    const bool mx = dev_dtype_is_mx(dtype);
    const uint8_t *data = side->data + block->first_line * stride + bytes_of(dtype, first);
    const uint8_t *scales =
        mx ? side->scales + block->first_line * scale_stride + first / DEV_MX_BLOCK : NULL;

    for (int64_t r = 0; r < runs; r++)
        for (int64_t line = 0; line < lines; line++) {
            const uint8_t *from = data + line * stride + r * run_bytes;
            decode_run(kind, dtype, from, mx ? scales[line * scale_stride + r] : 0,
                       target.to + line * target.row_step + r * run_step, target.vector_step,
                       least);
        }
    for (int64_t line = 0; rest && line < lines; line++) {
        short_run_t padded;
        const uint8_t *from = data + line * stride + runs * run_bytes;
        decode_run(kind, dtype, pad_run(dtype, from, rest, &padded),
                   mx ? scales[line * scale_stride + runs] : 0,
                   target.to + line * target.row_step + runs * run_step, target.vector_step, least);
    }
}

/* Decodes lines that are stored K-first: block->depth rows, with zeros past K. */
TEMPLATE void decode_across(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_side_t *side,
                            const dev_pack_block_t *block, target_t target, uvec_t *least)
{
    const int64_t lines = block->lines, depth = block->depth, stride = side->stride;
    const int64_t start = block->start, k = block->k;
    const uint8_t *data = side->data + bytes_of(dtype, block->first_line);
    for (int64_t word = 0; word < depth; word++) {
        int64_t row = (start + word) << dev_word_shift(kind);
        const uint8_t *from = data + DEV_MIN(row, k - 1) * stride;
        dev_word_t *to = target.to + word * target.row_step;
        for (int64_t line = 0; line < lines; line += LANES, to += target.vector_step) {
            vec_t words = load_across(kind, dtype, from + bytes_of(dtype, line), stride, k - row,
                                      lines - line);
            vec_store(to, words);
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
            if (kind == DEV_WORD_BF16_PAIR)
                note_least_of_pairs(words, least);
#endif
        }
    }
    (void)least;
}

TEMPLATE void decode_as(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_side_t *side,
                        const dev_pack_block_t *block, target_t target)
{
    uvec_t least = ~(uvec_t){0};
    if (!dev_dtype_is_mx(dtype) && side->k_first)
        decode_across(kind, dtype, side, block, target, &least);
    else
        decode_along(kind, dtype, side, block, target, &least);
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
    if (kind == DEV_WORD_BF16_PAIR)
        publish_least(side, least);
#endif
}

static void decode(const dev_gemm_side_t *side, const dev_pack_block_t *block, target_t target)
{
#define DECODE(kind, dtype)                                                                        \
    CASE_FORMAT(kind, dtype) : decode_as(DEV_WORD_##kind, DEV_##dtype, side, block, target);       \
    break;
    switch (FORMAT(block->kind, side->dtype)) {
        STREAM_FORMATS(DECODE)
        BLOCKED_FORMATS(DECODE)
    }
#undef DECODE
}

/* Makes `count` rows of LANES words from as many columns, rounded up to four, of LANES rows. */
TEMPLATE void transpose(const dev_word_t *from, int64_t from_step, int64_t count, dev_word_t *to,
                        int64_t to_step)
{
    for (int64_t column = 0; column < count; column += 4) {
        vec_t rows[4];
        vec_transpose_four(from + column, from_step, rows);
        UNROLL
        for (int64_t i = 0; i < 4; i++)
            if (column + i < count)
                vec_store(to + (column + i) * to_step, rows[i]);
    }
}

static void fill_zeros(dev_word_t *to, int64_t vectors, int64_t step)
{
    for (int64_t v = 0; v < vectors; v++)
        vec_store(to + v * step, (vec_t){0});
}

void dev_pack_lines(const dev_gemm_side_t *side, const dev_pack_block_t *block, int64_t height,
                    dev_word_t *to)
{
    const int64_t depth = dev_pack_used_depth(block);
    for (int64_t line = block->lines; line < height; line++)
        fill_zeros(to + line * LANES, depth / LANES, height * LANES);
    if (!side->k_first) {
        decode(side, block, (target_t){to, LANES, height * LANES});
        return;
    }
    for (int64_t word = 0; word < depth; word += LANES)
        for (int64_t line = 0; line < block->lines; line += LANES) {
            alignas(CACHE_LINE) dev_word_t stage[LANES * LANES];
            dev_pack_block_t part = {block->kind,
                                     block->k,
                                     block->start + word,
                                     LANES,
                                     block->first_line + line,
                                     DEV_MIN(LANES, block->lines - line)};
            decode(side, &part, (target_t){stage, LANES, 0});
            transpose(stage, LANES, part.lines, to + word * height + line * LANES, LANES);
        }
}

/* Fills one vector's width of a panel from up to LANES lines that are stored K-last. */
static void pack_transposed(const dev_gemm_side_t *side, dev_pack_block_t part, dev_word_t *to)
{
    alignas(CACHE_LINE) dev_word_t stage[LANES * STAGE_DEPTH];
    const int64_t depth = dev_pack_used_depth(&part), start = part.start;
    for (int64_t line = part.lines; line < LANES; line++)
        fill_zeros(stage + line * STAGE_DEPTH, STAGE_DEPTH / LANES, LANES);
    for (int64_t word = 0; word < depth; word += STAGE_DEPTH) {
        part.start = start + word;
        part.depth = DEV_MIN(STAGE_DEPTH, depth - word);
        decode(side, &part, (target_t){stage, STAGE_DEPTH, LANES});
        transpose(stage, STAGE_DEPTH, part.depth & -LANES, to + word * MICRO_COLUMNS,
                  MICRO_COLUMNS);
    }
}

void dev_pack_columns(const dev_gemm_side_t *side, const dev_pack_block_t *block,
                      int64_t panel_step, dev_word_t *to)
{
    const int64_t depth = dev_pack_used_depth(block);
    dev_pack_block_t part = *block;
    for (int64_t line = 0; line < dev_round_up(block->lines, MICRO_COLUMNS); line += LANES) {
        dev_word_t *place = to + line / MICRO_COLUMNS * panel_step + line % MICRO_COLUMNS;
        part.first_line = block->first_line + line;
        part.lines = DEV_MIN(LANES, block->lines - line);
        if (part.lines <= 0)
            fill_zeros(place, depth, MICRO_COLUMNS);
        else if (!side->k_first)
            pack_transposed(side, part, place);
    }
    for (int64_t word = 0; side->k_first && word < depth; word += part.depth) {
        part.start = block->start + word;
        part.depth = DEV_MIN(BAND_DEPTH, depth - word);
        for (int64_t line = 0; line < block->lines; line += MICRO_COLUMNS) {
            part.first_line = block->first_line + line;
            part.lines = DEV_MIN(MICRO_COLUMNS, block->lines - line);
            dev_word_t *place = to + line / MICRO_COLUMNS * panel_step + word * MICRO_COLUMNS;
            decode(side, &part, (target_t){place, MICRO_COLUMNS, LANES});
        }
    }
}
