/* The integer path for few rows. A line of B streams by as it is stored, and its products with A
 * are gathered into one lane for each block, where zero points and scales apply to a whole chunk.
 */
#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/integer/blocks.h"

#if HAS_QUADS

#define STREAMS        4 /* lines are taken from as many parts of the tile: see ../dot.c */
#define PREFETCH_BYTES 1536

/* A row of A is one of these for each chunk. Its bytes lie as load_activations() leaves them. */
typedef struct {
    vec_t quads[BLOCK_QUADS];
    vec_t negated_sums; /* of each block's elements */
    vec_t scales;
} packed_t;

/* The sum of each four neighbouring lanes. */
TEMPLATE uvec_t add_fours(const uvec_t parts[4])
{
    return vec_add_neighbours(vec_add_neighbours(parts[0], parts[1]),
                              vec_add_neighbours(parts[2], parts[3]));
}

/* Each block's sum of products, for a chunk of which `vectors` stored ones matter. */
TEMPLATE uvec_t multiply_chunk(bool nibbles, int vectors, const vec_t *a,
                               const vec_t b[BLOCK_QUADS])
{
    const int stored = nibbles ? BLOCK_QUADS / 2 : BLOCK_QUADS;
    uvec_t parts[BLOCK_QUADS];
    UNROLL
    for (int v = 0; v < stored; v++) {
        vec_t partial = {0};
        if (v < vectors)
            partial = vec_madd_quads(b[v], vec_load(a + v), partial);
        if (v < vectors && nibbles)
            partial = vec_madd_quads(b[stored + v], vec_load(a + stored + v), partial);
        parts[v] = vec_total(partial);
    }
    return nibbles ? add_fours(parts) : vec_add_neighbours(add_fours(parts), add_fours(parts + 4));
}

static void pack_rows(const dev_gemm_t *gemm, int64_t row, int64_t rows)
{
    const int64_t chunks = dev_divide_up(gemm->k, CHUNK),
                  depth = dev_packed_depth(gemm->kind, gemm->k);
    const lines_t lines = lines_of(&gemm->a, gemm->m);
    const bool nibbles = is_four_bit(format_of(&gemm->b));
    vec_t ones[BLOCK_QUADS];
    for (int v = 0; v < BLOCK_QUADS; v++)
        ones[v] = vec_splat(0x01010101);
    for (int64_t i = row; i < row + rows; i++) {
        packed_t *packed = (packed_t *)(gemm->packed_a + i * depth);
        for (int64_t number = 0; number < chunks; number++, packed++) {
            activations_t chunk;
            load_activations(gemm, &lines, i, number, &chunk);
            memcpy(packed->quads, chunk.bytes, CHUNK);
            packed->negated_sums =
                (vec_t) - (nibbles ? multiply_chunk(true, 4, packed->quads, ones)
                                   : multiply_chunk(false, 8, packed->quads, ones));
            packed->scales = chunk.scales;
        }
    }
}

typedef struct {
    ivec_t last_blocks; /* a mask of those that the last chunk has */
    format_t format;
    chunk_t lines[STREAMS];
    const dev_word_t *a;
    int64_t a_step;
    int64_t whole_chunks, chunks; /* those with a block in every lane, and in over half of them */
    bool has_half;                /* a chunk follows those */
    /* A line's scales and zero points are read side by side, but prefetched as one run. */
    int64_t scales_ahead, scales_pace;
    dev_word_t *sums;
    int64_t sums_step, spread; /* from one row's sum to the next, and from one line's */
} dot_t;

/* `part` is 1 for the whole chunk, and 2 if its second half is past K. `exists` marks its blocks.
 */
