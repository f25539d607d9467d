/* A case's data on the host, in the API's layout, as the ops that compute C. */
#ifndef DEVCTL_COMMANDS_RECIPE_PROBLEM_H
#define DEVCTL_COMMANDS_RECIPE_PROBLEM_H

#include "client/devctl/commands/recipe/stored.h"

/* The whole product, or one group along K. */
typedef struct {
    dev_op_t op; /* checked; its output is the rows of C from `first_row` */
    int64_t first_row;
    ctl_origin_t origin;
} ctl_part_t;

typedef struct {
    ctl_case_t shape;
    dev_operand_t sizes; /* int64 [groups] */
    int64_t covered;     /* their sum; M if there are no groups */
    dev_operand_t out;
    ctl_part_t *parts; /* an empty group along K has none, and its C stays zeros */
    size_t part_count;
} ctl_problem_t;

/* Both are ended by ctl_problem_free(), also after a failure. */

/* Reads the input files, whose sizes are all checked before anything large is allocated. */
dev_status_t ctl_problem_read(ctl_problem_t *problem, const ctl_case_t *shape, dev_error_t *err);

/* Writes seeded input files, and the reference's result as the expected file. `sizes` is a list
 * such as "3,0,5", or NULL for uneven groups that cover everything. */
dev_status_t ctl_problem_generate(ctl_problem_t *problem, const ctl_case_t *shape,
                                  const char *sizes, uint64_t seed, dev_error_t *err);

void ctl_problem_free(ctl_problem_t *problem);

/* The first rows of C, which an expected file defines: those after the last group do not count. */
int64_t ctl_problem_compared_rows(const ctl_problem_t *problem);

/* The bytes of all the operands. */
uint64_t ctl_problem_bytes(const ctl_problem_t *problem);

#endif
