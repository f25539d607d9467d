/* The blocked path: the inner loops of a BLIS-style matmul, for one tile. A block of B stays in L2
 * while panels of A pass through L1, and the sums stay in fp32 or int32 until K is done. */
#include "kernels/cpu/matmul/decode.h"
#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/pack.h"

#define MICRO_COLUMNS  (MICRO_VECTORS * LANES)
#define UNROLLED_WORDS 4
#define ROW_STEP       (MICRO_ROWS / INT64_C(3)) /* a short panel is multiplied in whole steps */

_Static_assert(DEV_WORKSPACE_A >= DEV_K_FIRST_PANELS * MICRO_ROWS * DEV_BLOCK_DEPTH, "A must fit");

/* The next block of B must not push this one out of L2, so it comes during the last rows only. */
#define FETCH_ROWS   INT64_C(96)
#define FETCH_PERIOD INT64_C(16) /* words of K between a microkernel's prefetches */

/* Rows of memory that will soon be needed. The microkernel brings them into L2 a few cache lines at
 * a time, so that the waiting overlaps its arithmetic. */
typedef struct {
    const uint8_t *base;
    int64_t rows, bytes, stride;
    int64_t pace;   /* cache lines a period */
    int64_t offset; /* reached in the current row */
} fetch_t;

enum { FETCH_A, FETCH_B, FETCH_SUMS, FETCH_OUT, FETCHES };

static fetch_t fetch_over(int64_t periods, const void *base, int64_t rows, int64_t bytes,
                          int64_t stride)
{
    bytes += (int64_t)((uintptr_t)base | (uintptr_t)stride) % CACHE_LINE ? CACHE_LINE : 0;
    return (fetch_t){
        base, rows, bytes, stride, dev_divide_up(rows * dev_divide_up(bytes, CACHE_LINE), periods),
        0};
}

TEMPLATE void fetch_some(fetch_t *fetch)
{
    for (int64_t left = fetch->pace; left > 0; left--) {
        prefetch_to_l2(fetch->base, fetch->offset);
        fetch->offset += CACHE_LINE;
        if (fetch->offset >= fetch->bytes) {
            fetch->offset = 0;
            if (--fetch->rows == 0) {
                fetch->pace = 0;
                return;
            }
            fetch->base += fetch->stride;
        }
    }
}

typedef struct {
    const dev_word_t *a;
    const dev_word_t *b; /* strips, each after a vector of its starting sums */
    int64_t strip_step, depth;
    dev_word_t *sums;
    int64_t sums_step;
    bool accumulate; /* add to `sums`, rather than replace them */
    fetch_t fetches[FETCHES];
} micro_t;

/* VNNI multiplies unsigned bytes by signed ones. So A is packed plus 128, and each column's sum
 * starts from -128 times the sum of that column of B. The int32 wrap, and the total is exact. */
#define PLUS_128 0x80808080U

TEMPLATE bool is_offset(dev_word_kind_t kind)
{
    return DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_VNNI && kind == DEV_WORD_INT8_QUAD;
}

/* Adds the outer products of UNROLLED_WORDS words of K. */
#if DEV_ISA_LEVEL >= DEV_LEVEL_NEON
/* A row's words are one vector, used a lane at a time. With the sums they leave two registers, so
 * B passes through those. */
TEMPLATE void add_outer_products(dev_word_kind_t kind, int64_t rows, int64_t vectors,
                                 const dev_word_t *a, const dev_word_t *b, int64_t strip_step,
                                 vec_t sums[MICRO_ROWS][MICRO_VECTORS])
{
    vec_t words[MICRO_ROWS];
    UNROLL
    for (int64_t i = 0; i < rows; i++)
        words[i] = vec_load(a + i * LANES);
    UNROLL
    for (int lane = 0; lane < UNROLLED_WORDS; lane++, b += LANES) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            vec_t column = vec_load(b + v * strip_step);
            UNROLL
            for (int64_t i = 0; i < rows; i++)
                sums[i][v] = vec_madd_lane(kind, words[i], lane, column, sums[i][v]);
        }
    }
}
#else
TEMPLATE void add_outer_products(dev_word_kind_t kind, int64_t rows, int64_t vectors,
                                 const dev_word_t *a, const dev_word_t *b, int64_t strip_step,
                                 vec_t sums[MICRO_ROWS][MICRO_VECTORS])
{
    UNROLL
    for (int word = 0; word < UNROLLED_WORDS; word++, a++, b += LANES) {
        vec_t columns[MICRO_VECTORS];
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            columns[v] = vec_load(b + v * strip_step);
        UNROLL
        for (int64_t i = 0; i < rows; i++) {
            vec_t row = vec_splat(a[i * LANES]);
            UNROLL
            for (int64_t v = 0; v < vectors; v++)
                sums[i][v] = vec_madd(kind, row, columns[v], sums[i][v]);
        }
    }
}
#endif

