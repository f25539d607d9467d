#include "kernels/cpu/matmul/plan.h"

#define WIDEST_TILE        INT64_C(1024)
#define DOT_TILE_BYTES     (INT64_C(1) << 20) /* of B */
#define AXPY_SUMS          INT64_C(8192)      /* words, which stay in L1 */
#define FEWEST_SHARED_ROWS INT64_C(96)
#define SMALL_SIDE         INT64_C(128) /* of a result */
#define SHORT_DEPTH        128          /* words */
#define CACHED_WORDS       INT64_C(131072)
#define PIECE_WORK         (4 * DEV_TASK_WORK)
#define LEAST_PIECE        INT64_C(1024)
#define MOST_PIECE         INT64_C(16384) /* so that a thread can pack its own rows of one */
#define USUAL_PIECES       128            /* the most, unless they would be too long */

_Static_assert(MOST_PIECE <= DEV_WORKSPACE_B / DEV_SMALL_M, "a piece of A must fit");

/* The size of the fewest equal parts of at most `most`, which is a multiple of `unit`. */
static int64_t even_part(int64_t whole, int64_t most, int64_t unit)
{
    if (whole <= most)
        return whole;
    return dev_round_up(dev_divide_up(whole, dev_divide_up(whole, most)), unit);
}

static int64_t round_down(int64_t value, int64_t unit)
{
    return DEV_MAX(value / unit, 1) * unit;
}

bool dev_gemm_prefers_transpose(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm)
{
    const int64_t m = gemm->m, n = gemm->n;
    if (!dev_gemm_is_of_floats(gemm))
        return false;
    if (n > DEV_SMALL_M) /* with a long K, less transposing of the operands is worth the result's */
        return gemm->a.k_first && n <= SMALL_SIDE && gemm->k >= 4 * SMALL_SIDE &&
               m > (gemm->b.k_first ? n : DEV_SMALL_M);
    /* The results are then stored one at a time, which takes as long as some of K. */
    const bool repays_stores = gemm->k >= (n <= 4 ? n : 3 * n);
    if (gemm->a.k_first) /* it is then read as it lies, where it would have been transposed */
        return (gemm->b.k_first ? m > n : 2 * m > n) && (repays_stores || gemm->a.dtype != DEV_F32);
    const bool fills_vectors = n > DEV_SMALL_M / 2 && machine->isa < DEV_ISA_AVX512;
    return repays_stores && !fills_vectors && m > (gemm->b.k_first ? 4 * n : n);
}

int64_t dev_gemm_piece_k(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm)
{
    const int64_t k = gemm->k;
    if (k < 2 * LEAST_PIECE || DEV_MAX(gemm->m, gemm->n) > SMALL_SIDE ||
        !dev_gemm_is_of_floats(gemm))
        return k;
    const int64_t worth_a_task = (int64_t)(PIECE_WORK / (double)((gemm->m + 8) * (gemm->n + 8)));
    const int64_t wanted = DEV_MAX(DEV_MAX(worth_a_task, LEAST_PIECE), k / USUAL_PIECES);
    const int64_t piece = even_part(k, round_down(DEV_MIN(wanted, MOST_PIECE), LEAST_PIECE), 64);
    const int64_t sums = dev_divide_up(k, piece) * gemm->m * dev_piece_words(gemm->n);
    return sums <= machine->shared_words ? piece : k;
}

static bool are_int8(const dev_gemm_t *gemm)
{
    return dev_dtype_is_int8(gemm->a.dtype) && dev_dtype_is_int8(gemm->b.dtype);
}

/* bf16 holds every float of eight bits or fewer, even times an MX scale. */
static bool decodes_to_bf16(dev_dtype_t dtype)
{
    return dev_dtype_is_mx(dtype) || dtype == DEV_FP8 || dtype == DEV_HIF8;
}

