/* A block of a token's cosines and sines stays in registers while it turns each of the heads. */
#include "kernels/cpu/layers/layers.h"
#include "kernels/cpu/simd/block.h"

typedef struct {
    row_t out, in, cos, sin;
    int64_t heads, pairs;
} rope_t;

TEMPLATE void turn(vec_t *x, vec_t *y, vec_t cosine, vec_t sine)
{
    const vec_t turned = *x * cosine - *y * sine;
    *y = *y * cosine + *x * sine;
    *x = turned;
}

/* Pairs `at` to `at` + `count` of each head. */
TEMPLATE void turn_halves(dev_dtype_t fixed, const rope_t *rope, int64_t at, int64_t count)
{
    const block_t cosine = block_load_beside(fixed, rope->cos, at, count);
    const block_t sine = block_load_beside(fixed, rope->sin, at, count);
    for (int64_t head = 0; head < rope->heads; head++) {
        const row_t in = row_after(rope->in, head), out = row_after(rope->out, head);
        block_t x = block_load(fixed, in, at, count);
        block_t y = block_load(fixed, in, rope->pairs + at, count);
        turn(&x.even, &y.even, cosine.even, sine.even);
        turn(&x.odd, &y.odd, cosine.odd, sine.odd);
        block_store(fixed, out, at, count, x);
        block_store(fixed, out, rope->pairs + at, count, y);
    }
}

/* The entries of a table for the block of a head at `at`, in their own order. */
TEMPLATE vec_t load_angles(row_t table, int64_t at, int64_t count)
{
    const block_t block = block_load(ANY_FLOAT, table, at / 2, count / 2);
    return SHUFFLE(block.even, block.odd, ZIP_LOW);
}

/* Elements `at` to `at` + `count` of each head. `fixed` is not f32, so a lane holds a pair. */
TEMPLATE void turn_neighbours(dev_dtype_t fixed, const rope_t *rope, int64_t at, int64_t count)
{
    const vec_t cosine = load_angles(rope->cos, at, count);
    const vec_t sine = load_angles(rope->sin, at, count);
    for (int64_t head = 0; head < rope->heads; head++) {
        block_t pairs = block_load(fixed, row_after(rope->in, head), at, count);
        turn(&pairs.even, &pairs.odd, cosine, sine);
        block_store(fixed, row_after(rope->out, head), at, count, pairs);
    }
}

#define PARTNER(i) ((i) ^ 1)

TEMPLATE vec_t turn_in_order(vec_t x, vec_t cosines, vec_t signed_sines)
{
    return x * cosines + SHUFFLE(x, x, PARTNER) * signed_sines;
}

/* The same for f32, which takes fewer shuffles if it stays in the order of memory. */
TEMPLATE void turn_f32_neighbours(const rope_t *rope, int64_t at, int64_t count)
{
    const vec_t cosine = load_angles(rope->cos, at, count);
    const vec_t sine = load_angles(rope->sin, at, count);
    const block_t cosines = {SHUFFLE(cosine, cosine, ZIP_LOW), SHUFFLE(cosine, cosine, ZIP_HIGH)};
    const block_t sines = {SHUFFLE(-sine, sine, ZIP_LOW), SHUFFLE(-sine, sine, ZIP_HIGH)};
    for (int64_t head = 0; head < rope->heads; head++) {
        const block_t x = block_load(DEV_F32, row_after(rope->in, head), at, count);
        block_store(DEV_F32, row_after(rope->out, head), at, count,
                    (block_t){turn_in_order(x.even, cosines.even, sines.even),
                              turn_in_order(x.odd, cosines.odd, sines.odd)});
    }
}

TEMPLATE void run_as(dev_dtype_t fixed, const rope_t *rope, bool interleaved)
{
    FOR_EACH_CHUNK (first, end, interleaved ? 2 * rope->pairs : rope->pairs) {
        if (interleaved && fixed == DEV_F32)
            FOR_EACH_BLOCK(at, count, first, end, { turn_f32_neighbours(rope, at, count); });
        else if (interleaved)
            FOR_EACH_BLOCK(at, count, first, end, { turn_neighbours(fixed, rope, at, count); });
        else
            FOR_EACH_BLOCK(at, count, first, end, { turn_halves(fixed, rope, at, count); });
    }
}

static void copy_rest(const rope_t *rope, int64_t size)
{
    const int64_t turned = float_bytes(rope->in.dtype, 2 * rope->pairs);
    const int64_t bytes = float_bytes(rope->in.dtype, size) - turned;
    for (int64_t head = 0; head < rope->heads; head++)
        FOR_EACH_CHUNK (first, end, bytes)
            memcpy((uint8_t *)row_after(rope->out, head).address + turned + first,
                   (const uint8_t *)row_after(rope->in, head).address + turned + first,
                   end - first);
}

static void run(const dev_op_t *op, int64_t first, int64_t heads)
{
    const dev_layout_t *layout = &op->out.layout;
    const dev_operand_t *cos = &op->operands[DEV_ROPE_COS];
    const int64_t row = dev_rope_table_row(op, first / layout->shape[layout->rank - 2]);
    const rope_t rope = {
        row_of(&op->out, first),
        row_of(&op->operands[DEV_ROPE_IN], first),
        row_of(cos, row),
        row_of(&op->operands[DEV_ROPE_SIN], row),
        heads,
        cos->layout.shape[cos->layout.rank - 1],
    };
    const bool interleaved = op->params[DEV_ROPE_PAIRING].integer == DEV_PAIR_INTERLEAVED;
    if (layout->dtype == DEV_BF16)
        run_as(DEV_BF16, &rope, interleaved);
    else if (layout->dtype == DEV_F32 && rope.cos.dtype == DEV_F32)
        run_as(DEV_F32, &rope, interleaved);
    else
        run_as(ANY_FLOAT, &rope, interleaved);
    if (rope.out.address != rope.in.address && 2 * rope.pairs < layout->shape[layout->rank - 1])
        copy_rest(&rope, layout->shape[layout->rank - 1]);
}

DEV_LAYER_KERNEL(rope, run);
