/* The small-M path for B stored [N, K]: dot products. A few rows of B stream by together, decoded
 * in registers, while A waits in the cache. More rows of A read them again from there.
 *
 * Those rows of B lie far apart, one in each part of the tile, so that each part is one long stream
 * for the hardware's prefetcher. Neighbouring rows of a few KiB reach only 3/4 of the bandwidth. */
#include "kernels/cpu/matmul/decode.h"
#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/pack.h"

#define PREFETCH_BYTES 1536

/* Puts each block of a panel in the order that vec_load_e2m1_shuffled() gives. */
static void shuffle_panel(dev_word_t *panel, int64_t rows, int64_t depth)
{
    for (int64_t start = 0; start < depth; start += DEV_MX_BLOCK)
        for (int64_t i = 0; i < rows; i++) {
            dev_word_t *line = panel + start * rows + i * LANES, block[DEV_MX_BLOCK];
            UNROLL
            for (int64_t v = 0; v < BLOCK_VECTORS; v++)
                vec_store(block + v * LANES, vec_load(line + v * rows * LANES));
            UNROLL
            for (int place = 0; place < DEV_MX_BLOCK; place++)
                line[place / LANES * rows * LANES + place % LANES] =
                    block[e2m1_shuffled_source(place)];
        }
}

/* A last panel is no taller than its rows. */
static void pack_panel(const dev_gemm_t *gemm, int64_t row, int64_t rows)
{
    int64_t depth = dev_packed_depth(gemm->kind, gemm->k);
    dev_pack_block_t block = {gemm->kind, gemm->k, 0, depth, row, rows};
    dev_word_t *panel = gemm->packed_a + row * depth;
    int64_t used_depth = dev_pack_used_depth(&block);
    dev_pack_lines(&gemm->a, &block, rows, panel);
    memset(panel + used_depth * rows, 0, (depth - used_depth) * rows * sizeof *panel);
    if (gemm->b.dtype == DEV_MXFP4)
        shuffle_panel(panel, rows, depth);
}

static void pack_rows(const dev_gemm_t *gemm, int64_t row, int64_t rows)
{
    for (int64_t i = 0; i < rows; i += DOT_ROWS)
        pack_panel(gemm, row + i, DEV_MIN(DOT_ROWS, rows - i));
}

typedef struct {
    const dev_word_t *a;
    const uint8_t *b[DOT_COLUMNS], *scales[DOT_COLUMNS];
    int64_t k;
    dev_word_t *sums;
    int64_t sums_step, spread; /* from one row's sum to the next, and from one column's */
    hvec_t nearest_zero;       /* of the bf16 pairs of B so far, as negated() gives them */
} dot_t;

/* Each half's magnitude, negated modulo 2^15: the least that is not zero becomes the greatest. */
TEMPLATE hvec_t negated(hvec_t pairs)
{
    return (hvec_t)(-(uhvec_t)pairs & 0x7FFF);
}

/* With one row, each vector of a block has its own sum, or the latency of the FMA would show. */
#define CHAINS(rows) ((rows) == 1 ? 2 : 1)

TEMPLATE void add_run(dev_word_kind_t kind, dev_dtype_t dtype, int64_t rows, const dev_word_t *a,
                      const uint8_t *b, uint8_t scale, int64_t chain, vec_t sums[DOT_ROWS],
                      hvec_t *nearest_zero)
{
    vec_t words[BLOCK_VECTORS];
    if (dtype == DEV_MXFP4)
        vec_load_e2m1_shuffled(b, scale, words);
    else
        load_run(kind, dtype, b, scale, words);
    if (kind == DEV_WORD_BF16_PAIR)
        *nearest_zero = vec_max_int16(*nearest_zero, negated((hvec_t)words[0]));
    UNROLL
    for (int64_t v = 0; v < run_vectors(kind, dtype); v++) {
        UNROLL
        for (int64_t i = 0; i < rows; i++) {
            vec_t *sum = &sums[i + (chain + v) % CHAINS(rows)];
            *sum = vec_madd(kind, vec_load(a + (v * rows + i) * LANES), words[v], *sum);
        }
    }
}

TEMPLATE dev_word_t sum_lanes(dev_word_kind_t kind, vec_t sums)
{
    if (!dev_word_is_integer(kind))
        return dev_f32_bits(vec_sum(sums));
    dev_word_t total = 0;
    for (int lane = 0; lane < LANES; lane++)
        total += ((uvec_t)sums)[lane];
    return total;
}