TEMPLATE void microkernel(dev_word_kind_t kind, int64_t rows, int64_t vectors, micro_t *job)
{
    const dev_word_t *a = job->a, *b = job->b + LANES;
    const int64_t depth = job->depth, strip_step = job->strip_step;
    vec_t sums[MICRO_ROWS][MICRO_VECTORS];
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[i][v] = is_offset(kind) ? vec_load(job->b + v * strip_step) : (vec_t){0};
    }

    for (int64_t done = 0; done < depth; done += LANES, a += (MICRO_ROWS - 1) * LANES) {
        if (done % FETCH_PERIOD == 0) {
            UNROLL
            for (int f = 0; f < FETCHES; f++)
                fetch_some(&job->fetches[f]);
        }
        for (int64_t word = 0; word < LANES; word += UNROLLED_WORDS) {
            add_outer_products(kind, rows, vectors, a, b, strip_step, sums);
            a += UNROLLED_WORDS;
            b += UNROLLED_WORDS * LANES;
        }
    }

    dev_word_t *to = job->sums;
    const int64_t step = job->sums_step;
    const bool accumulate = job->accumulate;
    UNROLL
    for (int64_t i = 0; i < rows; i++, to += step) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            vec_store(to + v * LANES, accumulate
                                          ? vec_add_sums(kind, vec_load(to + v * LANES), sums[i][v])
                                          : sums[i][v]);
    }
}

TEMPLATE void microkernel_of_width(dev_word_kind_t kind, int64_t height, int64_t columns,
                                   micro_t *job)
{
    int64_t vectors = DEV_MIN(dev_divide_up(columns, LANES), MICRO_VECTORS);
    UNROLL
    for (int64_t fixed = 1; fixed <= MICRO_VECTORS; fixed++)
        if (vectors == fixed)
            microkernel(kind, height, fixed, job);
}

TEMPLATE void microkernel_of_size(dev_word_kind_t kind, int64_t height, int64_t columns,
                                  micro_t *job)
{
    UNROLL
    for (int64_t fixed = ROW_STEP; fixed <= MICRO_ROWS; fixed += ROW_STEP)
        if (height == fixed)
            microkernel_of_width(kind, fixed, columns, job);
}

/* On its own, so that the loops around it take none of its registers. */
__attribute__((noinline)) static void run_microkernel(dev_word_kind_t kind, int64_t height,
                                                      int64_t columns, micro_t *job)
{
    if (kind == DEV_WORD_F32)
        microkernel_of_size(DEV_WORD_F32, height, columns, job);
    else if (DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16 && kind == DEV_WORD_BF16_PAIR)
        microkernel_of_size(DEV_WORD_BF16_PAIR, height, columns, job);
    else if (DEV_ISA_HAS_INT8_QUADS(DEV_ISA_LEVEL))
        microkernel_of_size(DEV_WORD_INT8_QUAD, height, columns, job);
    else
        microkernel_of_size(DEV_WORD_INT16_PAIR, height, columns, job);
}

static void pack_a(const dev_gemm_t *gemm, const dev_pack_block_t *block, dev_word_t *to)
{
    dev_pack_lines(&gemm->a, block, MICRO_ROWS, to);
    if (!is_offset(gemm->kind))
        return;
    const int64_t used = MICRO_ROWS * dev_pack_used_depth(block);
    for (int64_t row = 0; row < block->lines; row += MICRO_ROWS, to += MICRO_ROWS * block->depth)
        for (int64_t at = 0; at < used; at += LANES)
            vec_store(to + at, (vec_t)((uvec_t)vec_load(to + at) ^ PLUS_128));
}

