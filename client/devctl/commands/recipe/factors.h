/* The factors by which a HiFloat8 recipe multiplies its sums. They become the scales of B's rows,
 * and A's are 1. */
#ifndef DEVCTL_COMMANDS_RECIPE_FACTORS_H
#define DEVCTL_COMMANDS_RECIPE_FACTORS_H

#include "client/devctl/commands/recipe/case.h"
#include "kernels/reference/host.h"

/* A's file, which only scaling per tensor has, and B's. */
#define CTL_FACTOR_FILES 2
extern const char *const ctl_factor_files[CTL_FACTOR_FILES];

/* "tensor", "column" or NULL. */
const char *ctl_scaling_name(ctl_scaling_t scaling);

/* Gives a HiFloat8 case without a scaling that of its files, or if it is `fresh` per tensor. */
void ctl_factors_settle(ctl_case_t *shape, bool fresh);

/* What a file holds; zeros if the case has no such file. */
dev_layout_t ctl_factors_layout(const ctl_case_t *shape, int file);

void ctl_factors_draw(const dev_operand_t files[CTL_FACTOR_FILES], dev_random_t *random);

/* Sets the scales of both of the op's factors. */
void ctl_factors_apply(const ctl_case_t *shape, const dev_operand_t files[CTL_FACTOR_FILES],
                       const dev_op_t *op);

#endif
