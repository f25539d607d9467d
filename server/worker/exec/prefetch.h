/* Finding an operand among many tensors takes three cache misses in a row: its slot, its tensor and
 * its storage. Prefetching those of the next few commands overlaps the misses, without which small
 * ops among 100,000 tensors run about a fifth slower. */
#ifndef DEV_SERVER_WORKER_EXEC_PREFETCH_H
#define DEV_SERVER_WORKER_EXEC_PREFETCH_H

#include "server/worker/memory/handle_table.h"

/* A table that is no larger stays in the cache, with its tensors. */
#define PREFETCH_FROM_SLOTS 512

/* Changes nothing but the cache. Returns how many of the commands' bytes it has covered. */
size_t prefetch_operands(const table_t *tensors, const char *commands, size_t size);

#endif