TEMPLATE void add_chunk(format_t format, int rows, int part, ivec_t exists, const dot_t *job,
                        int64_t number, chunk_t line, vec_t sums[DEV_INTEGER_DOT_ROWS])
{
    const bool nibbles = is_four_bit(format);
    const int stored = (int)(chunk_bytes(format) / VECTOR_BYTES);
    const chunk_t chunk = later_chunk(format, line, number);
    if (format.group_shift != ROW_SHIFT)
        prefetch_to_l1(line.scales, job->scales_ahead + number * job->scales_pace);
    vec_t b[BLOCK_QUADS];
    UNROLL
    for (int v = 0; v < BLOCK_QUADS; v++) {
        if (v >= stored / part)
            continue;
        if (v * VECTOR_BYTES % CACHE_LINE == 0)
            prefetch_to_l1(chunk.elements, v * VECTOR_BYTES + PREFETCH_BYTES);
        b[v] = vec_load(chunk.elements + v * VECTOR_BYTES);
        if (nibbles) {
            bvec_t halves[2];
            split_nibbles(format, b[v], halves);
            b[v] = (vec_t)halves[0];
            b[stored + v] = (vec_t)halves[1];
        } else {
            b[v] = (vec_t)((bvec_t)b[v] ^ UNSIGNED_OFFSET);
        }
    }
    const vec_t scales = (vec_t)((ivec_t)load_scales(format, chunk) & exists);
    const ivec_t points = load_zero_points(format, chunk) + (nibbles ? 0 : UNSIGNED_OFFSET);
    UNROLL
    for (int i = 0; i < rows; i++) {
        const packed_t *a = (const packed_t *)(job->a + i * job->a_step) + number;
        const ivec_t exact =
            vec_madd_small(points, (ivec_t)a->negated_sums,
                           (ivec_t)multiply_chunk(nibbles, stored / part, a->quads, b));
        sums[i] = vec_fma(vec_from_int(exact), scales * a->scales, sums[i]);
    }
}

/* The chain from a load to a sum is long, so with few rows several lines go together. */
TEMPLATE void multiply_together(format_t format, int rows, int count, const dot_t *job, int first)
{
    const chunk_t *lines = job->lines + first;
    vec_t sums[STREAMS][DEV_INTEGER_DOT_ROWS] = {{{0}}};
    int64_t number = 0;
    for (; number < job->chunks; number++) {
        const ivec_t exists = number < job->whole_chunks ? ~(ivec_t){0} : job->last_blocks;
        UNROLL
        for (int j = 0; j < count; j++)
            add_chunk(format, rows, 1, exists, job, number, lines[j], sums[j]);
    }
    if (job->has_half) {
        UNROLL
        for (int j = 0; j < count; j++)
            add_chunk(format, rows, 2, job->last_blocks, job, number, lines[j], sums[j]);
    }
    UNROLL
    for (int j = 0; j < count; j++) {
        UNROLL
        for (int i = 0; i < rows; i++)
            job->sums[i * job->sums_step + (first + j) * job->spread] =
                dev_f32_bits(vec_sum(sums[j][i]));
    }
}

TEMPLATE void dot_kernel(format_t format, int64_t rows, const dot_t *job)
{
    UNROLL
    for (int fixed = 1; fixed <= DEV_INTEGER_DOT_ROWS; fixed++)
        for (int j = 0; rows == fixed && j < STREAMS; j += DEV_MAX(DOT_COLUMNS / fixed, 1))
            multiply_together(format, fixed, DEV_MAX(DOT_COLUMNS / fixed, 1), job, j);
}

/* The usual types have code of their own. */
__attribute__((noinline)) static void run_dot_kernel(dev_dtype_t dtype, int64_t rows,
                                                     const dot_t *job)
{
    const format_t any = job->format;
    if (dtype == DEV_QINT4)
        dot_kernel((format_t){DEV_ELEMENT_UINT4, DEV_BF16, true, 0}, rows, job);
    else if (dtype == DEV_MXFP4)
        dot_kernel((format_t){DEV_ELEMENT_E2M1, DEV_UINT8, false, 0}, rows, job);
    else if (!DEV_ISA_HAS_INT8_QUADS(DEV_ISA_LEVEL) || is_four_bit(any))
        dot_kernel(with_element(any, DEV_ELEMENT_UINT4), rows, job);
    else if (dtype == DEV_QINT8)
        dot_kernel((format_t){DEV_ELEMENT_INT8, DEV_F32, false, ROW_SHIFT}, rows, job);
    else
        dot_kernel(with_element(any, DEV_ELEMENT_INT8), rows, job);
}