static dev_word_kind_t blocked_kind(dev_isa_t isa, const dev_gemm_t *gemm, bool allow_bf16)
{
    if (are_int8(gemm))
        return DEV_ISA_HAS_INT8_QUADS(isa) ? DEV_WORD_INT8_QUAD : DEV_WORD_INT16_PAIR;
    /* Only activations in bf16 allow the weights to be rounded to it. */
    bool fits_bf16 = gemm->a.dtype == DEV_BF16 ||
                     (decodes_to_bf16(gemm->a.dtype) && decodes_to_bf16(gemm->b.dtype));
    return isa >= DEV_ISA_AVX512_BF16 && fits_bf16 && allow_bf16 ? DEV_WORD_BF16_PAIR
                                                                 : DEV_WORD_F32;
}

/* Whether the dot path can multiply B's words as they are stored, with the rows to gain by it. */
static bool streams_pairs(const dev_gemm_t *gemm, dev_word_kind_t blocked)
{
    return blocked == DEV_WORD_BF16_PAIR && gemm->b.dtype == DEV_BF16 && !gemm->b.k_first &&
           gemm->m > 4;
}

static bool streams(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm,
                    dev_word_kind_t blocked)
{
    if (gemm->m > DEV_SMALL_M ||
        DEV_SMALL_M * dev_packed_depth(DEV_WORD_F32, gemm->k) > machine->shared_words)
        return false;
    if (DEV_TYPE(gemm->b.dtype) & DEV_FAMILY_TYPES &&
        dev_row_groups(&gemm->b.quantization, gemm->k) > DEV_DOT_GROUPS)
        return false;
    bool many = gemm->m > DEV_SMALL_M / 2;
    if (many && (blocked == DEV_WORD_BF16_PAIR || blocked == DEV_WORD_INT8_QUAD) &&
        !streams_pairs(gemm, blocked))
        return false; /* those multiply twice as fast */
    if (gemm->b.k_first)
        return gemm->m <= 4 || gemm->n * gemm->k > 4096;
    /* The dot path decodes B again for every four rows, and a short one is mostly its last step,
     * the sum across the lanes. */
    const dev_element_t element = gemm->b.quantization.element;
    bool slow_decoding = machine->isa < DEV_ISA_AVX512 || element == DEV_ELEMENT_E4M3 ||
                         element == DEV_ELEMENT_E5M2 || element == DEV_ELEMENT_HIF8;
    return !(many && slow_decoding) && gemm->k >= 16 * gemm->m;
}

/* Whether the integer paths can take it: they are for what plain int8 sums cannot do. */
static bool has_scaled_integers(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm)
{
    return (gemm->a.dtype == DEV_MXFP4 || DEV_TYPE(gemm->a.dtype) & DEV_QINT8_TYPES) &&
           gemm->b.scales && !are_int8(gemm) && gemm->k <= DEV_INTEGER_K &&
           FEWEST_SHARED_ROWS * dev_packed_depth(DEV_WORD_SCALED_PAIRS, gemm->k) <=
               machine->shared_words;
}

/* False if the floats' paths are no slower. */
static bool choose_integer_path(dev_isa_t isa, const dev_gemm_t *gemm, dev_gemm_plan_t *out_plan)
{
    const bool nibbles = dev_dtype_bits(gemm->b.dtype) == 4;
    const bool a_has_points = gemm->a.quantization.zero_points;
    const bool b_passes_int8 = !nibbles && gemm->b.quantization.zero_points;
    const bool quads =
        !a_has_points && (nibbles ? DEV_ISA_HAS_INT4_QUADS(isa) : DEV_ISA_HAS_INT8_QUADS(isa));
    if (gemm->m <= (quads ? DEV_INTEGER_DOT_ROWS : DEV_SMALL_M / 2)) {
        *out_plan = (dev_gemm_plan_t){.path = DEV_PATH_INTEGER_DOT, .kind = DEV_WORD_SCALED_QUADS};
        return quads && (gemm->m > 1 || gemm->b.dtype != DEV_QINT8);
    }
    *out_plan = (dev_gemm_plan_t){.path = DEV_PATH_INTEGER_BLOCKED,
                                  .kind = quads && !b_passes_int8 ? DEV_WORD_SCALED_QUADS
                                                                  : DEV_WORD_SCALED_PAIRS};
    /* Only x86-64 multiplies int16 whose product needs more bits. */
    return isa >= DEV_ISA_AVX2 || !(a_has_points && b_passes_int8);
}

