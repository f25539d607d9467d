/* One open device, as every file of the back end sees it. */
#ifndef DEV_SERVER_ASCEND_NPU_H
#define DEV_SERVER_ASCEND_NPU_H

#include "server/backends/ascend/array.h"
#include "server/backends/common/memory.h"

typedef enum {
    /* From the bytes of MX elements. An mxfp4 byte gives two results, along the last axis. */
    TABLE_VALUE, /* f32 */
    TABLE_E4M3,  /* u8: the same value's e4m3 code */

    /* From the bytes of MX scales. */
    TABLE_SCALE,     /* f32 */
    TABLE_INVERSE,   /* f32; NaN for NaN */
    TABLE_IS_NUMBER, /* u8: 1, or 0 for NaN */

    /* From f32, to u8. */
    TABLE_CODE,        /* the nearest element of a quantised type, saturated; 0 for NaN */
    TABLE_FLOOR_SCALE, /* the MX scale of a block with that largest magnitude */
    TABLE_CEIL_SCALE,
    TABLE_COUNT,
} table_t;

typedef struct {
    job_ring_t ring;
    gpu_runtime_t runtime;
    struct npu_memory *memory;
    void *tables[TABLE_COUNT][DEV_DTYPE_END]; /* NULL until first used; freed with the memory */
    struct route_record *records;
    backend_kernel_t kernels[BACKEND_MAX_KERNELS];

    const struct route *route; /* the one that is running */
    const dev_op_t *op;        /* the one being queued */
    const dev_op_t *host;      /* the same, with its counts and indices checked and on the host */

    /* The first failure of the op being queued. Once it is set, each call that takes an npu_t and
     * no dev_error_t does nothing, so a chain of operators is written as a formula and checked
     * once, at its end. */
    dev_error_t error;
} npu_t;

static inline bool npu_failed(const npu_t *npu)
{
    return npu->error.status != DEV_OK;
}

/* Waits for the compute stream. */
static inline dev_status_t npu_drain(const npu_t *npu, dev_error_t *err)
{
    return gpu_require(&npu->runtime, npu->runtime.call.stream_wait(npu->runtime.compute),
                       "finish the queued work", err);
}

/* ---- Memory ---- */

/* It holds sessions' tensors, the scratch of the op being queued, and converted weights.
 *
 * Only the compute stream touches the last two, and it runs in order, so they can be reused as soon
 * as their last use is queued. They have a pool to themselves for that reason. Nothing goes back to
 * ACL before the stream has drained. */

/* Converted weights may fill `weight_budget` bytes. Closing accepts a failed open. */
dev_status_t npu_memory_open(npu_t *npu, uint64_t weight_budget, dev_error_t *err);
void npu_memory_close(npu_t *npu);

/* A tensor's memory, as for backend_t. Unlike gpu_memory_alloc(), it can make room. */
dev_status_t npu_alloc(backend_device_t *base, size_t size, void **out_address, dev_error_t *err);
void npu_free(backend_device_t *base, void *address, size_t size);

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

/* ---- Tables ---- */

/* Looks up each element of `keys` in the table for `dtype`. The result is in scratch. */
array_t table_look_up(npu_t *npu, table_t table, dev_dtype_t dtype, array_t keys);

#endif
