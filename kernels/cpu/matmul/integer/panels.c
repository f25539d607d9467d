#include "kernels/cpu/matmul/integer/panels.h"

/* ---- A --------------------------------------------------------------------------------------- */

typedef int16_t half_block_t __attribute__((vector_size(BLOCK / 2)));
typedef uint16_t unsigned_half_block_t __attribute__((vector_size(BLOCK / 2)));

/* Half of a block's bytes. As pairs they are bytes 0 and 2 of each word, and then bytes 1 and 3. */
TEMPLATE void pack_half(dev_word_kind_t kind, const int8_t *from, int16_t zero_point,
                        dev_word_t *to)
{
    half_block_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    if (kind == DEV_WORD_SCALED_QUADS) {
        bytes ^= (int16_t)(UNSIGNED_OFFSET * 0x0101);
        memcpy(to, &bytes, sizeof bytes);
    } else {
        const half_block_t low = (half_block_t)((unsigned_half_block_t)bytes << 8) >> 8;
        const half_block_t pairs[2] = {low - zero_point, (bytes >> 8) - zero_point};
        memcpy(to, pairs, sizeof pairs);
    }
}

TEMPLATE void pack_a_as(dev_word_kind_t kind, const dev_gemm_t *gemm, int64_t row, int64_t rows)
{
    const int64_t blocks = dev_divide_up(gemm->k, BLOCK), words = block_words(kind);
    const lines_t lines = lines_of(&gemm->a, gemm->m);
    const bool split = is_four_bit(format_of(&gemm->b));
    const int64_t block_bytes = split ? BLOCK / 2 : BLOCK, second = split ? CHUNK / 2 : BLOCK / 2;
    for (int64_t i = 0; i < dev_round_up(rows, MICRO_ROWS); i++) {
        const int64_t place = i % MICRO_ROWS;
        dev_word_t *to = gemm->packed_a + (row + i - place) * dev_packed_depth(gemm->kind, gemm->k);
        for (int64_t first = 0; first < blocks; first += LANES) {
            activations_t chunk; /* a short panel repeats its last row */
            load_activations(gemm, &lines, row + DEV_MIN(i, rows - 1), first / LANES, &chunk);
            for (int64_t b = 0; b < DEV_MIN(LANES, blocks - first); b++, to += panel_step(kind)) {
                const int8_t *from = chunk.bytes + b * block_bytes;
                const int16_t point = (int16_t)chunk.zero_points[b];
                pack_half(kind, from, point, to + place * words);
                pack_half(kind, from + second, point, to + place * words + words / 2);
                to[MICRO_ROWS * words + place] = dev_f32_bits(chunk.scales[b]);
            }
        }
    }
}

void dev_integer_pack_a(const dev_gemm_t *gemm, int64_t row, int64_t rows)
{
    if (HAS_QUADS && gemm->kind == DEV_WORD_SCALED_QUADS)
        pack_a_as(DEV_WORD_SCALED_QUADS, gemm, row, rows);
    else
        pack_a_as(DEV_WORD_SCALED_PAIRS, gemm, row, rows);
}

/* ---- B --------------------------------------------------------------------------------------- */

/* A chunk of LANES lines, as squares of a vector from each. */
typedef struct {
    alignas(CACHE_LINE) dev_word_t elements[BLOCK_QUADS][LANES * LANES];
    dev_word_t scales[LANES * LANES], zero_points[LANES * LANES];
} squares_t;

TEMPLATE void load_squares(format_t format, const dev_gemm_t *gemm, const lines_t *lines,
                           int64_t first_line, int64_t number, squares_t *out)
{
    for (int64_t i = 0; i < LANES; i++) {
        const int64_t line = DEV_MIN(first_line + i, gemm->n - 1);
        chunk_copy_t copy;
        const chunk_t chunk =
            readable_chunk(format, lines, line, first_chunk(lines, line), number, &copy);
        UNROLL
        for (int64_t v = 0; v < BLOCK_QUADS; v++)
            if (v < chunk_bytes(format) / VECTOR_BYTES)
                vec_store(out->elements[v] + i * LANES,
                          vec_load(chunk.elements + v * VECTOR_BYTES));
        vec_store(out->scales + i * LANES, load_scales(format, chunk));
        vec_store(out->zero_points + i * LANES, (vec_t)load_zero_points(format, chunk));
    }
}

