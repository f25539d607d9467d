/* The integer path for many rows, for one tile. The microkernel sums a block's products exactly, in
 * registers, and then adds them under the block's two scales to sums of f32. */
#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/integer/panels.h"

#define STRIPS        2 /* in a panel: with 32 registers, both kinds of sum stay in them */
#define MICRO_COLUMNS (STRIPS * LANES)
#define ROW_STEP      (MICRO_ROWS / INT64_C(3)) /* a short panel is multiplied in whole steps */

/* The next part of B must not push this one out of L2, so it comes during the last rows only. */
#define FETCH_ROWS   INT64_C(96)
#define FETCH_PERIOD INT64_C(4) /* blocks between a microkernel's prefetches */

/* Memory that will soon be needed. The microkernel brings some of it into L2 in each period. */
typedef struct {
    const uint8_t *base;
    int64_t offset, pace; /* in bytes */
} fetch_t;

enum { FETCH_A, FETCH_ELEMENTS, FETCH_SCALES, FETCHES };

static fetch_t fetch_over(int64_t periods, const void *base, int64_t bytes)
{
    return (fetch_t){base, 0, dev_divide_up(bytes, periods)};
}

TEMPLATE void fetch_some(fetch_t *fetch)
{
    const int64_t end = fetch->offset + fetch->pace;
    for (int64_t at = (fetch->offset + CACHE_LINE - 1) & -CACHE_LINE; at < end; at += CACHE_LINE)
        prefetch_to_l2(fetch->base, at);
    fetch->offset = end;
}

typedef struct {
    const dev_word_t *a;
    const vec_t *b; /* for each block, STRIPS strips' parts */
    int64_t blocks;
    dev_word_t *sums;
    int64_t sums_step;
    bool accumulate; /* add to `sums`, rather than replace them */
    fetch_t fetches[FETCHES];
} micro_t;

typedef vec_t micro_tile_t[MICRO_ROWS][STRIPS];

TEMPLATE vec_t add_products(dev_word_kind_t kind, vec_t a, vec_t b, vec_t sum)
{
#if HAS_QUADS
    if (kind == DEV_WORD_SCALED_QUADS)
        return vec_madd_quads(a, b, sum);
#endif
    (void)kind;
    return vec_madd_int16(a, b, sum);
}

/* Adds the outer products of four words of K. */
TEMPLATE void add_outer_products(dev_word_kind_t kind, int64_t rows, const dev_word_t *a,
                                 const vec_t *b, micro_tile_t exact)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_NEON_DOT
    if (kind == DEV_WORD_SCALED_QUADS) { /* a multiply takes a lane of A at no cost */
        UNROLL
        for (int word = 0; word < 4; word++) {
            UNROLL
            for (int64_t v = 0; v < STRIPS; v++) {
                UNROLL
                for (int64_t i = 0; i < rows; i++)
                    exact[i][v] =
                        vec_madd_int8_lane(vec_load(a + i * BLOCK_QUADS), word,
                                           b[v * strip_vectors(kind) + word], exact[i][v]);
            }
        }
        return;
    }
#endif
    UNROLL
    for (int word = 0; word < 4; word++) {
        vec_t columns[STRIPS];
        UNROLL
        for (int64_t v = 0; v < STRIPS; v++)
            columns[v] = b[v * strip_vectors(kind) + word];
        UNROLL
        for (int64_t i = 0; i < rows; i++) {
            const vec_t row = vec_splat(a[i * block_words(kind) + word]);
            UNROLL
            for (int64_t v = 0; v < STRIPS; v++)
                exact[i][v] = add_products(kind, row, columns[v], exact[i][v]);
        }
    }
}

