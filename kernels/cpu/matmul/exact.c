/* Sums in double precision, for those that overflow f32. */
#include <math.h>

#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/groups.h"
#include "kernels/cpu/matmul/pack.h"

#define MOST_BLOCKS INT64_C(4) /* decoded at a time */
#define MOST_DEPTH  (MOST_BLOCKS * DEV_MX_BLOCK)
#define CHAINS      4 /* to hide the latency of the additions */

typedef double dvec_t __attribute__((vector_size(VECTOR_BYTES)));

/* A double for each of LANES lines. */
typedef union {
    double lines[LANES];
    dvec_t halves[2];
} across_t;

static dev_gemm_side_t without_scales(dev_gemm_side_t side)
{
    side.unscaled = true;
    return side;
}

static dev_pack_block_t block_of(int64_t line, int64_t lines, int64_t start, int64_t count)
{
    return (dev_pack_block_t){DEV_WORD_F32, start + count, start, MOST_DEPTH, line, lines};
}

/* Decodes `count` elements from `start` of each line, up to the end of their last block. */
static void decode_rows(const dev_gemm_side_t *side, int64_t line, int64_t lines, int64_t start,
                        int64_t count, double out[MICRO_ROWS][MOST_DEPTH])
{
    alignas(CACHE_LINE) dev_word_t words[MICRO_ROWS * MOST_DEPTH];
    const dev_gemm_side_t unscaled = without_scales(*side);
    const dev_pack_block_t block = block_of(line, lines, start, count);
    dev_pack_lines(&unscaled, &block, lines, words);
    for (int64_t i = 0; i < lines; i++)
        for (int64_t at = 0; at < count; at += LANES) {
            const double scale = scale_at(side, line + i, start + at);
            const vec_t elements = vec_load(words + at * lines + i * LANES);
            for (int lane = 0; lane < LANES; lane++)
                out[i][at + lane] = elements[lane] * scale;
        }
}

static void decode_columns(const dev_gemm_side_t *side, int64_t line, int64_t lines, int64_t start,
                           int64_t count, across_t out[MOST_DEPTH])
{
    alignas(CACHE_LINE) dev_word_t words[MOST_DEPTH * LANES];
    const dev_gemm_side_t unscaled = without_scales(*side);
    const dev_pack_block_t block = block_of(line, lines, start, count);
    dev_pack_strips(&unscaled, &block, 0, words);
    double scales[LANES] = {0};
    for (int64_t at = 0; at < count; at++) {
        for (int64_t j = 0; at % DEV_MX_BLOCK == 0 && j < lines; j++)
            scales[j] = scale_at(side, line + j, start + at);
        const vec_t elements = vec_load(words + at * LANES);
        for (int j = 0; j < LANES; j++)
            out[at].lines[j] = elements[j] * scales[j];
    }
}

static across_t multiply_row(const double *a, const across_t *b, int64_t count)
{
    dvec_t sums[CHAINS][2] = {{{0}}};
    int64_t at = 0;
    for (; at + CHAINS <= count; at += CHAINS) {
        UNROLL
        for (int chain = 0; chain < CHAINS; chain++) {
            sums[chain][0] += a[at + chain] * b[at + chain].halves[0];
            sums[chain][1] += a[at + chain] * b[at + chain].halves[1];
        }
    }
    across_t total;
    UNROLL
    for (int half = 0; half < 2; half++) {
        total.halves[half] = (sums[0][half] + sums[1][half]) + (sums[2][half] + sums[3][half]);
        for (int64_t rest = at; rest < count; rest++)
            total.halves[half] += a[rest] * b[rest].halves[half];
    }
    return total;
}

static bool all_nan(const double *sums, int64_t count)
{
    for (int64_t j = 0; j < count; j++)
        if (!isnan(sums[j]))
            return false;
    return true;
}

int64_t dev_gemm_exact_sums(const dev_gemm_t *gemm, dev_gemm_tile_t part,
                            double sums[MICRO_ROWS][LANES])
{
    int64_t products = 0;
    bool open = true;
    /* The first step is short, since an infinite scale makes most sums NaN within a few terms. */
    for (int64_t start = 0, count; start < gemm->k && open && dev_checkpoint(); start += count) {
        double a[MICRO_ROWS][MOST_DEPTH];
        across_t b[MOST_DEPTH];
        count = DEV_MIN(start ? MOST_DEPTH : DEV_MX_BLOCK, gemm->k - start);
        decode_rows(&gemm->a, part.row, part.rows, start, count, a);
        decode_columns(&gemm->b, part.column, part.columns, start, count, b);
        open = false;
        for (int64_t i = 0; i < part.rows; i++) {
            if (all_nan(sums[i], part.columns))
                continue;
            const across_t step = multiply_row(a[i], b, count);
            for (int j = 0; j < LANES; j++)
                sums[i][j] += step.lines[j];
            products += count * part.columns;
            open |= !all_nan(sums[i], part.columns);
        }
    }
    return products;
}
