/* Computes a problem's C on a device, and verifies it. */
#ifndef DEVCTL_COMMANDS_RECIPE_SOLVE_H
#define DEVCTL_COMMANDS_RECIPE_SOLVE_H

#include <devclient.h>

#include "client/devctl/commands/recipe/problem.h"
#include "kernels/reference/verify.h"

typedef struct {
    dev_timing_t timing; /* of all the parts together; the median of `runs` */
    int runs;
    dev_verdict_t verdict; /* of the worst part */
} ctl_solution_t;

/* Fills problem->out. The tensors stay on the device until the session ends. */
dev_status_t ctl_problem_solve(ctl_problem_t *problem, dev_session_t *session,
                               ctl_solution_t *out_solution, dev_error_t *err);

#endif
