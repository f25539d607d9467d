/* The small-M path for B stored [K, N]. A few rows of B stream by together, decoded in registers,
 * and each row of sums, which waits in the cache, gains its multiple of them. */
#include "kernels/cpu/matmul/decode.h"
#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/pack.h"
#include "kernels/cpu/matmul/paths.h"

#define BAND DEV_MIN(LANES, 8) /* the words of K in one pass over the sums */

static void pack_panel(const dev_gemm_t *gemm, int64_t row)
{
    dev_pack_block_t block = {gemm->kind, gemm->k, 0, dev_packed_depth(gemm->kind, gemm->k),
                              row,        gemm->m};
    dev_pack_lines(&gemm->a, &block, gemm->m, gemm->packed_a);
}

/* Adds to one vector of each row's sums. Of B, only `stored_rows` and `columns` exist. */
TEMPLATE void add_vector(dev_word_kind_t kind, dev_dtype_t dtype, const dev_word_t *a, int64_t rows,
                         const uint8_t *b, int64_t stride, int64_t stored_rows, int64_t columns,
                         dev_word_t *sums, int64_t sums_step)
{
    vec_t words[BAND];
    UNROLL
    for (int64_t w = 0; w < BAND; w++) {
        int64_t row = w << dev_word_shift(kind);
        words[w] = row < stored_rows ? load_across(kind, dtype, b + row * stride, stride,
                                                   stored_rows - row, columns)
                                     : (vec_t){0};
    }
    for (int64_t i = 0; i < rows; i++, a += LANES, sums += sums_step) {
        vec_t sum = vec_load(sums);
        UNROLL
        for (int64_t w = 0; w < BAND; w++)
            sum = vec_madd(kind, vec_splat(a[w]), words[w], sum);
        vec_store(sums, sum);
    }
}

TEMPLATE void axpy_kernel(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_t *gemm,
                          dev_gemm_tile_t tile, dev_word_t *sums, int64_t sums_step)
{
    const int64_t stride = gemm->b.stride, band_rows = BAND << dev_word_shift(kind);
    for (int64_t word = 0, k = 0; k < gemm->k; word += BAND, k += band_rows) {
        const dev_word_t *a = gemm->packed_a + word / LANES * tile.rows * LANES + word % LANES;
        const uint8_t *b = gemm->b.data + k * stride + bytes_of(dtype, tile.column);
        int64_t j = 0;
        for (int64_t end = k + band_rows <= gemm->k ? tile.columns : 0; j + LANES <= end;
             j += LANES) {
            if (bytes_of(dtype, j) % CACHE_LINE == 0) {
                UNROLL
                for (int64_t row = 0; row < band_rows; row++)
                    prefetch_to_l2(b, (band_rows + row) * stride + bytes_of(dtype, j));
            }
            add_vector(kind, dtype, a, tile.rows, b + bytes_of(dtype, j), stride, band_rows, LANES,
                       sums + j, sums_step);
        }
        for (; j < tile.columns; j += LANES)
            add_vector(kind, dtype, a, tile.rows, b + bytes_of(dtype, j), stride, gemm->k - k,
                       tile.columns - j, sums + j, sums_step);
    }
}

static void multiply(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace)
{
    /* An odd number of cache lines, so that the rows do not compete for one set. */
    const int64_t step = dev_round_up(tile.columns, CACHE_LINE / 4) | CACHE_LINE / 4;
    memset(workspace->sums, 0, tile.rows * step * sizeof(dev_word_t));
#define AXPY(kind, dtype)                                                                          \
    CASE_FORMAT(kind, dtype)                                                                       \
        : axpy_kernel(DEV_WORD_##kind, DEV_##dtype, gemm, tile, workspace->sums, step);            \
    break;
    switch (FORMAT(gemm->kind, gemm->b.dtype)) {
        DENSE_STREAM_FORMATS(AXPY)
    }
#undef AXPY
    dev_gemm_finish(gemm, tile, workspace->sums, step);
}

const dev_gemm_path_t dev_gemm_axpy = {DEV_SMALL_M, 64, pack_panel, multiply};
