/* A few rows by a B that is stored [N, K], as weights are: the shape of token decoding.
 *
 * A team of 32 threads takes two rows of B. In a step each thread reads one run of each, 32 bytes
 * or one block of MXFP4, so a team's loads are contiguous. The block decodes A once, into shared
 * memory. */
#define TILE_ROWS    4
#define TILE_COLUMNS 16

#include "kernels/gpu/device/stream.h"

enum {
    TEAM_COLUMNS = TILE_COLUMNS * DEV_TEAM / DEV_THREADS,
    MOST_OCTETS = 4, /* in a run */
};

/* Two quads to an octet. The lane varies fastest, so a team reads every bank once. */
typedef dev_quad_t a_row_t[2 * MOST_OCTETS][DEV_TEAM];

typedef struct {
    union {
        search_t search;
        a_row_t a[TILE_ROWS];
        uint32_t sums[TILE_ROWS * TILE_COLUMNS];
    };
    uint32_t extreme;
} shared_t;

/* A run of B holds 2^this octets. */
DEV_FN uint32_t octets_log2(uint32_t dtype)
{
    uint32_t bits = dev_element_bits(dtype);
    return bits == 32 ? 0 : bits == 16 ? 1 : 2;
}

/* Within the tile, of this thread's row number `j` of B. */
DEV_FN uint32_t team_column(uint32_t j)
{
    return dev_thread() / DEV_TEAM * TEAM_COLUMNS + j;
}

DEV_FN void fetch_b(const dev_gpu_matmul_args_t *args, const tile_t *tile, int64_t step_k,
                    reader_t *readers)
{
    uint32_t length = DEV_OCTET << octets_log2(args->b.dtype);
    uint32_t count =
        dev_within(args->k - step_k - (int64_t)(dev_thread() % DEV_TEAM) * length, length);
    DEV_UNROLLED
    for (uint32_t j = 0; j < TEAM_COLUMNS; j++)
        reader_fetch(&readers[j], &args->b, team_column(j) < tile->columns ? count : 0);
}

DEV_FN void stage_a(const dev_gpu_matmul_args_t *args, const tile_t *tile, int64_t step_k,
                    a_row_t *a, uint32_t *extreme)
{
    uint32_t log2 = octets_log2(args->b.dtype), lane = dev_thread() % DEV_TEAM;
    DEV_ROLLED
    for (uint32_t at = dev_thread() / DEV_TEAM; at < tile->rows << log2;
         at += DEV_THREADS / DEV_TEAM) {
        uint32_t row = at >> log2, octet = at - (row << log2);
        dev_octet_t values = a_octet(
            args, tile, row, step_k + (int64_t)((lane << log2) + octet) * DEV_OCTET, extreme);
        dev_run_t run;
        __builtin_memcpy(&run, &values, sizeof run);
        DEV_UNROLLED
        for (uint32_t half = 0; half < 2; half++)
            a[row][2 * octet + half][lane] = dev_run_quad(&run, half);
    }
}

DEV_FN void multiply_octet(const tile_t *tile, a_row_t *a, uint32_t octet, const dev_octet_t *b,
                           float partials[TILE_ROWS][TEAM_COLUMNS])
{
    DEV_UNROLLED
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
        if (row >= tile->rows)
            continue;
        dev_run_t run;
        DEV_UNROLLED
        for (uint32_t half = 0; half < 2; half++)
            dev_run_set_quad(&run, half, a[row][2 * octet + half][dev_thread() % DEV_TEAM]);
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++) {
            DEV_UNROLLED
            for (uint32_t j = 0; j < TEAM_COLUMNS; j++)
                partials[row][j] =
                    dev_fma(dev_f32_from_bits(run.words[i]), b[j].values[i], partials[row][j]);
        }
        /* Or the compiler decodes the whole run first, into twice the registers. */
        DEV_UNROLLED
        for (uint32_t j = 0; j < TEAM_COLUMNS; j++)
            partials[row][j] = dev_f32_from_bits(dev_pin(dev_f32_bits(partials[row][j])));
    }
}

DEV_FN void multiply_runs(const tile_t *tile, a_row_t *a, const piece_t *pieces, uint32_t dtype,
                          float partials[TILE_ROWS][TEAM_COLUMNS])
{
    DEV_UNROLLED
    for (uint32_t octet = 0; octet < 1U << octets_log2(dtype); octet++) {
        dev_octet_t b[TEAM_COLUMNS];
        DEV_UNROLLED
        for (uint32_t j = 0; j < TEAM_COLUMNS; j++)
            b[j] = piece_decode(&pieces[j], dtype, octet);
        multiply_octet(tile, a, octet, b, partials);
    }
}

