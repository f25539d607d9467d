/* Max, min, argmax and argmin. Each element's bits are recoded as a signed integer, its key, so
 * that for every type and function the greatest key wins. NaN has the greatest of all. */
#include "kernels/cpu/reduce/elements.h"

typedef struct {
    int32_t magnitude; /* the bits that run backwards in a negative element: those of a float */
    int32_t zeros;     /* -1 if -0 is to tie with +0 */
    int32_t flip;      /* the bits to invert at the end */
    int32_t largest;   /* a greater magnitude is NaN; or for a byte, counts as this */
} coding_t;

static coding_t coding_of(const dev_block_t *block)
{
    static const coding_t codings[DEV_DTYPE_END] = {
        [DEV_F32] = {INT32_MAX, .largest = DEV_F32_INF},
        [DEV_F16] = {INT16_MAX, .largest = 0x7C00},
        [DEV_BF16] = {INT16_MAX, .largest = DEV_F32_INF >> 16},
        [DEV_INT32] = {.largest = INT32_MAX},
        [DEV_INT8] = {.largest = UINT8_MAX},
        [DEV_UINT8] = {.flip = INT8_MIN, .largest = UINT8_MAX},
        [DEV_BOOL] = {.largest = 1},
    };
    coding_t coding = codings[block->in.dtype];
    if (dev_reduction_picks_least(block->function))
        coding.flip = ~coding.flip;
    if (dev_reduction_is_position(block->function) && coding.magnitude)
        coding.zeros = -1;
    return coding;
}

static inline void keep_better(dev_totals_t *totals, int64_t line, int64_t key, int64_t position)
{
    const int64_t best = totals->keys[line], where = totals->positions[line];
    totals->positions[line] = key > best ? position : where;
    totals->keys[line] = DEV_MAX(key, best);
}

typedef int8_t key_8;
typedef int16_t key_16;
typedef int32_t key_32;
typedef int64_t key_64;
typedef uint8_t bits_8;
typedef uint16_t bits_16;
typedef uint32_t bits_32;
typedef uint64_t bits_64;

/* NOLINTBEGIN(readability-duplicate-include): it is a template */
#define KEY_BITS 8
#include "kernels/cpu/reduce/keys.h"
#define KEY_BITS 16
#include "kernels/cpu/reduce/keys.h"
#define KEY_BITS 32
#include "kernels/cpu/reduce/keys.h"
#define KEY_BITS 64
#include "kernels/cpu/reduce/keys.h"
/* NOLINTEND(readability-duplicate-include) */

/* If no key is above the least, they all tie and the first wins. */
static void clear(const dev_block_t *block, dev_totals_t *totals)
{
    for (int64_t i = 0, lines = block->lines; i < lines; i++) {
        totals->keys[i] = INT64_MIN;
        totals->positions[i] = 0;
    }
}

static void fold(const dev_block_t *block, dev_totals_t *totals)
{
    static void (*const folds[][2])(const dev_block_t *, coding_t, dev_totals_t *) = {
        [1] = {fold_along_8, fold_across_8},
        [2] = {fold_along_16, fold_across_16},
        [4] = {fold_along_32, fold_across_32},
        [8] = {fold_along_64, fold_across_64},
    };
    folds[block->in.size][block->across](block, coding_of(block), totals);
}

static void merge(const dev_block_t *block, dev_totals_t *totals, const dev_totals_t *next)
{
    for (int64_t i = 0, lines = block->lines; i < lines; i++)
        keep_better(totals, i, next->keys[i], next->positions[i]);
}

/* The greatest key decodes to a NaN, whichever way it is flipped. */
static void write_best(const dev_block_t *block, dev_totals_t *totals)
{
    const coding_t coding = coding_of(block);
    const bool locates = dev_reduction_is_position(block->function);
    for (int64_t i = 0, lines = locates ? 0 : block->lines; i < lines; i++) {
        const int64_t ordered = totals->keys[i] ^ coding.flip;
        totals->keys[i] = ordered ^ (ordered < 0 ? coding.magnitude : 0);
    }
    dev_write_spaced(&block->out, dev_lines_at(&block->out, 0, 0), block->out.line_step,
                     block->lines, locates ? totals->positions : totals->keys, sizeof(int64_t));
}

const dev_reducer_t DEV_ISA_SYMBOL(dev_reduce_extremes) = {
    {"extreme_along", "extreme_across"}, clear, fold, merge, write_best};
