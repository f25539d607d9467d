/* For a back end that shares out the check of many indices. op.h has the checks that give errors.
 */
#ifndef DEV_PROTO_OPS_INDICES_H
#define DEV_PROTO_OPS_INDICES_H

#include "proto/ops/operand.h"

/* Whether those from `first` up to `end` of a dense host operand are from 0 to bound - 1. */
bool dev_indices_are_valid(const dev_operand_t *values, int64_t first, int64_t end, int64_t bound);

#endif
