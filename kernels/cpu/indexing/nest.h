/* The fewest nested loops that step through several operands of one shape together. */
#ifndef DEV_KERNELS_CPU_INDEXING_NEST_H
#define DEV_KERNELS_CPU_INDEXING_NEST_H

#include "proto/ops/operand.h"

#define DEV_NEST_OPERANDS 3

typedef struct {
    int64_t count;
    int64_t steps[DEV_NEST_OPERANDS]; /* in elements */
} dev_loop_t;

/* The innermost is first. There are at least two, though they may have a count of 1. */
typedef struct {
    dev_loop_t loops[DEV_MAX_RANK];
    int depth;
} dev_nest_t;

/* Over a shape that is not empty, in row-major order. An operand may be NULL. */
void dev_nest_init(dev_nest_t *nest, const dev_layout_t *shape,
                   const dev_operand_t *const operands[DEV_NEST_OPERANDS]);

/* How many turns the loops from `first` outwards make in all. */
int64_t dev_nest_turns(const dev_nest_t *nest, int first);

/* Adds each operand's offset in one of those turns. */
void dev_nest_seek(const dev_nest_t *nest, int first, int64_t turn,
                   int64_t offsets[DEV_NEST_OPERANDS]);

#endif
