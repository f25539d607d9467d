/* The device's memory: sessions' tensors, the scratch of the op being queued, and converted
 * weights.
 *
 * Only the compute stream touches the last two, and it runs in order, so they can be reused as soon
 * as their last use is queued. They have a pool to themselves for that reason. Nothing goes back to
 * ACL before the stream has drained. */
#ifndef DEV_SERVER_ASCEND_MEMORY_H
#define DEV_SERVER_ASCEND_MEMORY_H

#include "server/backends/ascend/npu.h"

/* Converted weights may fill `weight_budget` bytes. Closing accepts a failed open. */
dev_status_t npu_memory_open(npu_t *npu, uint64_t weight_budget, dev_error_t *err);
void npu_memory_close(npu_t *npu);

/* A tensor's memory, as for backend_t. */
dev_status_t npu_alloc(npu_t *npu, size_t size, void **out_address, dev_error_t *err);
void npu_free(npu_t *npu, void *address, size_t size);

/* Gives ACL all that is only cached. */
void npu_memory_relieve(npu_t *npu);

/* A dense, aligned array of any content, which lasts until a release to an earlier mark. */
array_t scratch_array(npu_t *npu, acl_type_t type, shape_t shape);
size_t scratch_mark(const npu_t *npu);
void scratch_release(npu_t *npu, size_t mark);

/* Ends an op: releases all its scratch, and lets go of its converted weights. */
void scratch_end_op(npu_t *npu);

/* Walks rows in chunks whose scratch is of a bounded size, and releases it after each:
 *
 *     for (chunk_t chunk = {0}; chunk_next(npu, &chunk, rows, columns);)
 *         work_on(chunk_of(array, chunk)); */
typedef struct {
    int64_t first, count;
    size_t mark;
} chunk_t;

bool chunk_next(npu_t *npu, chunk_t *chunk, int64_t rows, int64_t columns);

static inline array_t chunk_of(array_t array, chunk_t chunk)
{
    return array_slice(array, 0, chunk.first, chunk.count);
}

/* Queues work that fills `to`, which is dense, from `from` alone. */
typedef void conversion_t(npu_t *npu, const dev_operand_t *from, array_t to);

/* The result of a conversion, good until the op ends. It is kept for later ops if the budget
 * allows, and the least recently used make way. */
array_t weight_convert(npu_t *npu, const dev_operand_t *weight, conversion_t *convert,
                       acl_type_t type, shape_t shape);

/* Drops each conversion that was made from any of those bytes. Call it before they change. */
void weights_forget(npu_t *npu, const void *address, size_t size);

/* Whether an operand's elements or scales include any of those bytes. */
bool operand_touches(const dev_operand_t *operand, const void *address, size_t size);

#endif
