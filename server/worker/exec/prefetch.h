/* Among many tensors, an op's own work is less than the three cache misses in a row that find an
 * operand: its slot, its tensor, its storage. So the next few commands' are asked for together,
 * ahead of time, and their misses overlap. */
#ifndef DEV_SERVER_WORKER_EXEC_PREFETCH_H
#define DEV_SERVER_WORKER_EXEC_PREFETCH_H

#include "server/worker/memory/handle_table.h"

/* A table that is no larger stays in the cache, with its tensors. */
#define PREFETCH_FROM_SLOTS 512

/* Changes nothing but the cache. Returns how many of the commands' bytes it has covered. */
size_t prefetch_operands(const table_t *tensors, const char *commands, size_t size);

#endif
