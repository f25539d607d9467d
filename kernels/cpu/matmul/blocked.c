/* The blocked path: the inner loops of a BLIS-style matmul, for one tile. A block of B stays in L2
 * while panels of A pass through L1, and the sums stay in fp32 or int32 until K is done. */
#include "kernels/cpu/matmul/decode.h"
#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/pack.h"
#include "kernels/cpu/matmul/paths.h"

#define ROW_STEP (MICRO_ROWS / 3) /* a last, short panel has one or two of these */

_Static_assert(MICRO_ROWS *BLOCK_DEPTH <= DEV_WORKSPACE_A, "a panel of A must fit");

/* Lines that a microkernel brings into L2 as it goes: a few with each vector of K. */
typedef struct {
    const void *next;
    int64_t step; /* bytes */
} ahead_t;

typedef struct {
    const dev_word_t *a;
    const dev_word_t *b; /* a row of starting sums, then the panel */
    int64_t depth;
    dev_word_t *sums;
    int64_t sums_step;
    bool accumulate; /* add to `sums`, rather than replace them */
    const uint8_t *next_a;
    const uint8_t *out;
    int64_t out_stride;
} micro_t;

TEMPLATE void microkernel(dev_word_kind_t kind, int64_t rows, const micro_t *job)
{
    const dev_word_t *a = job->a, *b = job->b + MICRO_COLUMNS;
    vec_t sums[MICRO_ROWS][MICRO_VECTORS];
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        UNROLL
        for (int64_t v = 0; v < MICRO_VECTORS; v++)
            sums[i][v] = kind == DEV_WORD_INT8_QUAD ? vec_load(job->b + v * LANES) : (vec_t){0};
    }

    for (int64_t group = 0; group < job->depth / LANES; group++, a += (rows - 1) * LANES) {
        prefetch_to_l2(job->next_a, group * 2 * CACHE_LINE);
        prefetch_to_l2(job->next_a, group * 2 * CACHE_LINE + CACHE_LINE);
        if (group < rows) {
            UNROLL
            for (int64_t at = 0; at < MICRO_COLUMNS * 4; at += CACHE_LINE) {
                prefetch_to_l2(job->sums + group * job->sums_step, at);
                prefetch_to_l2(job->out, group * job->out_stride + at);
            }
        }
        _Pragma("GCC unroll 4") for (int64_t word = 0; word < LANES;
                                     word++, a++, b += MICRO_COLUMNS)
        {
            vec_t columns[MICRO_VECTORS];
            UNROLL
            for (int64_t v = 0; v < MICRO_VECTORS; v++) {
                columns[v] = vec_load(b + v * LANES);
                if (v * VECTOR_BYTES % CACHE_LINE == 0)
                    prefetch_to_l1(b, v * VECTOR_BYTES + 1024);
            }
            UNROLL
            for (int64_t i = 0; i < rows; i++) {
                vec_t row = vec_splat(a[i * LANES]);
                UNROLL
                for (int64_t v = 0; v < MICRO_VECTORS; v++)
                    sums[i][v] = vec_madd(kind, row, columns[v], sums[i][v]);
            }
        }
    }

    dev_word_t *to = job->sums;
    const int64_t step = job->sums_step;
    const bool accumulate = job->accumulate;
    UNROLL
    for (int64_t i = 0; i < rows; i++, to += step) {
        UNROLL
        for (int64_t v = 0; v < MICRO_VECTORS; v++)
            vec_store(to + v * LANES, accumulate
                                          ? vec_add_sums(kind, vec_load(to + v * LANES), sums[i][v])
                                          : sums[i][v]);
    }
}

TEMPLATE void microkernel_of_height(dev_word_kind_t kind, int64_t height, const micro_t *job)
{
    if (height == MICRO_ROWS)
        microkernel(kind, MICRO_ROWS, job);
    else if (height == 2 * ROW_STEP)
        microkernel(kind, 2 * ROW_STEP, job);
    else
        microkernel(kind, ROW_STEP, job);
}

/* On its own, so that the loops around it take none of its registers. */
__attribute__((noinline)) static void run_microkernel(dev_word_kind_t kind, int64_t height,
                                                      const micro_t *job)
{
    if (kind == DEV_WORD_F32)
        microkernel_of_height(DEV_WORD_F32, height, job);
    else if (DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16 && kind == DEV_WORD_BF16_PAIR)
        microkernel_of_height(DEV_WORD_BF16_PAIR, height, job);
    else if (DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_VNNI)
        microkernel_of_height(DEV_WORD_INT8_QUAD, height, job);
    else
        microkernel_of_height(DEV_WORD_INT16_PAIR, height, job);
}

static int64_t panel_height(int64_t rows_left)
{
    return DEV_MIN(MICRO_ROWS, dev_round_up(rows_left, ROW_STEP));
}

/* VNNI multiplies unsigned bytes by signed ones. So A is packed plus 128, and each column's sum
 * starts from -128 times the sum of that column of B. The int32 wrap, and the total is exact. */
#define PLUS_128 0x80808080U

