/* The small-M path for B stored [N, K]: dot products. A few rows of B stream by together, decoded
 * in registers, while A waits in the cache. More rows of A read them again from there.
 *
 * Those rows of B lie far apart, one in each part of the tile, so that each part is one long stream
 * for the hardware's prefetcher. Neighbouring rows of a few KiB reach only 3/4 of the bandwidth. */
#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/groups.h"
#include "kernels/cpu/matmul/pack.h"

#define PREFETCH_BYTES 1536

/* Puts each block of a panel in the order that vec_look_up_nibbles() gives. */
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
                line[place / LANES * rows * LANES + place % LANES] = block[nibble_source(place)];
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
    if (has_nibbles(gemm->b.dtype))
        shuffle_panel(panel, rows, depth);
}

static void pack_rows(const dev_gemm_t *gemm, int64_t row, int64_t rows)
{
    for (int64_t i = 0; i < rows; i += DOT_ROWS)
        pack_panel(gemm, row + i, DEV_MIN(DOT_ROWS, rows - i));
}

/* The groups of a line of B, converted ahead so that one kernel serves every type of a family. */
typedef struct {
    float scales[DEV_DOT_GROUPS];
    int32_t zero_points[DEV_DOT_GROUPS];
} __attribute__((may_alias)) line_groups_t;

_Static_assert(DOT_COLUMNS * sizeof(line_groups_t) <= DEV_WORKSPACE_A * sizeof(dev_word_t),
               "the groups must fit");

typedef struct {
    const dev_word_t *a;
    const uint8_t *b[DOT_COLUMNS], *scales[DOT_COLUMNS];
    line_groups_t *groups; /* of each of those lines */
    int runs_shift;        /* from the number of a run to that of its group */
    int64_t k;
    dev_word_t *sums;
    int64_t sums_step, spread; /* from one row's sum to the next, and from one column's */
    least_t least;             /* of B so far */
} dot_t;

/* With one row, each vector of a block has its own sum, or the latency of the FMA would show. */
#define CHAINS(rows) ((rows) == 1 ? 2 : 1)

TEMPLATE group_t group_of_run(dev_dtype_t dtype, const dot_t *job, int64_t line, int64_t run)
{
    if (dev_dtype_is_mx(dtype))
        return (group_t){.code = job->scales[line][run]}; /* NOLINT: an MX operand has scales */
    if (!has_groups(dtype))
        return (group_t){0};
    const int64_t group = run >> job->runs_shift;
    return (group_t){0, job->groups[line].scales[group], job->groups[line].zero_points[group]};
}

TEMPLATE void load_words(dev_word_kind_t kind, dev_dtype_t dtype, const uint8_t *b, group_t group,
                         vec_t out[BLOCK_VECTORS])
{
    const dev_mx_tables_t *tables = &dev_mx_tables;
    if (dtype == DEV_MXFP4)
        vec_look_up_nibbles(b, tables->e2m1[group.code], tables->e2m1_bf16[group.code], 1, out);
    else if (dtype == DEV_QINT4)
        vec_look_up_nibbles(b, tables->uint4[group.zero_point],
                            tables->uint4_bf16[group.zero_point], group.scale, out);
    else
        load_run(kind, dtype, b, group, out);
}

/* Whether it is cheaper to scale the rows' sums than the weights. AVX-512 scales a table of
 * nibbles. */
TEMPLATE bool scales_sums(dev_dtype_t dtype, int64_t rows)
{
    return has_groups(dtype) && rows < BLOCK_VECTORS && !(LANES == 16 && dtype == DEV_QINT4);
}

TEMPLATE void add_scaled_sums(dev_dtype_t dtype, int64_t rows, const dev_word_t *a,
                              const uint8_t *b, group_t group, int64_t chain, vec_t sums[DOT_ROWS])
{
    vec_t words[BLOCK_VECTORS];
    load_words(DEV_WORD_F32, dtype, b, (group_t){0, 1, group.zero_point}, words);
    UNROLL
    for (int64_t i = 0; i < rows; i++) {
        vec_t part = vec_load(a + i * LANES) * words[0];
        UNROLL
        for (int64_t v = 1; v < BLOCK_VECTORS; v++)
            part = vec_fma(vec_load(a + (v * rows + i) * LANES), words[v], part);
        vec_t *sum = &sums[i + chain % CHAINS(rows)];
        *sum = vec_fma(part, vec_splat(dev_f32_bits(group.scale)), *sum);
    }
}

