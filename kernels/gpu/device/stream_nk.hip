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

typedef struct {
    piece_t pieces[TEAM_COLUMNS];
} runs_t;

/* A run of B holds 2^this octets. */
DEV_FN uint32_t octets_log2(const dev_gpu_matmul_args_t *args)
{
    uint32_t bits = dev_element_bits(args->b.dtype);
    return bits == 32 ? 0 : bits == 16 ? 1 : 2;
}

DEV_FN runs_t fetch_b(const dev_gpu_matmul_args_t *args, const tile_t *tile, int64_t step_k)
{
    uint32_t length = DEV_OCTET << octets_log2(args), lane = dev_thread() % DEV_TEAM;
    int64_t k = step_k + (int64_t)lane * length;
    uint32_t count = dev_within(tile_depth(args, tile) - k, length);
    runs_t runs;
    DEV_UNROLLED
    for (uint32_t j = 0; j < TEAM_COLUMNS; j++) {
        uint32_t column = dev_thread() / DEV_TEAM * TEAM_COLUMNS + j;
        runs.pieces[j] =
            piece_load(&args->b, tile->entry * args->b.entry_rows + tile->column + column, k,
                       length, column < tile->columns ? count : 0);
    }
    return runs;
}

DEV_FN void stage_a(const dev_gpu_matmul_args_t *args, const tile_t *tile, int64_t step_k,
                    a_row_t *a, bool *extreme)
{
    uint32_t log2 = octets_log2(args), lane = dev_thread() % DEV_TEAM;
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
    }
}

DEV_FN void multiply_step(const dev_gpu_matmul_args_t *args, const tile_t *tile, a_row_t *a,
                          const runs_t *runs, uint32_t sums[TILE_ROWS][TEAM_COLUMNS], bool *extreme)
{
    bool integer = dev_is_int8(args->a.dtype);
    float partials[TILE_ROWS][TEAM_COLUMNS] = {{0}};
    DEV_UNROLLED
    for (uint32_t octet = 0; octet < MOST_OCTETS; octet++) {
        if (octet >> octets_log2(args))
            continue;
        dev_octet_t b[TEAM_COLUMNS];
        DEV_UNROLLED
        for (uint32_t j = 0; j < TEAM_COLUMNS; j++)
            b[j] = piece_decode(&runs->pieces[j], integer ? (uint32_t)DEV_INT8 : args->b.dtype,
                                octet, extreme);
        multiply_octet(tile, a, octet, b, partials);
    }
    DEV_UNROLLED
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
        DEV_UNROLLED
        for (uint32_t j = 0; j < TEAM_COLUMNS; j++)
            sums[row][j] = add_partial(sums[row][j], partials[row][j], integer);
    }
}

DEV_KERNEL(dev_stream_nk, dev_gpu_matmul_args_t)
{
    DEV_SHARED(shared_t, shared);
    tile_t tile = find_tile(&args, &shared->search);
    if (tile.rows == 0)
        return;
    if (dev_thread() == 0)
        shared->extreme = 0;
    bool extreme = false;
    uint32_t sums[TILE_ROWS][TEAM_COLUMNS] = {{0}};
    uint32_t step = DEV_TEAM * DEV_OCTET << octets_log2(&args);
    runs_t next = fetch_b(&args, &tile, 0);
    for (int64_t k = 0; k < tile_depth(&args, &tile); k += step) {
        stage_a(&args, &tile, k, shared->a, &extreme);
        dev_barrier();
        runs_t runs = next;
        next = fetch_b(&args, &tile, k + step);
        multiply_step(&args, &tile, shared->a, &runs, sums, &extreme);
        dev_barrier();
    }

    DEV_UNROLLED
    for (uint32_t row = 0; row < TILE_ROWS; row++) {
        DEV_UNROLLED
        for (uint32_t j = 0; j < TEAM_COLUMNS; j++) {
            uint32_t sum = team_sum(sums[row][j], 1, dev_is_int8(args.a.dtype));
            if (dev_thread() % DEV_TEAM == 0)
                shared->sums[row * TILE_COLUMNS + dev_thread() / DEV_TEAM * TEAM_COLUMNS + j] = sum;
        }
    }
    extreme = any_extreme(extreme, &shared->extreme);
    finish_rows(&args, &tile, 0, TILE_ROWS, shared->sums, TILE_COLUMNS, extreme);
}