static void set_starting_sums(dev_word_t *strip, int64_t depth)
{
    enum { CHAINS = 4 }; /* to hide the latency of the instruction */
    vec_t sums[CHAINS] = {{0}};
    for (int64_t word = 0; word < depth; word += CHAINS) {
        UNROLL
        for (int64_t i = 0; i < CHAINS; i++)
            sums[i] = vec_madd(DEV_WORD_INT8_QUAD, vec_splat(PLUS_128),
                               vec_load(strip + (1 + word + i) * LANES), sums[i]);
    }
    vec_store(strip,
              (vec_t) - ((uvec_t)sums[0] + (uvec_t)sums[1] + (uvec_t)sums[2] + (uvec_t)sums[3]));
}

static void pack_rows(const dev_gemm_t *gemm, int64_t row, int64_t rows)
{
    int64_t depth = dev_packed_depth(gemm->kind, gemm->k);
    pack_a(gemm, &(dev_pack_block_t){gemm->kind, gemm->k, 0, depth, row, rows},
           gemm->packed_a + row * depth);
}

/* The panel of A for the tile's rows from `i`, over a block's part of K. Unless A is packed
 * already, calls must step through the tile in order. */
static const dev_word_t *panel_of_a(const dev_gemm_t *gemm, dev_gemm_tile_t tile, int64_t i,
                                    const dev_pack_block_t *block, dev_gemm_workspace_t *workspace)
{
    if (gemm->packed_a)
        return gemm->packed_a + (tile.row + i) * dev_packed_depth(gemm->kind, gemm->k) +
               block->start * MICRO_ROWS;
    const int64_t together = gemm->a.k_first ? DEV_K_FIRST_PANELS * MICRO_ROWS : MICRO_ROWS;
    const int64_t place = gemm->a.k_first ? i % together : 0;
    if (place == 0)
        pack_a(gemm,
               &(dev_pack_block_t){gemm->kind, gemm->k, block->start, block->depth, tile.row + i,
                                   DEV_MIN(together, tile.rows - i)},
               workspace->a);
    return workspace->a + place * block->depth;
}

/* The bytes that a block is packed from. */
static fetch_t fetch_of_block(const dev_gemm_side_t *side, const dev_pack_block_t *block,
                              int64_t periods)
{
    int64_t first = dev_pack_first_element(block), elements = dev_pack_elements(block);
    if (side->k_first)
        return fetch_over(
            periods, side->data + first * side->stride + bytes_of(side->dtype, block->first_line),
            elements, bytes_of(side->dtype, block->lines), side->stride);
    return fetch_over(periods,
                      side->data + block->first_line * side->stride + bytes_of(side->dtype, first),
                      block->lines, bytes_of(side->dtype, elements), side->stride);
}

/* A tall tile's A, sums and result are not in L2. Starts on the next rows of the first two, and on
 * these rows of the third. */
static void fetch_for_rows(const dev_gemm_t *gemm, const dev_pack_block_t *block,
                           dev_gemm_tile_t part, int64_t periods, micro_t *job)
{
    const int64_t whole_depth = dev_packed_depth(gemm->kind, gemm->k),
                  panel_bytes = MICRO_ROWS * sizeof(dev_word_t);
    const bool more_rows = part.row + MICRO_ROWS < gemm->m;
    if (more_rows && gemm->packed_a)
        job->fetches[FETCH_A] =
            fetch_over(periods, job->a + MICRO_ROWS * whole_depth, 1, job->depth * panel_bytes, 0);
    if (more_rows && !gemm->packed_a && !gemm->a.k_first) {
        dev_pack_block_t next = *block;
        next.first_line = part.row + MICRO_ROWS;
        next.lines = DEV_MIN(MICRO_ROWS, gemm->m - next.first_line);
        job->fetches[FETCH_A] = fetch_of_block(&gemm->a, &next, periods);
    }
    if (more_rows && block->depth < whole_depth)
        job->fetches[FETCH_SUMS] = fetch_over(periods, job->sums + MICRO_ROWS * job->sums_step, 1,
                                              job->sums_step * panel_bytes, 0);
    if (block->start + block->depth == whole_depth && !gemm->transposed_out)
        job->fetches[FETCH_OUT] = fetch_over(
            periods,
            gemm->out + part.row * gemm->out_stride + bytes_of(gemm->out_dtype, part.column),
            part.rows, bytes_of(gemm->out_dtype, part.columns), gemm->out_stride);
}

