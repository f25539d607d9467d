/* A case's data on the host, in the API's layout, as the ops that compute C. */
#ifndef DEVCTL_COMMANDS_RECIPE_PROBLEM_H
#define DEVCTL_COMMANDS_RECIPE_PROBLEM_H

#include "client/devctl/commands/recipe/factors.h"
#include "kernels/reference/verify.h"

/* The whole product, or one group along K. */
typedef struct {
    dev_op_t op; /* checked; its output is the rows of C from `first_row` */
    int64_t first_row;
    ctl_origin_t origin;
} ctl_part_t;

typedef struct {
    ctl_case_t shape;
    dev_operand_t sizes;                     /* int64 [groups] */
    int64_t covered;                         /* their sum; M if there are no groups */
    dev_operand_t factors[CTL_FACTOR_FILES]; /* as a HiFloat8 recipe's files hold them */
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

/* In expected.c. A problem's C by the scalar reference, which is slow enough to want every core. */

/* Fills problem->out, which starts as zeros. The result does not depend on the number of cores. */
dev_status_t ctl_expected_compute(const ctl_problem_t *problem, dev_error_t *err);

/* In compare.c. Compares a result with the recipe's expected file. */

/* Takes a solved problem. Fails with CTL_ERR_WRONG, and the likely cause, if an element of
 * `expected` differs from the result by more than rounding, and either is outside the error bound
 * too or fits other flags far better. */
dev_status_t ctl_compare_expected(const ctl_problem_t *problem, const dev_operand_t *expected,
                                  dev_error_t *err);

typedef struct {
    bool passed;
    dev_text_t text; /* the counts behind the outcome */
} ctl_ruling_t;

/* The recipes' own pass rule. Compares the first `rows` rows of two matrices of one layout. */
ctl_ruling_t ctl_rule_apply(const dev_operand_t *result, const dev_operand_t *expected,
                            int64_t rows);

#endif