static bool goes_direct(const dev_gemm_t *gemm, dev_word_kind_t kind, bool would_stream)
{
    const int64_t m = gemm->m, n = gemm->n, k = gemm->k, depth = dev_packed_depth(kind, k);
    const bool in_place = gemm->a.dtype == DEV_F32 && gemm->b.k_first;
    if (!dev_gemm_is_of_floats(gemm) || (depth > DEV_BLOCK_DEPTH && !in_place))
        return false;
    /* It reads B in narrow strips, which suits a B that is narrow or in the cache. */
    const bool strips_suit = n <= SMALL_SIDE || n * k <= CACHED_WORDS;
    if (would_stream && in_place)
        return n <= SMALL_SIDE || (m > 2 && strips_suit);
    if (would_stream)
        return gemm->b.k_first ? m > 8 && n <= SMALL_SIDE : k <= 16;
    if (gemm->a.k_first && gemm->a.dtype != DEV_F32) /* it would transpose a few rows at a time */
        return depth <= SHORT_DEPTH;
    return depth <= SHORT_DEPTH || (in_place && m <= DEV_FEW_ROWS && strips_suit) ||
           (n <= SMALL_SIDE && n * depth <= CACHED_WORDS / 4);
}

dev_gemm_plan_t dev_gemm_choose_path(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm,
                                     bool allow_bf16)
{
    dev_gemm_plan_t plan;
    if (has_scaled_integers(machine, gemm) && choose_integer_path(machine->isa, gemm, &plan))
        return plan;
    dev_word_kind_t blocked = blocked_kind(machine->isa, gemm, allow_bf16);
    const bool would_stream = streams(machine, gemm, blocked);
    if (goes_direct(gemm, blocked, would_stream))
        return (dev_gemm_plan_t){.path = DEV_PATH_DIRECT, .kind = blocked};
    if (!would_stream)
        return (dev_gemm_plan_t){.path = DEV_PATH_BLOCKED, .kind = blocked};
    if (streams_pairs(gemm, blocked))
        return (dev_gemm_plan_t){.path = DEV_PATH_DOT, .kind = blocked};
    return (dev_gemm_plan_t){.path = gemm->b.k_first ? DEV_PATH_AXPY : DEV_PATH_DOT,
                             .kind = are_int8(gemm) ? DEV_WORD_INT16_PAIR : DEV_WORD_F32};
}

int64_t dev_gemm_slab_rows(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm,
                           const dev_gemm_plan_t *plan)
{
    if (plan->path == DEV_PATH_DIRECT)
        return gemm->m;
    int64_t unit = machine->kernels->paths[plan->path]->panel_rows;
    int64_t most = machine->shared_words / dev_packed_depth(plan->kind, gemm->k);
    return most < FEWEST_SHARED_ROWS ? gemm->m : even_part(gemm->m, round_down(most, unit), unit);
}

/* A block of B fills half of L2. With few rows to spread the packing over, a block near the size
 * of L1 is faster, and it lies along the stored rows. */
static void choose_block(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm,
                         int64_t column_unit, dev_gemm_plan_t *plan)
{
    int64_t depth = DEV_BLOCK_DEPTH, step = DEV_DEPTH_STEP, words = machine->block_words;
    if (gemm->m <= DEV_FEW_ROWS) {
        depth = !gemm->b.k_first ? 256 : plan->kind == DEV_WORD_F32 ? 64 : DEV_DEPTH_STEP;
        words = gemm->b.k_first ? 8 << 10 : 16 << 10;
    }
    if (dev_word_is_scaled(plan->kind)) {
        step = dev_packed_depth(plan->kind, 1);
        depth = dev_round_up(DEV_BLOCK_DEPTH, step);
    }
    plan->block_depth = even_part(dev_packed_depth(plan->kind, gemm->k), depth, step);
    plan->block_columns = round_down(DEV_MIN(WIDEST_TILE, words / plan->block_depth), column_unit);
}

