#include "kernels/cpu/row.h"
#include "proto/ops/defs/attention.h"

#define TASK_BYTES (INT64_C(128) << 10)
#define RUN_SLOTS  16

/* Tasks take turns at runs of slots, so one task has all the tokens of a slot, and the last wins.
 */
typedef struct {
    const dev_op_t *op;
    int64_t tasks;
} writing_t;

static void write_cache(const writing_t *writing, int64_t task, unsigned from, unsigned to)
{
    const dev_operand_t *in = &writing->op->operands[from], *cache = &writing->op->operands[to];
    const dev_operand_t *slots = &writing->op->operands[DEV_CACHE_SLOTS];
    const int64_t page_size = cache->layout.shape[1], size = dev_dtype_bits(in->layout.dtype) / 8;
    const int64_t token_step = size * dev_operand_stride(in, 0);
    const int64_t page_step = size * dev_operand_stride(cache, 0);
    const int64_t slot_step = size * dev_operand_stride(cache, 1);
    const int64_t in_step = size * dev_operand_stride(in, 1);
    const int64_t cache_step = size * dev_operand_stride(cache, 2);
    int64_t runs = in->layout.shape[1], bytes = size * in->layout.shape[2];
    if (in_step == bytes && cache_step == bytes) {
        bytes *= runs;
        runs = 1;
    }
    for (int64_t t = 0; t < in->layout.shape[0] && bytes && dev_checkpoint(); t++) {
        int64_t slot = dev_index_at(slots, t);
        if (slot / RUN_SLOTS % writing->tasks != task)
            continue;
        int64_t at = slot / page_size * page_step + slot % page_size * slot_step;
        for (int64_t i = 0; i < runs; i++)
            memcpy((char *)cache->data + at + i * cache_step,
                   (const char *)in->data + t * token_step + i * in_step, bytes);
    }
}

static void write_task(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    write_cache(context, task, DEV_CACHE_K, DEV_CACHE_K_CACHE);
    write_cache(context, task, DEV_CACHE_V, DEV_CACHE_V_CACHE);
}

static const char *cache_write(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_layout_t *k = &op->operands[DEV_CACHE_K].layout;
    const int64_t worth = 1 + 2 * (int64_t)dev_layout_data_bytes(k) / TASK_BYTES;
    writing_t writing = {op, DEV_MIN(worth, (int64_t)dev_pool_threads(cpu->pool))};
    dev_pool_run(cpu->pool, writing.tasks, write_task, &writing);
    *(int32_t *)op->out.data = (int32_t)k->shape[0];
    return "cache_write";
}

const dev_cpu_row_t dev_cpu_cache_write = {.run = cache_write};
