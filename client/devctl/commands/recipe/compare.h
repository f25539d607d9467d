/* Compares a result with the recipe's expected file, allowing for rounding in both. */
#ifndef DEVCTL_COMMANDS_RECIPE_COMPARE_H
#define DEVCTL_COMMANDS_RECIPE_COMPARE_H

#include "client/devctl/commands/recipe/problem.h"

/* Takes a solved problem. Fails with CTL_ERR_WRONG, and the likely cause, if an element of
 * `expected` differs from the result by more than rounding and is outside the error bound too. */
dev_status_t ctl_compare_expected(const ctl_problem_t *problem, const dev_operand_t *expected,
                                  dev_error_t *err);

#endif
