/* A few rows by a B that is stored [K, N], and so has no scales.
 *
 * Eight threads lie across the tile, with an octet of columns each, and 32 lie along K. In a step
 * each thread reads eight rows of B before it uses any. */
#define TILE_ROWS    4
#define TILE_COLUMNS 64

#include "kernels/gpu/device/stream.h"

enum {
    ACROSS = TILE_COLUMNS / DEV_OCTET,
    STEP = DEV_THREADS / ACROSS * DEV_OCTET,
    TEAMS = DEV_THREADS / DEV_TEAM,
};

#if TILE_ROWS * TILE_COLUMNS != DEV_THREADS
#error "each thread adds up the teams' sums for one element"
#endif

typedef union {
    search_t search;
    uint32_t sums[TEAMS][TILE_ROWS * TILE_COLUMNS];
} shared_t;

DEV_FN void multiply_step(const dev_gpu_matmul_args_t *args, const tile_t *tile, int64_t k,
                          uint32_t sums[TILE_ROWS][DEV_OCTET])
{
    uint32_t first = dev_thread() % ACROSS * DEV_OCTET, depth = dev_within(args->k - k, DEV_OCTET);
    uint32_t count = dev_within((int64_t)tile->columns - first, DEV_OCTET);
    reader_t readers[DEV_OCTET];
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++) {
        readers[i] = reader_open(&args->b, tile->entry * args->b.entry_rows + k + i,
                                 tile->column + first, false);
        reader_fetch(&readers[i], &args->b, i < depth ? count : 0);
    }
    dev_octet_t b[DEV_OCTET];
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++) {
        dev_run_t run = reader_run(&readers[i], &args->b, DEV_OCTET);
        b[i] = args->b.dtype == DEV_INT8 ? dev_decode_as(&run, DEV_INT8, 0)
                                         : dev_decode_floats(&run, args->b.dtype, 0);
    }
    DEV_UNROLLED
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
        if (row >= tile->rows)
            continue;
        uint32_t extreme = 0; /* it stays so: an A with block scales takes only a B with them */
        dev_octet_t a = a_octet(args, tile, row, k, &extreme);
        DEV_UNROLLED
        for (uint32_t j = 0; j < DEV_OCTET; j++) {
            float partial = 0;
            DEV_UNROLLED
            for (uint32_t i = 0; i < DEV_OCTET; i++)
                partial = dev_fma(a.values[i], b[i].values[j], partial);
            sums[row][j] = add_partial(sums[row][j], partial, dev_is_int8(args->a.dtype));
        }
    }
}

DEV_KERNEL(dev_stream_kn, dev_gpu_matmul_args_t)
{
    DEV_SHARED(shared_t, shared);
    tile_t tile = find_tile(&args, &shared->search);
    if (tile.rows == 0)
        return;
    bool integer = dev_is_int8(args.a.dtype);
    uint32_t thread = dev_thread(), sums[TILE_ROWS][DEV_OCTET] = {{0}};
    for (int64_t k = (int64_t)(thread / ACROSS) * DEV_OCTET; k < tile_depth(&args, &tile);
         k += STEP)
        multiply_step(dev_args_afresh(&args), &tile, k, sums);

    DEV_UNROLLED
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
        DEV_UNROLLED
        for (uint32_t j = 0; j < DEV_OCTET; j++) {
            uint32_t sum = team_sum(sums[row][j], ACROSS, integer);
            if (thread % DEV_TEAM < ACROSS)
                shared->sums[thread / DEV_TEAM]
                            [row * TILE_COLUMNS + thread % ACROSS * DEV_OCTET + j] = sum;
        }
    }
    dev_barrier();
    DEV_UNROLLED
    for (uint32_t team = 1; team < TEAMS; team++)
        shared->sums[0][thread] =
            add_sums(shared->sums[0][thread], shared->sums[team][thread], integer);
    dev_barrier();
    finish_rows(&args, &tile, 0, TILE_ROWS, shared->sums[0], TILE_COLUMNS, false);
}
