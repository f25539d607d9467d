/* The two innermost loops of a gather or a scatter, which are compiled for each kernel set. */
#ifndef DEV_KERNELS_CPU_INDEXING_PLANE_H
#define DEV_KERNELS_CPU_INDEXING_PLANE_H

#include "kernels/cpu/indexing/nest.h"
#include "kernels/cpu/isa.h"
#include "proto/ops/defs/indexing.h"

/* The operands of a dev_moves_t, as a nest numbers them. */
enum { DEV_MOVE_TABLE, DEV_MOVE_LISTED, DEV_MOVE_INDICES };

typedef enum { DEV_MOVE_TAKE, DEV_MOVE_PUT, DEV_MOVE_ADD } dev_move_t;

typedef struct {
    dev_loop_t x, y; /* x is the inner one */
    int64_t offsets[DEV_NEST_OPERANDS];
} dev_plane_t;

typedef void dev_plane_fn(dev_move_t move, const dev_moves_t *moves, const dev_plane_t *plane);

DEV_VECTOR_DECLARE(dev_plane_fn, dev_move_plane);

#endif
