/* The tiled matmul, for every type, layout and shape. objects.txt builds it once for each
 * instruction and tile, by defining SYMBOL, TILE_ROWS, TILE_COLUMNS and the instruction's name.
 *
 * A block steps along K. Each thread fetches one run of A and one of B into registers, decodes them
 * into the engine's words and stages them in shared memory, each line along K whatever the layout.
 * While the next runs are on their way, the engine multiplies what is staged. It covers the tile
 * with square patches, whose sums stay in registers to the end. */
#include "kernels/gpu/device/finish.h"

#if defined(FMA) || defined(MFMA_F32)
#define WORD_TYPE   DEV_F32
#define WORD_LENGTH 1 /* elements in a 32-bit word */
#elif defined(MFMA_F16) || defined(MMAC_F16)
#define WORD_TYPE   DEV_F16
#define WORD_LENGTH 2
#elif defined(MFMA_BF16) || defined(MFMA_BF16_K8) || defined(MMAC_BF16)
#define WORD_TYPE   DEV_BF16
#define WORD_LENGTH 2
#else
#define WORD_TYPE   DEV_INT8
#define WORD_LENGTH 4
#endif

#if defined(FMA) || defined(DOT4)
#include "kernels/gpu/device/engine_plain.h"
#else
#include "kernels/gpu/device/engine_matrix.h"
#endif

#if (TILE_COLUMNS != 64 && TILE_COLUMNS != 128) || TILE_ROWS % 32 || TILE_ROWS > TILE_COLUMNS
#error "a tile has 64 or 128 columns, and a multiple of 32 rows up to as many"
#endif

enum {
    RUN_LENGTH = DEV_RUN_WORDS * WORD_LENGTH,
    /* A step is as deep as one run a thread makes it, for B, which has no fewer lines than A. */
    LINE_RUNS = DEV_THREADS / TILE_COLUMNS,
    STEP_WORDS = LINE_RUNS * DEV_RUN_WORDS,
    STEP_LENGTH = LINE_RUNS * RUN_LENGTH,
    PATCH_ROWS = TILE_ROWS / PATCH_SIDE,
    PATCH_COLUMNS = TILE_COLUMNS / PATCH_SIDE,
    SUMS_PITCH = TILE_COLUMNS + 4,
};

/* The spare quad puts neighbouring lines in different banks. */
typedef union {
    dev_quad_t quads[STEP_WORDS / 4 + 1];
    uint32_t words[STEP_WORDS];
    uint16_t halves[STEP_WORDS * 2];
    uint8_t bytes[STEP_WORDS * 4];
} line_t;

typedef struct {
    union {
        search_t search;
        line_t lines[TILE_ROWS + TILE_COLUMNS]; /* of A, then of B */
        uint32_t sums[PATCH_SIDE * SUMS_PITCH];
    };
    uint32_t extreme;
} shared_t;

/* ---- Staging --------------------------------------------------------------------------------- */

/* Where a thread's run starts within a step. It runs along the factor's rows: along K, or if the
 * factor is stored K first, across lines. */
typedef struct {
    uint32_t line, k;
} share_t;

DEV_FN share_t share_of(const dev_gpu_tensor_t *factor)
{
    share_t along = {dev_thread() / LINE_RUNS, dev_thread() % LINE_RUNS * RUN_LENGTH};
    share_t across = {dev_thread() / STEP_LENGTH * RUN_LENGTH, dev_thread() % STEP_LENGTH};
    return factor->k_first ? across : along;
}

DEV_FN reader_t open_factor(const dev_gpu_tensor_t *factor, int64_t entry, int64_t first_line,
                            uint32_t lines)
{
    share_t share = share_of(factor);
    int64_t line = first_line + share.line;
    return reader_open(factor, entry * factor->entry_rows + (factor->k_first ? share.k : line),
                       factor->k_first ? line : share.k,
                       share.line < lines && WORD_TYPE != DEV_INT8);
}

/* For a step with `left` of K to go. */
DEV_FN void fetch(reader_t *reader, const dev_gpu_tensor_t *factor, uint32_t lines, int64_t left)
{
    share_t share = share_of(factor);
    uint32_t depth = dev_within(left, STEP_LENGTH), count = 0;
    if (share.line < lines && share.k < depth)
        count = factor->k_first ? lines - share.line : depth - share.k;
    reader_fetch(reader, factor, count < RUN_LENGTH ? count : (uint32_t)RUN_LENGTH);
}

/* 0 if there are none. Adding to each magnitude carries into its sign bit: from 1 for the first
 * sum, and from the least normal number for the second. */
DEV_FN uint32_t bf16_subnormals(const dev_run_t *run)
{
    uint32_t differences = 0;
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_RUN_WORDS; i++) {
        uint32_t magnitudes = run->words[i] & 0x7FFF7FFF;
        differences |= (magnitudes + 0x7FFF7FFF) ^ (magnitudes + 0x7F807F80);
    }
    return differences & 0x80008000;
}

DEV_FN dev_run_t to_words(const piece_t *piece, uint32_t dtype)
{
    dev_run_t run = piece->run;
    if (WORD_TYPE == DEV_F32 && dtype != DEV_F32) {
        dev_octet_t octet = piece_decode(piece, dtype, 0);
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            run.words[i] = dev_f32_bits(octet.values[i]);
    } else if (WORD_TYPE == DEV_BF16 && dtype != DEV_BF16) {
        DEV_UNROLLED
        for (uint32_t at = 0; at < 2; at++) {
            dev_octet_t octet = piece_decode_codes(piece, dtype, at);
            DEV_UNROLLED
            for (uint32_t i = 0; i < DEV_OCTET; i += 2) /* exact: the low halves are zeros */
                run.words[4 * at + i / 2] = dev_f32_bits(octet.values[i]) >> 16 |
                                            (dev_f32_bits(octet.values[i + 1]) & 0xFFFF0000);
        }
    }
    return run;
}