static int64_t widest_tile(const dev_gemm_t *gemm, const dev_gemm_plan_t *plan)
{
    switch (plan->path) {
    case DEV_PATH_DOT:
    case DEV_PATH_INTEGER_DOT:
        return DEV_MIN(WIDEST_TILE,
                       DOT_TILE_BYTES / (int64_t)dev_row_bytes(gemm->b.dtype, gemm->k));
    case DEV_PATH_AXPY:
        return DEV_MAX(WIDEST_TILE, AXPY_SUMS / gemm->m);
    case DEV_PATH_DIRECT: /* its B stays in L2 */
        return DEV_MIN(WIDEST_TILE, CACHED_WORDS / 2 / dev_packed_depth(plan->kind, gemm->k));
    default: /* each block prefetches the next, within a tile */
        return DEV_MAX(plan->block_columns, gemm->m <= DEV_FEW_ROWS ? WIDEST_TILE / 2 : 0);
    }
}

/* The columns that the busiest thread gets of tiles that wide. */
static int64_t busiest_share(int64_t threads, int64_t row_tiles, int64_t n, int64_t width)
{
    return dev_divide_up(row_tiles * dev_divide_up(n, width), threads) * width;
}

/* With a few large tiles, an odd one out leaves threads idle. Narrower ones may come out even. */
static int64_t balanced_width(int64_t threads, int64_t row_tiles, int64_t n, int64_t widest,
                              int64_t unit)
{
    int64_t best = widest;
    for (int64_t width = dev_round_up(widest, unit) - unit; 2 * width >= widest; width -= unit)
        if (33 * busiest_share(threads, row_tiles, n, width) <
            32 * busiest_share(threads, row_tiles, n, best))
            best = width;
    return best;
}

void dev_gemm_cut(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm, int64_t rows,
                  double tiles, dev_gemm_plan_t *plan)
{
    const dev_gemm_path_t *path = machine->kernels->paths[plan->path];
    const int64_t depth = dev_packed_depth(plan->kind, gemm->k), n = gemm->n;
    const int64_t row_unit = path->panel_rows, column_unit = path->panel_columns;
    const bool blocked = !dev_path_streams_b(plan->path);

    choose_block(machine, gemm, column_unit, plan);
    int64_t width = even_part(n, round_down(widest_tile(gemm, plan), column_unit), column_unit);
    int64_t tallest = round_down(DEV_WORKSPACE_SUMS / dev_round_up(width, column_unit), row_unit);
    int64_t height = even_part(rows, tallest, row_unit);
    for (;;) {
        plan->row_tiles = dev_divide_up(rows, height);
        plan->column_tiles = dev_divide_up(n, width);
        if ((double)plan->row_tiles * (double)plan->column_tiles >= tiles ||
            dev_gemm_work(height, width, gemm->k) < 2 * DEV_TASK_WORK)
            break;
        /* Each row of tiles packs B again, which costs more than each column's reading A again. */
        bool can_shorten = blocked && height > row_unit, can_narrow = width > column_unit;
        if (can_shorten && (height > 4 * width || !can_narrow))
            height = dev_round_up(dev_divide_up(height, 2), row_unit);
        else if (can_narrow)
            width = dev_round_up(dev_divide_up(width, 2), column_unit);
        else
            break;
    }
    if (blocked && rows > DEV_FEW_ROWS && plan->column_tiles > 1 && machine->threads > 1) {
        width = balanced_width(machine->threads, plan->row_tiles, n, width, column_unit);
        plan->column_tiles = dev_divide_up(n, width);
    }
    plan->pack_rows = gemm->a.k_first ? DEV_K_FIRST_PANELS * row_unit : row_unit;
    plan->tile_rows = height;
    plan->tile_columns = width;
    plan->packed_words = (blocked ? dev_round_up(rows, row_unit) : rows) * depth;
    if (plan->path == DEV_PATH_DIRECT || plan->pieces > 1)
        plan->shares_a = false;
    else if (plan->path == DEV_PATH_INTEGER_BLOCKED)
        plan->shares_a = true;
    else if (blocked)
        plan->shares_a = plan->column_tiles > 1 && plan->packed_words <= machine->shared_words;
    else
        plan->shares_a = plan->column_tiles > 1 || plan->packed_words > DEV_WORKSPACE_B;
}
