#include "kernels/cpu/matmul/integer/blocks.h"

static void copy_some(uint8_t *to, int64_t size, const uint8_t *from, const uint8_t *end)
{
    memcpy(to, from, DEV_MIN(size, end - from));
}

void copy_chunk(const lines_t *lines, int64_t line, int64_t number, chunk_copy_t *out_copy)
{
    const dev_gemm_side_t *side = lines->side;
    const chunk_t first = first_chunk(lines, line);
    const chunk_t chunk = later_chunk(format_of(side), first, number);
    const uint8_t *scales_end = first.scales + side->scale_stride;
    memset(out_copy, 0, sizeof *out_copy);
    copy_some(out_copy->elements, CHUNK, chunk.elements, first.elements + side->stride);
    copy_some(out_copy->scales, VECTOR_BYTES, chunk.scales, scales_end);
    copy_some(out_copy->zero_points, VECTOR_BYTES, chunk.zero_points, scales_end);
}

static void load_nibbles(format_t format, const uint8_t *from, activations_t *out)
{
    for (int64_t at = 0; at < CHUNK / 2; at += VECTOR_BYTES) {
        bvec_t halves[2];
        split_nibbles(format, vec_load(from + at), halves);
        vec_store(out->bytes + at, (vec_t)(halves[0] - E2M1_ZERO));
        vec_store(out->bytes + CHUNK / 2 + at, (vec_t)(halves[1] - E2M1_ZERO));
    }
}

static void split_bytes(const uint8_t *restrict from, int8_t *restrict to)
{
    for (int64_t i = 0; i < CHUNK / 2; i++) {
        to[i] = (int8_t)from[2 * i];
        to[CHUNK / 2 + i] = (int8_t)from[2 * i + 1];
    }
}

/* Makes all but the first `count` elements zero. */
static void clear_rest(int64_t count, bool split, activations_t *out)
{
    const int point = out->zero_points[(count - 1) / BLOCK];
    if (split) {
        memset(out->bytes + (count + 1) / 2, point, CHUNK / 2 - (count + 1) / 2);
        memset(out->bytes + CHUNK / 2 + count / 2, point, CHUNK / 2 - count / 2);
    } else {
        memset(out->bytes + count, point, CHUNK - count);
    }
    const ivec_t exists = lane_numbers() < (uint32_t)dev_divide_up(count, BLOCK);
    out->scales = (vec_t)((ivec_t)out->scales & exists);
}

void load_activations(const dev_gemm_t *gemm, const lines_t *rows, int64_t row, int64_t number,
                      activations_t *out)
{
    const format_t format = format_of(&gemm->a);
    const bool split = is_four_bit(format_of(&gemm->b));
    chunk_copy_t copy;
    const chunk_t chunk = readable_chunk(format, rows, row, first_chunk(rows, row), number, &copy);
    out->scales = load_scales(format, chunk);
    out->zero_points = is_four_bit(format) ? (ivec_t){0} : load_zero_points(format, chunk);
    if (is_four_bit(format))
        load_nibbles(format, chunk.elements, out);
    else if (split)
        split_bytes(chunk.elements, out->bytes);
    else
        memcpy(out->bytes, chunk.elements, CHUNK);
    if (gemm->k < (number + 1) * CHUNK)
        clear_rest(gemm->k - number * CHUNK, split, out);
}