/* A block of each line, as bytes in A's order. */
TEMPLATE void load_block(format_t format, const squares_t *squares, int64_t block,
                         vec_t out[BLOCK_QUADS])
{
    const int64_t word = block * (is_four_bit(format) ? BLOCK_QUADS / 2 : BLOCK_QUADS);
    vec_transpose_four(squares->elements[word / LANES] + word % LANES, out);
    if (!is_four_bit(format)) {
        vec_transpose_four(squares->elements[(word + 4) / LANES] + (word + 4) % LANES, out + 4);
        return;
    }
    UNROLL
    for (int w = 0; w < 4; w++) {
        bvec_t halves[2];
        split_nibbles(format, out[w], halves);
        out[w] = (vec_t)halves[0];
        out[4 + w] = (vec_t)halves[1];
    }
}

TEMPLATE void store_block(dev_word_kind_t kind, const vec_t bytes[BLOCK_QUADS], uvec_t zero_points,
                          vec_t *to)
{
    const uvec_t in_halves = zero_points << 16 | (zero_points & 0xFFFF);
#if HAS_QUADS
    if (kind == DEV_WORD_SCALED_QUADS) {
        vec_t offsets = {0};
        UNROLL
        for (int w = 0; w < BLOCK_QUADS; w++) {
            to[w] = (vec_t)((bvec_t)bytes[w] - (bvec_t)(in_halves | in_halves << 8));
            if (UNSIGNED_OFFSET)
                offsets = vec_madd_quads(vec_splat(UNSIGNED_OFFSET * 0x01010101U), to[w], offsets);
        }
        to[BLOCK_QUADS + 1] = vec_negate_partial(offsets);
        return;
    }
#endif
    (void)kind;
    UNROLL
    for (int64_t w = 0; w < BLOCK_QUADS; w++) {
        vec_t *pairs = to + w / 4 * 8 + w % 4;
        pairs[0] = (vec_t)(((hvec_t)((uhvec_t)bytes[w] << 8) >> 8) - (hvec_t)in_halves);
        pairs[4] = (vec_t)(((hvec_t)bytes[w] >> 8) - (hvec_t)in_halves);
    }
}

TEMPLATE void pack_chunk(dev_element_t element, const dev_gemm_t *gemm, const lines_t *lines,
                         int64_t line, int64_t number, int64_t blocks, vec_t *to, int64_t step)
{
    const dev_word_kind_t kind = gemm->kind;
    const format_t format = with_element(format_of(&gemm->b), element);
    squares_t squares;
    load_squares(format, gemm, lines, line, number, &squares);
    for (int64_t four = 0; four < blocks; four += 4) {
        vec_t scales[4], zero_points[4];
        vec_transpose_four(squares.scales + four, scales);
        vec_transpose_four(squares.zero_points + four, zero_points);
        for (int64_t b = 0; b < DEV_MIN(4, blocks - four); b++, to += step) {
            vec_t bytes[BLOCK_QUADS];
            load_block(format, &squares, four + b, bytes);
            store_block(kind, bytes, (uvec_t)zero_points[b], to);
            to[block_words(kind)] = scales[b];
        }
    }
}

void dev_integer_pack_b(const dev_gemm_t *gemm, const lines_t *lines, int64_t line, int64_t first,
                        int64_t blocks, vec_t *to, int64_t step)
{
    const dev_element_t element = gemm->b.quantization.element;
    for (int64_t done = 0; done < blocks; done += LANES, to += LANES * step) {
        const int64_t number = (first + done) / LANES, count = DEV_MIN(LANES, blocks - done);
        if (element == DEV_ELEMENT_UINT4)
            pack_chunk(DEV_ELEMENT_UINT4, gemm, lines, line, number, count, to, step);
        else if (element == DEV_ELEMENT_E2M1)
            pack_chunk(DEV_ELEMENT_E2M1, gemm, lines, line, number, count, to, step);
        else
            pack_chunk(DEV_ELEMENT_INT8, gemm, lines, line, number, count, to, step);
    }
}
