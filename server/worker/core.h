/* The commands below the ops: tensors, transfers, waits, clocks and the choice of kernels. */
#ifndef DEV_SERVER_WORKER_CORE_H
#define DEV_SERVER_WORKER_CORE_H

#include "server/worker/part.h"

extern const part_t core_part;

#endif
