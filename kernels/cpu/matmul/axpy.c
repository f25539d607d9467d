/* The small-M path for B stored [K, N]. A few rows of B stream by together, decoded in registers,
 * and each row of sums, which waits in the cache, gains its multiple of them. */
#include "kernels/cpu/matmul/decode.h"
#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/pack.h"

#define BAND  DEV_MAX(LANES / 2, 4) /* the words of K in one pass over the sums */
#define WIDTH 2                     /* the vectors that share each broadcast of A */

/* One panel holds every row. */
static void pack_rows(const dev_gemm_t *gemm, int64_t row, int64_t rows)
{
    dev_pack_block_t block = {gemm->kind, gemm->k, 0, dev_packed_depth(gemm->kind, gemm->k),
                              row,        rows};
    dev_pack_lines(&gemm->a, &block, rows, gemm->packed_a);
}

/* Adds to `vectors` vectors of each row's sums. Of B, only `stored_rows` and `columns` exist. */
TEMPLATE void add_band(dev_word_kind_t kind, dev_dtype_t dtype, int64_t vectors,
                       const dev_word_t *a, int64_t rows, const uint8_t *b, int64_t stride,
                       int64_t stored_rows, int64_t columns, dev_word_t *sums, int64_t sums_step)
{
    vec_t words[WIDTH][BAND] = {{{0}}};
    UNROLL
    for (int64_t w = 0; w < BAND; w++) {
        const int64_t row = w << dev_word_shift(kind);
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            if (row < stored_rows)
                words[v][w] =
                    load_across(kind, dtype, b + row * stride + bytes_of(dtype, v * LANES), stride,
                                stored_rows - row, columns);
    }
    for (int64_t i = 0; i < rows; i++, a += LANES, sums += sums_step) {
        vec_t updated[WIDTH];
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            vec_t sum = vec_load(sums + v * LANES);
            UNROLL
            for (int64_t w = 0; w < BAND; w++)
                sum = vec_madd(kind, vec_splat(a[w]), words[v][w], sum);
            updated[v] = sum;
        }
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            vec_store(sums + v * LANES, updated[v]);
    }
}

TEMPLATE void axpy_kernel(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_t *gemm,
                          dev_gemm_tile_t tile, dev_word_t *sums, int64_t sums_step)
{
    const int64_t stride = gemm->b.stride, band_rows = BAND << dev_word_shift(kind),
                  step = WIDTH * LANES;
    for (int64_t word = 0, k = 0; k < gemm->k && dev_checkpoint(); word += BAND, k += band_rows) {
        const dev_word_t *a = gemm->packed_a + word / LANES * tile.rows * LANES + word % LANES;
        const uint8_t *b = gemm->b.data + k * stride + bytes_of(dtype, tile.column);
        const int64_t whole = k + band_rows <= gemm->k ? tile.columns / step * step : 0;
        for (int64_t j = 0; j < whole; j += step) {
            for (int64_t at = dev_round_up(bytes_of(dtype, j), CACHE_LINE);
                 at < bytes_of(dtype, j + step); at += CACHE_LINE) {
                UNROLL
                for (int64_t row = 0; row < band_rows; row++)
                    prefetch_to_l2(b, (band_rows + row) * stride + at);
            }
            add_band(kind, dtype, WIDTH, a, tile.rows, b + bytes_of(dtype, j), stride, band_rows,
                     LANES, sums + j, sums_step);
        }
        for (int64_t j = whole; j < tile.columns; j += LANES)
            add_band(kind, dtype, 1, a, tile.rows, b + bytes_of(dtype, j), stride, gemm->k - k,
                     tile.columns - j, sums + j, sums_step);
    }
}

static void multiply(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace)
{
    /* An odd number of cache lines, so that the rows do not compete for one set. */
    const int64_t step = dev_round_up(tile.columns, CACHE_LINE / 4) | CACHE_LINE / 4;
    memset(workspace->sums, 0, tile.rows * step * sizeof(dev_word_t));
#define AXPY(kind, dtype) CASE_FORMAT(kind, dtype, axpy_kernel, gemm, tile, workspace->sums, step)
    switch (FORMAT(gemm->kind, gemm->b.dtype)) {
        AXPY_FORMATS(AXPY)
    }
#undef AXPY
    dev_gemm_finish(gemm, tile, workspace->sums, step);
}

const dev_gemm_path_t dev_gemm_axpy = {DEV_SMALL_M, 64, pack_rows, multiply};
