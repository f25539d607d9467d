/* What the two matmuls for a few rows share. Their time goes in reading B, so they read it once,
 * straight into registers, and spread K over the threads so that enough loads are in flight.
 *
 * They multiply in f32 whatever the types. Up to 32 products of int8 are exact there, and those
 * partial sums are then added as integers. */
#ifndef DEV_KERNELS_GPU_DEVICE_STREAM_H
#define DEV_KERNELS_GPU_DEVICE_STREAM_H

#include "kernels/gpu/device/finish.h"

/* Sums are as finish.h takes them: int32, or the bits of floats. */
DEV_FN uint32_t add_sums(uint32_t a, uint32_t b, bool integer)
{
    return integer ? a + b : dev_f32_bits(dev_f32_from_bits(a) + dev_f32_from_bits(b));
}

DEV_FN uint32_t add_partial(uint32_t sum, float partial, bool integer)
{
    return add_sums(sum, integer ? (uint32_t)(int32_t)partial : dev_f32_bits(partial), integer);
}

/* Over the threads of a team that lie a multiple of `stride` apart. */
DEV_FN uint32_t team_sum(uint32_t sum, uint32_t stride, bool integer)
{
    DEV_UNROLLED
    for (uint32_t mask = stride; mask < DEV_TEAM; mask *= 2)
        sum = add_sums(sum, dev_exchange(sum, mask), integer);
    return sum;
}

/* The octet from `k` of a row of the tile's A, which is not transposed. */
DEV_FN dev_octet_t a_octet(const dev_gpu_matmul_args_t *args, const tile_t *tile, uint32_t row,
                           int64_t k, uint32_t *extreme)
{
    reader_t reader =
        reader_open(&args->a, tile->entry * args->a.entry_rows + tile->a_line + row, k, false);
    reader_fetch(&reader, &args->a, dev_within(args->k - k, DEV_OCTET));
    piece_t piece = reader_piece(&reader, &args->a, DEV_OCTET, extreme);
    return piece_decode(&piece, args->a.dtype, 0);
}

#endif