/* Adds a block of B's product to the sums of the tile's rows, and after K's last finishes them. */
static void multiply_block(const dev_gemm_t *gemm, dev_gemm_tile_t tile,
                           const dev_pack_block_t *block, const dev_pack_block_t *next,
                           dev_gemm_workspace_t *workspace)
{
    const int64_t whole_depth = dev_packed_depth(gemm->kind, gemm->k);
    const bool first = block->start == 0, last = block->start + block->depth == whole_depth;
    const int64_t panels = dev_divide_up(block->lines, MICRO_COLUMNS),
                  width = panels * MICRO_COLUMNS;
    const int64_t strip_step = (1 + block->depth) * LANES, depth = dev_pack_used_depth(block);

    dev_pack_strips(&gemm->b, block, strip_step, workspace->b + LANES);
    if (is_offset(gemm->kind))
        for (int64_t strip = 0; strip * LANES < block->lines; strip++)
            set_starting_sums(workspace->b + strip * strip_step, depth);

    micro_t job;
    job.strip_step = strip_step;
    job.depth = depth;
    job.sums_step = width;
    job.accumulate = !first;
    for (int f = 0; f < FETCHES; f++)
        job.fetches[f].pace = 0;
    const int64_t periods = panels * dev_divide_up(depth, FETCH_PERIOD); /* in a row of panels */
    const int64_t fetch_rows = DEV_MIN(tile.rows, FETCH_ROWS);

    for (int64_t i = 0; i < tile.rows && dev_checkpoint(); i += MICRO_ROWS) {
        const dev_gemm_tile_t part = {tile.row + i, block->first_line,
                                      DEV_MIN(MICRO_ROWS, tile.rows - i), block->lines};
        dev_word_t *sums = workspace->sums + (first && last ? 0 : i * width);
        job.a = panel_of_a(gemm, tile, i, block, workspace);
        job.sums = sums;
        if (tile.rows > DEV_FEW_ROWS)
            fetch_for_rows(gemm, block, part, periods, &job);
        if (next->lines > 0 && i == (tile.rows - fetch_rows) / MICRO_ROWS * MICRO_ROWS)
            job.fetches[FETCH_B] =
                fetch_of_block(&gemm->b, next, periods * dev_divide_up(fetch_rows, MICRO_ROWS));

        for (int64_t panel = 0; panel < panels; panel++) {
            job.b = workspace->b + panel * MICRO_VECTORS * strip_step;
            job.sums = sums + panel * MICRO_COLUMNS;
            run_microkernel(gemm->kind, dev_round_up(part.rows, ROW_STEP),
                            block->lines - panel * MICRO_COLUMNS, &job);
        }
        if (last)
            dev_gemm_finish(gemm, part, sums, width);
    }
}

/* The block after this one: down K, then across. It has no lines past the end of the tile. */
static dev_pack_block_t next_block(const dev_gemm_t *gemm, dev_gemm_tile_t tile,
                                   dev_pack_block_t block)
{
    const int64_t depth = dev_packed_depth(gemm->kind, gemm->k);
    block.start += block.depth;
    if (block.start == depth) {
        block.start = 0;
        block.first_line += block.lines;
        block.lines = DEV_MIN(gemm->block_columns, tile.column + tile.columns - block.first_line);
    }
    block.depth = DEV_MIN(gemm->block_depth, depth - block.start);
    return block;
}

static void multiply(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace)
{
    dev_pack_block_t block = {gemm->kind,  gemm->k,
                              0,           gemm->block_depth,
                              tile.column, DEV_MIN(gemm->block_columns, tile.columns)};
    while (block.lines > 0 && dev_checkpoint()) {
        dev_pack_block_t next = next_block(gemm, tile, block);
        multiply_block(gemm, tile, &block, &next, workspace);
        block = next;
    }
}

const dev_gemm_path_t dev_gemm_blocked = {MICRO_ROWS, MICRO_COLUMNS, pack_rows, multiply};

const dev_gemm_kernels_t DEV_ISA_SYMBOL(dev_gemm_kernels) = {
    .paths = {&dev_gemm_blocked, &dev_gemm_dot, &dev_gemm_axpy, &dev_gemm_integer_blocked,
              &dev_gemm_integer_dot, &dev_gemm_direct},
    .finish_pieces = dev_gemm_finish_pieces,
};
