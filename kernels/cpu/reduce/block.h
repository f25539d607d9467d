/* What the reduction kernels work on. A line is the elements of `in` that are reduced together, and
 * a block is the same stretch of several evenly spaced lines. */
#ifndef DEV_KERNELS_CPU_REDUCE_BLOCK_H
#define DEV_KERNELS_CPU_REDUCE_BLOCK_H

#include "kernels/cpu/elementwise/kernel_set.h"
#include "proto/ops/defs/indexing.h"

#define DEV_BLOCK_LINES DEV_STRIP /* at most */

/* Where a block lies in an operand. The numbers are bytes. */
typedef struct {
    dev_dtype_t dtype;
    char *data;
    int64_t size;  /* of an element */
    int64_t start; /* of the first line */
    int64_t step, line_step;
} dev_lines_t;

static inline void *dev_lines_at(const dev_lines_t *lines, int64_t line, int64_t position)
{
    return lines->data + lines->start + line * lines->line_step + position * lines->step;
}

typedef struct {
    dev_reduction_t function;
    dev_lines_t in, out;
    int64_t lines;
    int64_t length;     /* of a whole line */
    int64_t first, end; /* the stretch */
    bool across;        /* a vector holds an element of several lines, and not several of one */
} dev_block_t;

/* What each line has come to so far. */
typedef struct {
    union {
        double reals[DEV_BLOCK_LINES];      /* a sum of floats */
        uint64_t integers[DEV_BLOCK_LINES]; /* any other sum */
        int64_t keys[DEV_BLOCK_LINES];      /* the best element, as extremes.c codes it */
    };
    int64_t positions[DEV_BLOCK_LINES]; /* of the best */
} dev_totals_t;

typedef struct {
    const char *names[2]; /* by `across` */
    /* Gives the totals of no elements. */
    void (*clear)(const dev_block_t *block, dev_totals_t *totals);
    /* Takes in the block's stretch. */
    void (*fold)(const dev_block_t *block, dev_totals_t *totals);
    /* Takes in the totals of the stretch that follows. */
    void (*merge)(const dev_block_t *block, dev_totals_t *totals, const dev_totals_t *next);
    /* Writes `out`, and spoils the totals. They are those of the whole lines; or for a running sum,
     * which is written for the stretch, those of all before that. */
    void (*write)(const dev_block_t *block, dev_totals_t *totals);
} dev_reducer_t;

DEV_VECTOR_DECLARE(const dev_reducer_t, dev_reduce_sums);
DEV_VECTOR_DECLARE(const dev_reducer_t, dev_reduce_extremes);

#endif
