/* A problem's C by the scalar reference, which is slow enough to want every core. */
#ifndef DEVCTL_COMMANDS_RECIPE_EXPECTED_H
#define DEVCTL_COMMANDS_RECIPE_EXPECTED_H

#include "client/devctl/commands/recipe/problem.h"

/* Fills problem->out, which starts as zeros. The result does not depend on the number of cores. */
dev_status_t ctl_expected_compute(const ctl_problem_t *problem, dev_error_t *err);

#endif
