/* The direct path, for floats with a short K or a small result, where packing and finishing would
 * cost more than the arithmetic. It takes all of K at once, reads f32 operands where they lie, and
 * writes from its registers the results that need no finishing. */
#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/pack.h"
#include "kernels/cpu/simd/floats.h"

#define MICRO_COLUMNS (MICRO_VECTORS * LANES)
#define MOST_ROWS     (INT64_C(16) * MICRO_ROWS) /* that are packed or finished together */
#define SUMS_IN_L1    INT64_C(4096)              /* words */
#define FEWEST_SUMS   4                          /* vectors, that keep the FMAs busy */
#define UNPACKED_ROWS 48 /* with more, B is read often enough to gain by being packed */

/* Where the words of A and of B lie. Steps count words. */
typedef struct {
    const dev_word_t *words;
    int64_t row, word, vector; /* `vector` is from one LANES words of K to the next */
} rows_t;

typedef struct {
    const dev_word_t *words;
    int64_t word, vector; /* `vector` is from one LANES columns to the next */
} columns_t;

typedef struct {
    rows_t a;
    columns_t b;
    int64_t depth;
    uint8_t *out; /* the result, or sums that will be finished */
    int64_t out_stride;
    bool out_is_bf16;
} direct_t;

/* Adds the products of one word of K. */
TEMPLATE void add_word(dev_word_kind_t kind, int64_t height, int64_t vectors,
                       const dev_word_t *const a[], int64_t in_a, const dev_word_t *b,
                       int64_t b_step, int64_t last_bytes, vec_t sums[][MICRO_VECTORS])
{
    vec_t columns[MICRO_VECTORS];
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        columns[v] = vec_load_bytes((const uint8_t *)(b + v * b_step),
                                    v + 1 < vectors ? VECTOR_BYTES : last_bytes);
    UNROLL
    for (int64_t i = 0; i < height; i++) {
        const vec_t row = vec_splat(a[i][in_a]);
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[i][v] = vec_madd(kind, row, columns[v], sums[i][v]);
    }
}

TEMPLATE void store_row(dev_word_kind_t kind, int64_t vectors, const direct_t *job, int64_t row,
                        int64_t column, int64_t last_bytes, const vec_t sums[MICRO_VECTORS])
{
    uint8_t *to = job->out + row * job->out_stride;
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
    if (kind == DEV_WORD_BF16_PAIR && job->out_is_bf16) {
        /* This flushes subnormals, but the op runs again if a sum can be one. */
        UNROLL
        for (int64_t v = 0; v < vectors; v += 2)
            vec_store_bytes(to + 2 * (column + v * LANES),
                            v + 2 < vectors ? VECTOR_BYTES
                                            : ((vectors - 1 - v) * VECTOR_BYTES + last_bytes) / 2,
                            vec_to_bf16(sums[v], sums[DEV_MIN(v + 1, vectors - 1)]));
        return;
    }
#else
    (void)kind;
#endif
    UNROLL
    for (int64_t v = 0; v < vectors; v++)
        vec_store_bytes(to + 4 * (column + v * LANES), v + 1 < vectors ? VECTOR_BYTES : last_bytes,
                        sums[v]);
}

/* A part with `vectors` vectors of columns, of which the last has `last_bytes`. Rows past the last
 * repeat it. A small part has several chains of sums, or the latency of the FMA would show. Tiles
 * are whole parts, so the order of the additions does not depend on them. */
TEMPLATE void multiply_part(dev_word_kind_t kind, int64_t height, int64_t vectors,
                            const direct_t *job, dev_gemm_tile_t part, int64_t last_bytes)
{
    const dev_word_t *a[MICRO_ROWS];
    const dev_word_t *b = job->b.words + part.column / LANES * job->b.vector;
    const int64_t chains = DEV_MAX(FEWEST_SUMS / (height * vectors), 1);
    vec_t sums[MICRO_ROWS][MICRO_VECTORS]; /* the rows of each chain in turn */
    UNROLL
    for (int64_t i = 0; i < height; i++)
        a[i] = job->a.words + (part.row + DEV_MIN(i, part.rows - 1)) * job->a.row;
    UNROLL
    for (int64_t i = 0; i < chains * height; i++) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[i][v] = (vec_t){0};
    }

    for (int64_t done = 0, in_b = 0; done < job->depth; done += LANES) {
        int64_t in_a = done / LANES * job->a.vector;
        UNROLL
        for (int64_t i = 0; i < height; i++)
            prefetch_to_l2(a[i], 4 * (in_a + MICRO_ROWS * job->a.row));
        int64_t left = DEV_MIN(LANES, job->depth - done);
        for (; chains > 1 && left >= chains; left -= chains) {
            UNROLL
            for (int64_t c = 0; c < chains; c++, in_a += job->a.word, in_b += job->b.word)
                add_word(kind, height, vectors, a, in_a, b + in_b, job->b.vector, last_bytes,
                         sums + c * height);
        }
        for (; left > 0; left--, in_a += job->a.word, in_b += job->b.word)
            add_word(kind, height, vectors, a, in_a, b + in_b, job->b.vector, last_bytes, sums);
    }

    UNROLL
    for (int64_t i = height; i < chains * height; i++) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[i % height][v] += sums[i][v];
    }
    UNROLL
    for (int64_t i = 0; i < height; i++)
        if (i < part.rows)
            store_row(kind, vectors, job, part.row + i, part.column, last_bytes, sums[i]);
}

