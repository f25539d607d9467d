/* The loops of a gather or a scatter, which are compiled for each kernel set. */
#ifndef DEV_KERNELS_CPU_INDEXING_TILES_H
#define DEV_KERNELS_CPU_INDEXING_TILES_H

#include "kernels/cpu/elementwise/walk.h"
#include "kernels/cpu/isa.h"
#include "proto/ops/defs/indexing.h"

/* The operands of a dev_moves_t, as a walk numbers them. The first is a dense one with no memory,
 * which makes the walk row-major. */
enum { DEV_MOVE_ORDER, DEV_MOVE_TABLE, DEV_MOVE_LISTED, DEV_MOVE_INDICES };

typedef enum { DEV_MOVE_TAKE, DEV_MOVE_PUT, DEV_MOVE_ADD } dev_move_t;

typedef struct {
    dev_axis_t x, y; /* x is the inner one */
    char *data[DEV_WALK_OPERANDS];
    int64_t part, parts; /* of whole runs, only those whose index is `part` modulo `parts` move */
} dev_move_tile_t;

/* Whether a walk's innermost axis has one index, and elements that are next to each other. */
static inline bool dev_moves_runs(const dev_axis_t *x)
{
    return x->steps[DEV_MOVE_INDICES] == 0 &&
           x->steps[DEV_MOVE_TABLE] == x->steps[DEV_MOVE_ORDER] &&
           x->steps[DEV_MOVE_LISTED] == x->steps[DEV_MOVE_ORDER];
}

/* `wide` says that it is an int64, not an int32. */
static inline int64_t dev_move_index(bool wide, const void *index)
{
    return wide ? *(const int64_t *)index : *(const int32_t *)index;
}

/* It adds no 16-bit floats. */
typedef void dev_move_tile_fn(dev_move_t move, const dev_moves_t *moves,
                              const dev_move_tile_t *tile);

DEV_VECTOR_DECLARE(dev_move_tile_fn, dev_move_tile);

typedef struct {
    int64_t count, added;
} dev_terms_t;

/* Neighbouring lines of a scatter that adds 16-bit floats. A line is all that lies along the
 * indexed dimension. */
typedef struct {
    dev_axis_t x, along; /* from line to line, and from index to index */
    char *data[DEV_WALK_OPERANDS];
    bool together;          /* the lines share their indices, and are added a row at a time */
    int64_t places, window; /* of a line, and how many of those are summed at once */
    int64_t part, parts;    /* only the windows whose number is `part` modulo `parts` are summed */
    float *sums;            /* a window's, for each line if they are together */
    dev_terms_t *terms;     /* and then those of each row of the window */
} dev_add_tile_t;

typedef void dev_add_tile_fn(const dev_moves_t *moves, const dev_add_tile_t *tile);

DEV_VECTOR_DECLARE(dev_add_tile_fn, dev_add_halves);

#endif