static void pack_a(const dev_gemm_t *gemm, int64_t row, int64_t start, int64_t depth,
                   dev_word_t *to)
{
    int64_t height = panel_height(gemm->m - row);
    dev_pack_block_t block = {gemm->kind, gemm->k, start,
                              depth,      row,     DEV_MIN(height, gemm->m - row)};
    dev_pack_lines(&gemm->a, &block, height, to);
    if (gemm->kind == DEV_WORD_INT8_QUAD)
        for (int64_t at = 0, end = height * dev_pack_used_depth(&block); at < end; at += LANES)
            vec_store(to + at, (vec_t)((uvec_t)vec_load(to + at) ^ PLUS_128));
}

static void set_starting_sums(dev_word_t *panel, int64_t depth)
{
    enum { CHAINS = 4 * MICRO_VECTORS }; /* to hide the latency of the instruction */
    vec_t sums[CHAINS] = {{0}};
    for (int64_t at = 0; at < depth * MICRO_COLUMNS; at += CHAINS * LANES) {
        UNROLL
        for (int64_t v = 0; v < CHAINS; v++)
            sums[v] = vec_madd(DEV_WORD_INT8_QUAD, vec_splat(PLUS_128),
                               vec_load(panel + MICRO_COLUMNS + at + v * LANES), sums[v]);
    }
    UNROLL
    for (int64_t v = 0; v < MICRO_VECTORS; v++) {
        uvec_t start = {0};
        UNROLL
        for (int64_t chain = v; chain < CHAINS; chain += MICRO_VECTORS)
            start -= (uvec_t)sums[chain];
        vec_store(panel + v * LANES, (vec_t)start);
    }
}

static void pack_panel(const dev_gemm_t *gemm, int64_t row)
{
    int64_t depth = dev_packed_depth(gemm->kind, gemm->k);
    pack_a(gemm, row, 0, depth, gemm->packed_a + row * depth);
}

/* Adds one block of K to the tile's sums, and after the last block finishes them. */
static void multiply_block(const dev_gemm_t *gemm, dev_gemm_tile_t tile,
                           const dev_pack_block_t *block, dev_gemm_workspace_t *workspace)
{
    const int64_t whole_depth = dev_packed_depth(gemm->kind, gemm->k);
    const bool first = block->start == 0, last = block->start + block->depth == whole_depth;
    const int64_t width = dev_round_up(tile.columns, MICRO_COLUMNS);
    const int64_t panel_step = (1 + block->depth) * MICRO_COLUMNS;
    micro_t job = {.depth = dev_pack_used_depth(block), .sums_step = width, .accumulate = !first};

    dev_pack_columns(&gemm->b, block, panel_step, workspace->b + MICRO_COLUMNS);
    if (gemm->kind == DEV_WORD_INT8_QUAD)
        for (int64_t panel = 0; panel < width / MICRO_COLUMNS; panel++)
            set_starting_sums(workspace->b + panel * panel_step, job.depth);

    for (int64_t i = 0; i < tile.rows; i += MICRO_ROWS) {
        const int64_t row = tile.row + i, height = panel_height(gemm->m - row);
        if (gemm->packed_a) {
            job.a = gemm->packed_a + row * whole_depth + block->start * height;
        } else {
            pack_a(gemm, row, block->start, block->depth, workspace->a);
            job.a = workspace->a;
        }
        dev_word_t *sums = workspace->sums + (first && last ? 0 : i * width);
        for (int64_t j = 0; j < width; j += MICRO_COLUMNS) {
            job.b = workspace->b + j / MICRO_COLUMNS * panel_step;
            job.sums = sums + j;
            int64_t done = j / MICRO_COLUMNS * (job.depth / LANES) * 2 * CACHE_LINE;
            job.next_a = (const uint8_t *)job.a;
            if (gemm->packed_a && done < job.depth * MICRO_ROWS * 4)
                job.next_a += MICRO_ROWS * whole_depth * 4 + done;
            job.out = last ? gemm->out + row * gemm->out_stride +
                                 bytes_of(gemm->out_dtype, tile.column + j)
                           : (const uint8_t *)job.a;
            job.out_stride = last ? gemm->out_stride : 0;
            run_microkernel(gemm->kind, height, &job);
        }
        if (last)
            dev_gemm_finish(gemm,
                            (dev_gemm_tile_t){row, tile.column, DEV_MIN(MICRO_ROWS, tile.rows - i),
                                              tile.columns},
                            sums, width);
    }
}

static void multiply(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace)
{
    const int64_t depth = dev_packed_depth(gemm->kind, gemm->k);
    int64_t even_depth = depth;
    if (depth > BLOCK_DEPTH)
        even_depth =
            dev_round_up(dev_divide_up(depth, dev_divide_up(depth, BLOCK_DEPTH)), DEV_DEPTH_STEP);
    dev_pack_block_t block = {gemm->kind, gemm->k, 0, 0, tile.column, tile.columns};
    for (; block.start < depth; block.start += block.depth) {
        block.depth = DEV_MIN(even_depth, depth - block.start);
        multiply_block(gemm, tile, &block, workspace);
    }
}

const dev_gemm_path_t dev_gemm_blocked = {MICRO_ROWS, MICRO_COLUMNS, pack_panel, multiply};

const dev_gemm_kernels_t DEV_ISA_SYMBOL(dev_gemm_kernels) = {
    .paths = {&dev_gemm_blocked, &dev_gemm_dot, &dev_gemm_axpy},
    .block_depth = BLOCK_DEPTH,
};
