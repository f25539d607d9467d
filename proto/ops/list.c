/* Alone in its file, so that the tests can link a longer list in its place. */
#include "proto/ops/op.h"

const dev_op_def_t *const dev_op_list[DEV_MAX_OPS] = {DEV_OPS(DEV_OP_ENTRY)};
