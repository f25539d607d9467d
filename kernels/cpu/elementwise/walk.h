/* A walk over operands of one shape and any strides. It follows the order of the first one's
 * memory, in tiles of two dimensions. A task is a run of tiles. */
#ifndef DEV_KERNELS_CPU_ELEMENTWISE_WALK_H
#define DEV_KERNELS_CPU_ELEMENTWISE_WALK_H

#include "kernels/cpu/pool.h"
#include "proto/ops/operand.h"

#define DEV_WALK_OPERANDS 4
#define DEV_SHORT_AXIS    8 /* a loop of fewer turns costs more to start than to run */

typedef struct {
    int64_t count;
    int64_t steps[DEV_WALK_OPERANDS]; /* in bytes */
    int64_t tile;                     /* how much of it a tile covers */
} dev_axis_t;

typedef struct {
    dev_axis_t axes[DEV_MAX_RANK]; /* a tile's columns, its rows, and the rest */
    int axis_count;
    bool transposes; /* an input's memory runs along a tile's rows, not along its columns */
    int64_t tiles, tiles_a_task;
} dev_walk_t;

/* Lists the axes of operands that are not empty, joining dimensions that continue each other. */
void dev_walk_plan(dev_walk_t *walk, const dev_operand_t *operands, int count);

/* The same for only their first elements along one dimension, whose lengths there may differ. */
void dev_walk_plan_lines(dev_walk_t *walk, const dev_operand_t *operands, int count,
                         uint32_t along);

/* Cuts it into tiles of at most that size, and returns the number of tasks. */
int64_t dev_walk_cut(dev_walk_t *walk, int64_t columns, int64_t rows, int64_t task_elements);

typedef struct {
    int64_t left; /* of the task's tiles, this one too */
    int64_t at[DEV_MAX_RANK];
    int64_t offsets[DEV_WALK_OPERANDS]; /* in bytes */
} dev_walk_tile_t;

void dev_walk_first(const dev_walk_t *walk, int64_t task, dev_walk_tile_t *tile);

static inline void dev_walk_next(const dev_walk_t *walk, dev_walk_tile_t *tile)
{
    tile->left--;
    for (int i = 0; tile->left; i++) {
        const dev_axis_t *axis = &walk->axes[i];
        int64_t move = tile->at[i] + axis->tile < axis->count ? axis->tile : -tile->at[i];
        tile->at[i] += move;
        for (int j = 0; j < DEV_WALK_OPERANDS; j++)
            tile->offsets[j] += move * axis->steps[j];
        if (move > 0)
            break;
    }
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name */
#define DEV_FOR_EACH_TILE(tile, walk, task)                                                        \
    dev_walk_tile_t tile;                                                                          \
    for (dev_walk_first(walk, task, &tile); tile.left && dev_checkpoint();                         \
         dev_walk_next(walk, &tile))
/* NOLINTEND(bugprone-macro-parentheses) */

/* A tile's length along axis 0 or 1. */
static inline int64_t dev_walk_side(const dev_walk_t *walk, const dev_walk_tile_t *tile, int axis)
{
    return DEV_MIN(walk->axes[axis].tile, walk->axes[axis].count - tile->at[axis]);
}

/* One side of a tile that is copied. The steps are in bytes. */
typedef struct {
    int64_t count, from, to;
} dev_side_t;

/* Copies y.count rows of x.count elements of that size. */
void dev_copy_tile(int64_t size, const char *from, char *to, dev_side_t x, dev_side_t y);

#endif
