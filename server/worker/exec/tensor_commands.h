/* The commands below the ops: tensors, transfers, waits, clocks and the choice of kernels. */
#ifndef DEV_SERVER_WORKER_EXEC_TENSOR_COMMANDS_H
#define DEV_SERVER_WORKER_EXEC_TENSOR_COMMANDS_H

#include "server/worker/exec/command_group.h"

extern const command_group_t tensor_group;

#endif
