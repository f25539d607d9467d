/* The commands below the ops: tensors, transfers, waits, clocks and the choice of kernels. */
#ifndef DEV_SERVER_WORKER_EXEC_TENSOR_COMMANDS_H
#define DEV_SERVER_WORKER_EXEC_TENSOR_COMMANDS_H

#include "server/worker/exec/part.h"

extern const part_t tensor_part;

#endif
