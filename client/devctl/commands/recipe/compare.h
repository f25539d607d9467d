/* Compares a result with the recipe's expected file. */
#ifndef DEVCTL_COMMANDS_RECIPE_COMPARE_H
#define DEVCTL_COMMANDS_RECIPE_COMPARE_H

#include "client/devctl/commands/recipe/problem.h"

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