TEMPLATE void add_block(dev_word_kind_t kind, bool b_has_groups, int64_t rows, const dev_word_t *a,
                        const vec_t *b, micro_tile_t sums)
{
    const int64_t words = block_words(kind), strip = strip_vectors(kind);
    const bool is_offset = kind == DEV_WORD_SCALED_QUADS && UNSIGNED_OFFSET != 0;
    micro_tile_t exact;
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        UNROLL
        for (int64_t v = 0; v < STRIPS; v++)
            exact[i][v] = is_offset ? b[v * strip + words + 1] : (vec_t){0};
    }
    UNROLL
    for (int64_t word = 0; word < words; word += 4)
        add_outer_products(kind, rows, a + word, b + word, exact);
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        const vec_t scale = vec_splat(a[MICRO_ROWS * words + i]);
        UNROLL
        for (int64_t v = 0; v < STRIPS; v++) {
#if HAS_QUADS
            if (kind == DEV_WORD_SCALED_QUADS)
                exact[i][v] = (vec_t)vec_total(exact[i][v]);
#endif
            sums[i][v] = vec_fma(vec_from_int((ivec_t)exact[i][v]),
                                 b_has_groups ? scale * b[v * strip + words] : scale, sums[i][v]);
        }
    }
}

TEMPLATE void microkernel(dev_word_kind_t kind, bool b_has_groups, int64_t rows, micro_t *job)
{
    micro_tile_t sums;
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        UNROLL
        for (int64_t v = 0; v < STRIPS; v++)
            sums[i][v] =
                job->accumulate ? vec_load(job->sums + i * job->sums_step + v * LANES) : (vec_t){0};
    }
    const dev_word_t *a = job->a;
    const vec_t *b = job->b;
    for (int64_t block = 0, blocks = job->blocks; block < blocks; block++) {
        if (block % FETCH_PERIOD == 0) {
            UNROLL
            for (int f = 0; f < FETCHES; f++)
                fetch_some(&job->fetches[f]);
        }
        add_block(kind, b_has_groups, rows, a, b, sums);
#if DEV_ISA_LEVEL <= DEV_LEVEL_AVX2 && defined(__x86_64__)
        __asm__("" : "+m"(sums)); /* or gcc keeps some in registers, and spills the exact ones */
#endif
        a += panel_step(kind);
        b += STRIPS * strip_vectors(kind);
    }
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        UNROLL
        for (int64_t v = 0; v < STRIPS; v++)
            vec_store(job->sums + i * job->sums_step + v * LANES, sums[i][v]);
    }
}

TEMPLATE void microkernel_of_height(dev_word_kind_t kind, bool b_has_groups, int64_t rows,
                                    micro_t *job)
{
    UNROLL
    for (int64_t fixed = ROW_STEP; fixed <= MICRO_ROWS; fixed += ROW_STEP)
        if (rows == fixed)
            microkernel(kind, b_has_groups, fixed, job);
}

/* On its own, so that the loops around it take none of its registers. */
__attribute__((noinline)) static void run_microkernel(const dev_gemm_t *gemm, int64_t rows,
                                                      micro_t *job)
{
    if (!HAS_QUADS || gemm->kind == DEV_WORD_SCALED_PAIRS)
        microkernel_of_height(DEV_WORD_SCALED_PAIRS, true, rows, job);
    else if (gemm->b.quantization.group || !DEV_ISA_HAS_INT8_QUADS(DEV_ISA_LEVEL))
        microkernel_of_height(DEV_WORD_SCALED_QUADS, true, rows, job);
    else
        microkernel_of_height(DEV_WORD_SCALED_QUADS, false, rows, job);
}

/* ---- The loops ------------------------------------------------------------------------------- */

/* The part of B that is packed at a time: `blocks` blocks from `first`, of some lines. */
typedef struct {
    int64_t line, lines, first, blocks;
} part_t;

static int64_t panel_vectors(const dev_gemm_t *gemm, part_t part)
{
    return part.blocks * STRIPS * strip_vectors(gemm->kind);
}

static void pack_part(const dev_gemm_t *gemm, const lines_t *lines, part_t part, vec_t *to)
{
    const int64_t strip = strip_vectors(gemm->kind);
    const int64_t strips = dev_round_up(part.lines, MICRO_COLUMNS) / LANES;
    for (int64_t s = 0; s < strips; s++)
        dev_integer_pack_b(gemm, lines, part.line + s * LANES, part.first, part.blocks,
                           to + s / STRIPS * panel_vectors(gemm, part) + s % STRIPS * strip,
                           STRIPS * strip);
}