TEMPLATE void dot_kernel(dev_word_kind_t kind, dev_dtype_t dtype, int64_t rows, dot_t *job)
{
    const int64_t run = run_elements(kind, dtype), run_bytes = bytes_of(dtype, run);
    const int64_t a_step = run_vectors(kind, dtype) * rows * LANES;
    const int64_t runs = job->k / run, rest = job->k % run;
    const int64_t together = DEV_MIN(CACHE_LINE / run_bytes, 2); /* runs */
    const bool mx = dev_dtype_is_mx(dtype);
    vec_t sums[DOT_COLUMNS][DOT_ROWS] = {{{0}}};
    hvec_t nearest_zero = job->nearest_zero;

    /* NOLINTBEGIN(clang-analyzer-core.NullDereference): an MX operand always has scales */
    int64_t r = 0;
    for (; r + together <= runs; r += together) {
        UNROLL
        for (int64_t u = 0; u < together; u++) {
            UNROLL
            for (int64_t j = 0; j < DOT_COLUMNS; j++) {
                if (u == 0)
                    prefetch_to_l1(job->b[j], r * run_bytes + PREFETCH_BYTES);
                add_run(kind, dtype, rows, job->a + (r + u) * a_step,
                        job->b[j] + (r + u) * run_bytes, mx ? job->scales[j][r + u] : 0, u, sums[j],
                        &nearest_zero);
            }
        }
    }
    for (; r < runs + (rest != 0); r++) {
        UNROLL
        for (int64_t j = 0; j < DOT_COLUMNS; j++) {
            short_run_t padded;
            const uint8_t *b = job->b[j] + r * run_bytes;
            add_run(kind, dtype, rows, job->a + r * a_step,
                    r < runs ? b : pad_run(dtype, b, rest, &padded), mx ? job->scales[j][r] : 0, 0,
                    sums[j], &nearest_zero);
        }
    }
    /* NOLINTEND(clang-analyzer-core.NullDereference) */
    job->nearest_zero = nearest_zero;

    UNROLL
    for (int64_t j = 0; j < DOT_COLUMNS; j++) {
        if (CHAINS(rows) == 2)
            sums[j][0] = vec_add_sums(kind, sums[j][0], sums[j][1]);
        UNROLL
        for (int64_t i = 0; i < rows; i++)
            job->sums[i * job->sums_step + j * job->spread] = sum_lanes(kind, sums[j][i]);
    }
}

TEMPLATE void dot_kernel_of_height(dev_word_kind_t kind, dev_dtype_t dtype, int64_t rows,
                                   dot_t *job)
{
    UNROLL
    for (int64_t fixed = 1; fixed <= DOT_ROWS; fixed++)
        if (rows == fixed)
            dot_kernel(kind, dtype, fixed, job);
}

__attribute__((noinline)) static void run_dot_kernel(const dev_gemm_t *gemm, int64_t rows,
                                                     dot_t *job)
{
#define DOT(kind, dtype) CASE_FORMAT(kind, dtype, dot_kernel_of_height, rows, job)
    switch (FORMAT(gemm->kind, gemm->b.dtype)) {
        DOT_FORMATS(DOT)
    }
#undef DOT
}

static void multiply(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace)
{
    const dev_gemm_side_t *b = &gemm->b;
    const int64_t depth = dev_packed_depth(gemm->kind, gemm->k);
    dot_t job = {.k = gemm->k,
                 .sums_step = dev_round_up(tile.columns, LANES),
                 .spread = dev_divide_up(tile.columns, DOT_COLUMNS)};
    for (int64_t i = 0; i < tile.rows; i++) /* finishing reads whole vectors */
        vec_store(workspace->sums + (i + 1) * job.sums_step - LANES, (vec_t){0});

    for (int64_t column = 0; column < job.spread && dev_checkpoint(); column++) {
        for (int64_t j = 0; j < DOT_COLUMNS; j++) { /* past the edge, the last line is repeated */
            int64_t line = tile.column + DEV_MIN(column + j * job.spread, tile.columns - 1);
            job.b[j] = b->data + line * b->stride;
            job.scales[j] = b->scales ? b->scales + line * b->scale_stride : NULL;
        }
        for (int64_t i = 0; i < tile.rows; i += DOT_ROWS) {
            job.a = gemm->packed_a + (tile.row + i) * depth;
            job.sums = workspace->sums + i * job.sums_step + column;
            run_dot_kernel(gemm, DEV_MIN(DOT_ROWS, tile.rows - i), &job);
        }
    }
    uvec_t least = LEAST_START;
    least_note_pairs(gemm->kind, (vec_t)negated(job.nearest_zero), &least);
    least_publish(gemm->kind, b, least);
    dev_gemm_finish(gemm, tile, workspace->sums, job.sums_step);
}

const dev_gemm_path_t dev_gemm_dot = {DOT_ROWS, LANES, pack_rows, multiply};