TEMPLATE void add_run(dev_word_kind_t kind, dev_dtype_t dtype, int64_t rows, const dev_word_t *a,
                      const uint8_t *b, group_t group, int64_t chain, vec_t sums[DOT_ROWS],
                      least_t *least)
{
    if (scales_sums(dtype, rows)) {
        add_scaled_sums(dtype, rows, a, b, group, chain, sums);
        return;
    }
    vec_t words[BLOCK_VECTORS];
    load_words(kind, dtype, b, group, words);
    least_note_pairs(kind, words[0], least);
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
    vec_t sums[DOT_COLUMNS][DOT_ROWS] = {{{0}}};
    least_t least = job->least;

    int64_t r = 0;
    for (; r + together <= runs; r += together) {
        UNROLL
        for (int64_t u = 0; u < together; u++) {
            UNROLL
            for (int64_t j = 0; j < DOT_COLUMNS; j++) {
                if (u == 0)
                    prefetch_to_l1(job->b[j], r * run_bytes + PREFETCH_BYTES);
                add_run(kind, dtype, rows, job->a + (r + u) * a_step,
                        job->b[j] + (r + u) * run_bytes, group_of_run(dtype, job, j, r + u), u,
                        sums[j], &least);
            }
        }
    }
    for (; r < runs + (rest != 0); r++) {
        UNROLL
        for (int64_t j = 0; j < DOT_COLUMNS; j++) {
            short_run_t padded;
            const uint8_t *b = job->b[j] + r * run_bytes;
            add_run(kind, dtype, rows, job->a + r * a_step,
                    r < runs ? b : pad_run(dtype, b, rest, &padded), group_of_run(dtype, job, j, r),
                    0, sums[j], &least);
        }
    }
    job->least = least;

    UNROLL
    for (int64_t j = 0; j < DOT_COLUMNS; j++) {
        if (CHAINS(rows) == 2)
            sums[j][0] = vec_add_sums(kind, sums[j][0], sums[j][1]);
        UNROLL
        for (int64_t i = 0; i < rows; i++)
            job->sums[i * job->sums_step + j * job->spread] = sum_lanes(kind, sums[j][i]);
    }
}

TEMPLATE void convert_groups(dev_dtype_t dtype, const dev_gemm_side_t *b, int64_t line,
                             int64_t count, line_groups_t *out)
{
    for (int64_t first = 0; first < count; first += LANES) {
        prefetch_to_l1(scales_of(b, line), 4 * first + PREFETCH_BYTES / 4);
        vec_store(out->scales + first, load_scales(dtype, b, line, first));
        if (has_zero_points(dtype))
            vec_store(out->zero_points + first, (vec_t)load_zero_points(dtype, b, line, first));
    }
}

TEMPLATE void multiply_as(dev_word_kind_t kind, dev_dtype_t dtype, const dev_gemm_t *gemm,
                          dev_gemm_tile_t tile, dot_t *whole)
{
    const dev_gemm_side_t b = gemm->b; /* copies, which no store can alias */
    dot_t job = *whole;
    const int64_t depth = dev_packed_depth(kind, job.k);
    const int64_t groups = dev_row_groups(&b.quantization, job.k);
    for (int64_t column = 0; column < job.spread && dev_checkpoint(); column++) {
        UNROLL
        for (int64_t j = 0; j < DOT_COLUMNS; j++) { /* past the edge, the last line is repeated */
            int64_t line = tile.column + DEV_MIN(column + j * job.spread, tile.columns - 1);
            job.b[j] = b.data + line * b.stride;
            if (dev_dtype_is_mx(dtype))
                job.scales[j] = scales_of(&b, line);
            if (has_groups(dtype))
                convert_groups(dtype, &b, line, groups, &job.groups[j]);
        }
        for (int64_t i = 0; i < tile.rows; i += DOT_ROWS) {
            job.a = gemm->packed_a + (tile.row + i) * depth;
            job.sums = whole->sums + i * job.sums_step + column;
            UNROLL
            for (int64_t rows = 1; rows <= DOT_ROWS; rows++)
                if (rows == DEV_MIN(DOT_ROWS, tile.rows - i))
                    dot_kernel(kind, dtype, rows, &job);
        }
    }
    whole->least = job.least;
}

/* A function for each format: in one for all, the compiler runs short of registers in the loops. */
#define DEFINE_MULTIPLY(kind, dtype)                                                               \
    __attribute__((noinline)) static void multiply_##kind##_##dtype(                               \
        const dev_gemm_t *gemm, dev_gemm_tile_t tile, dot_t *job)                                  \
    {                                                                                              \
        multiply_as(DEV_WORD_##kind, DEV_##dtype, gemm, tile, job);                                \
    }
DOT_FORMATS(DEFINE_MULTIPLY)

static void multiply(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace)
{
    dot_t job = {.groups = (line_groups_t *)workspace->a,
                 .runs_shift = group_shift(&gemm->b) - __builtin_ctz(DEV_MX_BLOCK),
                 .k = gemm->k,
                 .sums = workspace->sums,
                 .sums_step = dev_round_up(tile.columns, LANES),
                 .spread = dev_divide_up(tile.columns, DOT_COLUMNS),
                 .least = LEAST_START};
    for (int64_t i = 0; i < tile.rows; i++) /* finishing reads whole vectors */
        vec_store(workspace->sums + (i + 1) * job.sums_step - LANES, (vec_t){0});

#define DOT(kind, dtype)                                                                           \
    case FORMAT(DEV_WORD_##kind, DEV_##dtype):                                                     \
        multiply_##kind##_##dtype(gemm, tile, &job);                                               \
        break;
    switch (FORMAT(gemm->kind, gemm->b.dtype)) {
        DOT_FORMATS(DOT)
    }
#undef DOT
    least_publish(gemm->kind, &gemm->b, job.least);
    dev_gemm_finish(gemm, tile, workspace->sums, job.sums_step);
}

const dev_gemm_path_t dev_gemm_dot = {DOT_ROWS, LANES, pack_rows, multiply};