#define COPY_WORDS ((int64_t)DEV_WORKSPACE_SUMS / 2 / STREAMS)
_Static_assert(DEV_INTEGER_K / INT64_C(4) * 5 + 2 * CHUNK <= 4 * COPY_WORDS,
               "a copied line must fit");

static chunk_t copy_line(const lines_t *lines, int64_t line, dev_word_t to[COPY_WORDS])
{
    const chunk_t first = first_chunk(lines, line);
    uint8_t *elements = (uint8_t *)to, *scales = elements + lines->side->stride;
    memcpy(elements, first.elements, lines->side->stride);
    memcpy(scales, first.scales, lines->side->scale_stride);
    return (chunk_t){elements, scales, scales + lines->side->zeros_offset};
}

/* The kernel prefetches from some way ahead. This covers the start of each stream. */
static void start_streams(const lines_t *lines, int64_t first_line, const dot_t *job)
{
    for (int64_t j = 0; j < STREAMS; j++) {
        const int64_t line = first_line + j * job->spread;
        const dev_gemm_side_t *b = lines->side;
        for (int64_t at = 0; at < job->scales_ahead; at += CACHE_LINE)
            prefetch_to_l1(b->scales, line * b->scale_stride + at);
        for (int64_t at = 0; at < PREFETCH_BYTES; at += CACHE_LINE)
            prefetch_to_l1(b->data, line * b->stride + at);
    }
}

static void multiply(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace)
{
    const lines_t lines = lines_of(&gemm->b, gemm->n);
    const int64_t blocks = dev_divide_up(gemm->k, BLOCK), rest = blocks % LANES;
    dev_word_t *copies = workspace->sums + DEV_WORKSPACE_SUMS / 2; /* few rows never reach it */
    dot_t job = {.format = format_of(&gemm->b),
                 .a = gemm->packed_a,
                 .a_step = dev_packed_depth(gemm->kind, gemm->k),
                 .whole_chunks = blocks / LANES,
                 .chunks = blocks / LANES + (rest > LANES / 2),
                 .has_half = rest > 0 && rest <= LANES / 2,
                 .last_blocks = lane_numbers() < (uint32_t)rest,
                 .scales_ahead = DEV_MAX(gemm->b.scale_stride, PREFETCH_BYTES / 6),
                 .scales_pace = gemm->b.scale_stride / dev_divide_up(blocks, LANES),
                 .sums_step = dev_round_up(tile.columns, LANES),
                 .spread = dev_divide_up(tile.columns, STREAMS)};
    start_streams(&lines, tile.column, &job);
    for (int64_t i = 0; i < tile.rows; i++) /* finishing reads whole vectors */
        vec_store(workspace->sums + (i + 1) * job.sums_step - LANES, (vec_t){0});

    for (int64_t column = 0; column < job.spread && dev_checkpoint(); column++) {
        for (int64_t j = 0; j < STREAMS; j++) { /* past the edge, the last line is repeated */
            const int64_t line = tile.column + DEV_MIN(column + j * job.spread, tile.columns - 1);
            job.lines[j] = line < lines.first_copied
                               ? first_chunk(&lines, line)
                               : copy_line(&lines, line, copies + j * COPY_WORDS);
        }
        job.sums = workspace->sums + column;
        run_dot_kernel(gemm->b.dtype, tile.rows, &job);
    }
    dev_gemm_finish(gemm, tile, workspace->sums, job.sums_step);
}

const dev_gemm_path_t dev_gemm_integer_dot = {DEV_INTEGER_DOT_ROWS, LANES, pack_rows, multiply};

#else
const dev_gemm_path_t dev_gemm_integer_dot = {0};
#endif