TEMPLATE void multiply_panel(dev_word_kind_t kind, int64_t height, const direct_t *job,
                             dev_gemm_tile_t part)
{
    const int64_t columns = part.columns;
    for (; part.column + MICRO_COLUMNS <= columns; part.column += MICRO_COLUMNS)
        multiply_part(kind, height, MICRO_VECTORS, job, part, VECTOR_BYTES);
    const int64_t rest = columns - part.column;
    UNROLL
    for (int64_t vectors = 1; vectors <= MICRO_VECTORS; vectors++)
        if (vectors == dev_divide_up(rest, LANES))
            multiply_part(kind, height, vectors, job, part, 4 * (rest - (vectors - 1) * LANES));
}

TEMPLATE void multiply_rows(dev_word_kind_t kind, const direct_t *shared, int64_t rows,
                            int64_t columns)
{
    const direct_t job = *shared; /* which no store can alias */
    for (int64_t row = 0; row < rows; row += MICRO_ROWS) {
        const dev_gemm_tile_t part = {row, 0, DEV_MIN(MICRO_ROWS, rows - row), columns};
        if (part.rows == 1)
            multiply_panel(kind, 1, &job, part);
        UNROLL
        for (int64_t height = 2; height <= MICRO_ROWS; height += 2)
            if (part.rows > 1 && height == dev_round_up(part.rows, 2))
                multiply_panel(kind, height, &job, part);
    }
}

static rows_t rows_of(const dev_gemm_t *gemm, int64_t row, int64_t rows, dev_word_t *scratch)
{
    const dev_gemm_side_t *a = &gemm->a;
    if (a->dtype == DEV_F32) {
        const int64_t step = a->stride / 4, word = a->k_first ? step : 1;
        const int64_t row_step = a->k_first ? 1 : step;
        return (rows_t){(const dev_word_t *)a->data + row * row_step, row_step, word, LANES * word};
    }
    const int64_t depth = dev_packed_depth(gemm->kind, gemm->k);
    dev_pack_lines(a, &(dev_pack_block_t){gemm->kind, gemm->k, 0, depth, row, rows}, rows, scratch);
    return (rows_t){scratch, LANES, 1, rows * LANES};
}

static columns_t columns_of(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_word_t *scratch)
{
    const dev_gemm_side_t *b = &gemm->b;
    const int64_t depth = dev_packed_depth(gemm->kind, gemm->k);
    if (b->dtype == DEV_F32 && b->k_first &&
        (tile.rows <= UNPACKED_ROWS || depth > DEV_BLOCK_DEPTH))
        return (columns_t){(const dev_word_t *)b->data + tile.column, b->stride / 4, LANES};
    const dev_pack_block_t block = {gemm->kind, gemm->k, 0, depth, tile.column, tile.columns};
    /* An odd number of vectors, so that the strips do not compete for one set of the cache. */
    const int64_t strip_step = (dev_pack_used_depth(&block) + 1) * LANES;
    dev_pack_strips(b, &block, strip_step, scratch);
    return (columns_t){scratch, LANES, strip_step};
}

static void multiply(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace)
{
    const bool pairs = DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16 && gemm->kind == DEV_WORD_BF16_PAIR;
    const bool finishes =
        (gemm->out_dtype != DEV_F32 && !pairs) || gemm->bias || gemm->transposed_out;
    const int64_t width = dev_round_up(tile.columns, LANES);
    direct_t job = {.b = columns_of(gemm, tile, workspace->b),
                    .depth = ((gemm->k - 1) >> dev_word_shift(gemm->kind)) + 1,
                    .out = (uint8_t *)workspace->sums,
                    .out_stride = finishes ? 4 * width : gemm->out_stride,
                    .out_is_bf16 = !finishes && gemm->out_dtype == DEV_BF16};
    int64_t height = MOST_ROWS;
    while (height > MICRO_ROWS && height * DEV_MAX(width, job.depth) > SUMS_IN_L1)
        height /= 2;

    for (int64_t i = 0; i < tile.rows && dev_checkpoint(); i += height) {
        const dev_gemm_tile_t part = {tile.row + i, tile.column, DEV_MIN(height, tile.rows - i),
                                      tile.columns};
        job.a = rows_of(gemm, part.row, part.rows, workspace->a);
        if (!finishes)
            job.out =
                gemm->out + part.row * gemm->out_stride + float_bytes(gemm->out_dtype, part.column);
        if (pairs)
            multiply_rows(DEV_WORD_BF16_PAIR, &job, part.rows, part.columns);
        else
            multiply_rows(DEV_WORD_F32, &job, part.rows, part.columns);
        if (finishes)
            dev_gemm_finish(gemm, part, workspace->sums, width);
    }
}

const dev_gemm_path_t dev_gemm_direct = {MICRO_ROWS, MICRO_COLUMNS, NULL, multiply};