/* There are only a few instructions to spare for each weight, so each type has its own copy. */
DEV_FN void multiply_step(const dev_gpu_matmul_args_t *args, const tile_t *tile, a_row_t *a,
                          const piece_t *pieces, uint32_t sums[TILE_ROWS][TEAM_COLUMNS])
{
    bool integer = dev_is_int8(args->a.dtype);
    float partials[TILE_ROWS][TEAM_COLUMNS] = {{0}};
    if (args->b.dtype == DEV_MXFP4)
        multiply_runs(tile, a, pieces, DEV_MXFP4, partials);
    else if (args->b.dtype == DEV_MXFP8)
        multiply_runs(tile, a, pieces, DEV_MXFP8, partials);
    else if (args->b.dtype == DEV_MXFP8_E5M2)
        multiply_runs(tile, a, pieces, DEV_MXFP8_E5M2, partials);
    else if (args->b.dtype == DEV_BF16)
        multiply_runs(tile, a, pieces, DEV_BF16, partials);
    else if (args->b.dtype == DEV_F16)
        multiply_runs(tile, a, pieces, DEV_F16, partials);
    else if (args->b.dtype == DEV_F32)
        multiply_runs(tile, a, pieces, DEV_F32, partials);
    else
        multiply_runs(tile, a, pieces, DEV_INT8, partials);
    DEV_UNROLLED
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
        DEV_UNROLLED
        for (uint32_t j = 0; j < TEAM_COLUMNS; j++)
            sums[row][j] = add_partial(sums[row][j], partials[row][j], integer);
    }
}

/* Returns whether this thread met an extreme value. */
DEV_FN bool multiply_tile(const dev_gpu_matmul_args_t *args, const tile_t *tile, a_row_t *a,
                          uint32_t sums[TILE_ROWS][TEAM_COLUMNS])
{
    uint32_t extreme = 0;
    uint32_t length = DEV_OCTET << octets_log2(args->b.dtype), step = DEV_TEAM * length;
    reader_t readers[TEAM_COLUMNS];
    DEV_UNROLLED
    for (uint32_t j = 0; j < TEAM_COLUMNS; j++)
        readers[j] =
            reader_open(&args->b, tile->entry * args->b.entry_rows + tile->column + team_column(j),
                        (int64_t)(dev_thread() % DEV_TEAM) * length,
                        team_column(j) < tile->columns && !dev_is_int8(args->a.dtype));
    fetch_b(args, tile, 0, readers);
    for (int64_t k = 0; k < args->k; k += step) {
        stage_a(args, tile, k, a, &extreme);
        dev_barrier(); /* A is staged */
        piece_t pieces[TEAM_COLUMNS];
        DEV_UNROLLED
        for (uint32_t j = 0; j < TEAM_COLUMNS; j++) {
            pieces[j] = reader_piece(&readers[j], &args->b, length, &extreme);
            reader_advance(&readers[j], &args->b, step);
        }
        fetch_b(args, tile, k + step, readers);
        multiply_step(args, tile, a, pieces, sums);
        dev_barrier(); /* A is spent */
    }
    return extreme != 0;
}

DEV_KERNEL(dev_stream_nk, dev_gpu_matmul_args_t)
{
    DEV_SHARED(shared_t, shared);
    tile_t tile = find_tile(&args, &shared->search);
    if (tile.rows == 0)
        return;
    if (dev_thread() == 0)
        shared->extreme = 0;
    uint32_t sums[TILE_ROWS][TEAM_COLUMNS] = {{0}};
    bool extreme = tile_depth(&args, &tile) > 0 && multiply_tile(&args, &tile, shared->a, sums);
    DEV_UNROLLED
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
        DEV_UNROLLED
        for (uint32_t j = 0; j < TEAM_COLUMNS; j++) {
            uint32_t sum = team_sum(sums[row][j], 1, dev_is_int8(args.a.dtype));
            if (dev_thread() % DEV_TEAM == 0)
                shared->sums[row * TILE_COLUMNS + team_column(j)] = sum;
        }
    }
    extreme = any_extreme(extreme, &shared->extreme);
    finish_rows(&args, &tile, 0, TILE_ROWS, shared->sums, TILE_COLUMNS, extreme);
}