/* Starts on as much of the lines after a part's as the part is of its own. */
static void fetch_next_lines(const dev_gemm_t *gemm, dev_gemm_tile_t tile, part_t part,
                             int64_t periods, micro_t *job)
{
    const dev_gemm_side_t *b = &gemm->b;
    const int64_t next = part.line + part.lines, blocks = dev_divide_up(gemm->k, BLOCK);
    const int64_t lines = DEV_MIN(part.lines, tile.column + tile.columns - next);
    const int64_t line = next + lines * part.first / blocks;
    const int64_t count = dev_divide_up(lines * part.blocks, blocks);
    job->fetches[FETCH_ELEMENTS] =
        fetch_over(periods, b->data + line * b->stride, count * b->stride);
    job->fetches[FETCH_SCALES] =
        fetch_over(periods, b->scales + line * b->scale_stride, count * b->scale_stride);
}

/* Adds a part's product to the sums of the tile's rows, and after K's last finishes them. */
static void multiply_part(const dev_gemm_t *gemm, dev_gemm_tile_t tile, part_t part,
                          dev_gemm_workspace_t *workspace)
{
    const int64_t depth = dev_packed_depth(gemm->kind, gemm->k),
                  panels = dev_divide_up(part.lines, MICRO_COLUMNS);
    const bool first = part.first == 0, last = (part.first + part.blocks) * BLOCK >= gemm->k;
    const int64_t periods =
        panels * dev_divide_up(part.blocks, FETCH_PERIOD); /* in a row of them */
    const int64_t fetch_rows = DEV_MIN(tile.rows, FETCH_ROWS);
    micro_t job = {
        .blocks = part.blocks, .sums_step = panels * MICRO_COLUMNS, .accumulate = !first};
    for (int64_t i = 0; i < tile.rows && dev_checkpoint(); i += MICRO_ROWS) {
        const dev_gemm_tile_t rows = {tile.row + i, part.line, DEV_MIN(MICRO_ROWS, tile.rows - i),
                                      part.lines};
        dev_word_t *sums = workspace->sums + (first && last ? 0 : i * job.sums_step);
        job.a = gemm->packed_a + rows.row * depth + part.first * panel_step(gemm->kind);
        if (tile.rows > DEV_FEW_ROWS && i + MICRO_ROWS < tile.rows)
            job.fetches[FETCH_A] =
                fetch_over(periods, job.a + MICRO_ROWS * depth,
                           part.blocks * panel_step(gemm->kind) * (int64_t)sizeof *job.a);
        if (i == (tile.rows - fetch_rows) / MICRO_ROWS * MICRO_ROWS)
            fetch_next_lines(gemm, tile, part, periods * dev_divide_up(fetch_rows, MICRO_ROWS),
                             &job);
        for (int64_t panel = 0; panel < panels; panel++) {
            job.b = (const vec_t *)workspace->b + panel * panel_vectors(gemm, part);
            job.sums = sums + panel * MICRO_COLUMNS;
            run_microkernel(gemm, dev_round_up(rows.rows, ROW_STEP), &job);
        }
        if (last)
            dev_gemm_finish(gemm, rows, sums, job.sums_step);
    }
}

static void multiply(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace)
{
    const lines_t lines = lines_of(&gemm->b, gemm->n);
    const int64_t blocks = dev_divide_up(gemm->k, BLOCK), end = tile.column + tile.columns;
    const int64_t deepest = gemm->block_depth / strip_vectors(gemm->kind);
    for (int64_t line = tile.column; line < end; line += gemm->block_columns)
        for (int64_t first = 0; first < blocks && dev_checkpoint(); first += deepest) {
            const part_t part = {line, DEV_MIN(gemm->block_columns, end - line), first,
                                 DEV_MIN(deepest, blocks - first)};
            pack_part(gemm, &lines, part, (vec_t *)workspace->b);
            multiply_part(gemm, tile, part, workspace);
        }
}

const dev_gemm_path_t dev_gemm_integer_blocked = {MICRO_ROWS, MICRO_COLUMNS, dev_integer_pack_a,
                                                  multiply};
