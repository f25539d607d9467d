/* The data that a case's inputs hold. */
#ifndef DEVCTL_CONFORMANCE_VALUES_H
#define DEVCTL_CONFORMANCE_VALUES_H

#include "client/devctl/conformance/case.h"
#include "kernels/reference/host.h"

/* Fills the inputs of `op`, which is the case's own, checked and on host memory. */
void ctl_values_draw(const ctl_test_case_t *entry, const dev_op_t *op, dev_random_t *random);

#endif