DEV_FN void stage(const reader_t *reader, const dev_gpu_tensor_t *factor, line_t *lines,
                  uint32_t line_count, uint32_t *extreme)
{
    share_t share = share_of(factor);
    if (share.line >= line_count)
        return;
    piece_t piece = reader_piece(reader, factor, RUN_LENGTH, extreme);
    dev_run_t run = to_words(&piece, factor->dtype);
    if (WORD_TYPE == DEV_BF16 && factor->dtype == DEV_BF16 && DEV_MATRIX_MAY_FLUSH)
        *extreme |= bf16_subnormals(&run);
    line_t *line = &lines[share.line];
    if (!factor->k_first) {
        line->quads[share.k / RUN_LENGTH * 2] = dev_run_quad(&run, 0);
        line->quads[share.k / RUN_LENGTH * 2 + 1] = dev_run_quad(&run, 1);
        return;
    }
    DEV_UNROLLED
    for (uint32_t i = 0; i < RUN_LENGTH; i++) {
        uint32_t bits = run.words[i / WORD_LENGTH] >> i % WORD_LENGTH * (32 / WORD_LENGTH);
        if (WORD_LENGTH == 1)
            line[i].words[share.k] = bits;
        else if (WORD_LENGTH == 2)
            line[i].halves[share.k] = (uint16_t)bits;
        else
            line[i].bytes[share.k] = (uint8_t)bits;
    }
}

/* ---- Multiplying ----------------------------------------------------------------------------- */

typedef struct {
    patch_t patches[PATCH_ROWS][PATCH_COLUMNS];
} sums_t;

DEV_FN void multiply_step(const line_t *a_lines, const line_t *b_lines, sums_t *sums)
{
    DEV_ROLLED
    for (uint32_t word = 0; word < STEP_WORDS; word += PATCH_WORDS) {
        uint32_t quad = (word + patch_word()) / 4;
        dev_quad_t b[PATCH_COLUMNS];
        DEV_UNROLLED
        for (uint32_t j = 0; j < PATCH_COLUMNS; j++)
            b[j] = b_lines[j * PATCH_SIDE + patch_b_line()].quads[quad];
        DEV_UNROLLED
        for (uint32_t i = 0; i < PATCH_ROWS; i++) {
            dev_quad_t a = a_lines[i * PATCH_SIDE + patch_a_line()].quads[quad];
            DEV_UNROLLED
            for (uint32_t j = 0; j < PATCH_COLUMNS; j++)
                patch_multiply(a, b[j], &sums->patches[i][j]);
        }
    }
}

/* Returns whether this thread met an extreme value. */
DEV_FN bool multiply_tile(const dev_gpu_matmul_args_t *args, const tile_t *tile, line_t *lines,
                          sums_t *sums)
{
    uint32_t extreme = 0;
    int64_t left = tile_depth(args, tile);
    if (left == 0)
        return false;
    reader_t a = open_factor(&args->a, tile->entry, tile->a_line, tile->rows);
    reader_t b = open_factor(&args->b, tile->entry, tile->column, tile->columns);
    fetch(&a, &args->a, tile->rows, left);
    fetch(&b, &args->b, tile->columns, left);
    while (left > 0) {
        stage(&a, &args->a, lines, TILE_ROWS, &extreme);
        stage(&b, &args->b, lines + TILE_ROWS, TILE_COLUMNS, &extreme);
        dev_barrier(); /* the step is staged */
        left -= STEP_LENGTH;
        reader_advance(&a, &args->a, STEP_LENGTH);
        reader_advance(&b, &args->b, STEP_LENGTH);
        fetch(&a, &args->a, tile->rows, left);
        fetch(&b, &args->b, tile->columns, left);
        multiply_step(lines, lines + TILE_ROWS, sums);
        dev_barrier(); /* the step is spent */
    }
    return extreme != 0;
}

/* One row of patches at a time goes through shared memory, so that the stores are whole vectors
 * whatever the engine's layout, and the finish is compiled once. */
DEV_FN void finish_tile(const dev_gpu_matmul_args_t *args, const tile_t *tile, sums_t *sums,
                        uint32_t *strip, bool extreme)
{
    DEV_ROLLED
    for (uint32_t row = 0; row < tile->rows; row += PATCH_SIDE) {
        DEV_UNROLLED
        for (size_t j = 0; j < PATCH_COLUMNS; j++) {
            patch_store(&sums->patches[0][j], strip + j * PATCH_SIDE, SUMS_PITCH);
            DEV_UNROLLED
            for (uint32_t i = 1; i < PATCH_ROWS; i++)
                sums->patches[i - 1][j] = sums->patches[i][j];
        }
        dev_barrier();
        finish_rows(args, tile, row, PATCH_SIDE, strip, SUMS_PITCH, extreme);
        dev_barrier();
    }
}

DEV_KERNEL(SYMBOL, dev_gpu_matmul_args_t)
{
    DEV_SHARED(shared_t, shared);
    tile_t tile = find_tile(&args, &shared->search);
    if (tile.rows == 0)
        return;
    if (dev_thread() == 0)
        shared->extreme = 0;
    sums_t sums;
    __builtin_memset(&sums, 0, sizeof sums);
    bool extreme = multiply_tile(&args, &tile, shared->lines, &sums);
    finish_tile(&args, &tile, &sums, shared->sums, any_extreme(extreme, &shared->extreme));
}
