#include "kernels/cpu/matmul/pack.h"

#include "kernels/cpu/matmul/groups.h"

#define BAND_DEPTH INT64_C(4) /* the words of K that are read together from a K-first operand */

/* Of the run, only `count` elements exist. */
TEMPLATE void decode_run(dev_word_kind_t kind, dev_dtype_t dtype, const uint8_t *from,
                         group_t group, int64_t count, dev_word_t *to, int64_t step, least_t *least)
{
    vec_t words[BLOCK_VECTORS];
    load_run(kind, dtype, from, group, words);
    if (has_groups(dtype)) /* padding is not zero once it has lost a zero point */
        for (int64_t at = count; at < DEV_MX_BLOCK; at++)
            words[at / LANES][at % LANES] = 0;
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
    if (kind == DEV_WORD_BF16_PAIR && has_blocks(dtype)) {
        least_note(kind, words[0], least);
        least_note(kind, words[1], least);
        vec_store(to, vec_to_bf16(words[0], words[1]));
        return;
    }
#endif
    least_note_pairs(kind, words[0], least);
    UNROLL
    for (int64_t v = 0; v < run_vectors(kind, dtype); v++)
        vec_store(to + v * step, words[v]);
}

/* Lines that are stored K-last, as dev_pack_lines() writes them. `step` is a vector of each. */
TEMPLATE void decode_along(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_side_t *side,
                           const dev_pack_block_t *block, int64_t step, dev_word_t *to,
                           least_t *least)
{
    const int64_t run = run_elements(kind, dtype), run_bytes = bytes_of(dtype, run);
    const int64_t first = dev_pack_first_element(block), lines = block->lines;
    const int64_t runs = dev_pack_elements(block) / run, rest = dev_pack_elements(block) % run;
    const dev_gemm_side_t local = *side; /* which no store can alias */
    const int64_t stride = local.stride, first_line = block->first_line;
    const uint8_t *data = local.data + first_line * stride + bytes_of(dtype, first);

    for (int64_t r = 0; r < runs; r++, data += run_bytes, to += run_vectors(kind, dtype) * step)
        for (int64_t line = 0; line < lines; line++)
            decode_run(kind, dtype, data + line * stride,
                       group_at(dtype, &local, first_line + line, first + r * run), run,
                       to + line * LANES, step, least);
    for (int64_t line = 0; rest && line < lines; line++) {
        short_run_t padded;
        decode_run(kind, dtype, pad_run(dtype, data + line * stride, rest, &padded),
                   group_at(dtype, &local, first_line + line, first + runs * run), rest,
                   to + line * LANES, step, least);
    }
}

/* Lines that are stored K-first, as dev_pack_strips() writes them. `step` is a strip. */
TEMPLATE void decode_across(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_side_t *side,
                            const dev_pack_block_t *block, int64_t step, dev_word_t *to,
                            least_t *least)
{
    const int shift = dev_word_shift(kind);
    const int64_t lines = block->lines, stride = side->stride, rows = dev_pack_elements(block);
    const uint8_t *data =
        side->data + dev_pack_first_element(block) * stride + bytes_of(dtype, block->first_line);
    for (int64_t band = 0, depth = dev_pack_used_depth(block); band < depth; band += BAND_DEPTH)
        for (int64_t line = 0, strip = 0; line < lines; line += LANES, strip += step) {
            const uint8_t *from = data + bytes_of(dtype, line);
            const bool whole = (band + BAND_DEPTH) << shift <= rows && line + LANES <= lines;
            UNROLL
            for (int64_t w = 0; w < BAND_DEPTH; w++) {
                const int64_t row = (band + w) << shift;
                vec_t words = {0};
                if (whole)
                    words =
                        load_across(kind, dtype, from + row * stride, stride, 1 << shift, LANES);
                else if (row < rows)
                    words = load_across(kind, dtype, from + row * stride, stride, rows - row,
                                        lines - line);
                least_note_pairs(kind, words, least);
                vec_store(to + strip + (band + w) * LANES, words);
            }
        }
}

TEMPLATE void decode_as(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_side_t *side,
                        const dev_pack_block_t *block, int64_t step, dev_word_t *to)
{
    least_t least = LEAST_START;
    if (!has_blocks(dtype) && side->k_first)
        decode_across(kind, dtype, side, block, step, to, &least);
    else
        decode_along(kind, dtype, side, block, step, to, &least);
    least_publish(kind, side, least);
}

/* Decodes a block without transposing it. */
static void decode(const dev_gemm_side_t *side, const dev_pack_block_t *block, int64_t step,
                   dev_word_t *to)
{
#define DECODE(kind, dtype) CASE_FORMAT(kind, dtype, decode_as, side, block, step, to)
    switch (FORMAT(block->kind, side->dtype)) {
        LINE_FORMATS(DECODE)
    }
#undef DECODE
}

static void pack_lines_transposed(const dev_gemm_side_t *side, const dev_pack_block_t *block,
                                  int64_t height, dev_word_t *to)
{
    for (int64_t word = 0, depth = dev_pack_used_depth(block); word < depth && dev_checkpoint();
         word += LANES) {
        dev_word_t *panel = to + word * height;
        for (int64_t line = 0, place = 0; line < block->lines; line += LANES) {
            alignas(CACHE_LINE) dev_word_t stage[LANES * LANES];
            dev_pack_block_t square = {block->kind,
                                       block->k,
                                       block->start + word,
                                       LANES,
                                       block->first_line + line,
                                       DEV_MIN(LANES, block->lines - line)};
            decode(side, &square, 0, stage);
            vec_t four[4];
            for (int64_t i = 0; i < square.lines; i++) {
                if (i % 4 == 0)
                    vec_transpose_four(stage + i, four);
                vec_store(panel + place * LANES, four[i % 4]);
                if (++place == height) {
                    place = 0;
                    panel += height * block->depth;
                }
            }
        }
    }
}

void dev_pack_lines(const dev_gemm_side_t *side, const dev_pack_block_t *block, int64_t height,
                    dev_word_t *to)
{
    if (side->k_first)
        pack_lines_transposed(side, block, height, to);
    const int64_t depth = dev_pack_used_depth(block);
    for (int64_t line = 0; line < block->lines; line += height, to += height * block->depth) {
        dev_pack_block_t panel = *block;
        panel.first_line += line;
        panel.lines = DEV_MIN(height, block->lines - line);
        if (!side->k_first)
            decode(side, &panel, height * LANES, to);
        for (int64_t place = panel.lines; place < height; place++)
            for (int64_t word = 0; word < depth; word += LANES)
                vec_store(to + word * height + place * LANES, (vec_t){0});
    }
}

void dev_pack_strips(const dev_gemm_side_t *side, const dev_pack_block_t *block, int64_t strip_step,
                     dev_word_t *to)
{
    if (side->k_first)
        decode(side, block, strip_step, to);
    else
        dev_pack_transposed(side, block, strip_step, to);
}
