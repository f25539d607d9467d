#include <assert.h>
#include <stdlib.h>

#include "proto/base/units.h"
#include "server/backends/ascend/npu.h"
#include "server/backends/common/memory_pool.h"

#define MAX_SCRATCH    64 /* arrays at once: twice what the longest formula holds */
#define MAX_KEPT       4096
#define CHUNK_ELEMENTS (INT64_C(1) << 22)

typedef struct {
    uintptr_t first, end;
} range_t;

typedef struct {
    range_t data, scales; /* what it was made from */
    dev_dtype_t dtype;
    int64_t columns;
    conversion_t *convert;
    array_t result;
    uint64_t used_by; /* the number of the last op */
} kept_t;

struct npu_memory {
    memory_pool_t workings;
    void *scratch[MAX_SCRATCH];
    size_t scratch_count;

    uint64_t op_number, kept_bytes, budget;
    size_t kept_count;
    kept_t kept[MAX_KEPT];
};

/* ---- Pools ----------------------------------------------------------------------------------- */

static dev_status_t source_alloc(void *context, size_t size, void **out_address, dev_error_t *err)
{
    const npu_t *npu = context;
    return gpu_attempt(&npu->runtime, npu->runtime.call.alloc(out_address, size), "allocate it",
                       err);
}

/* aclrtFree waits for nothing. If a wait fails the device is lost, as the next call will find, and
 * the memory goes with the process. */
static void source_free(void *context, void *address)
{
    const npu_t *npu = context;
    dev_error_t err;
    if (npu_drain(npu, &err) == DEV_OK)
        npu->runtime.call.free(address);
}

dev_status_t npu_memory_open(npu_t *npu, uint64_t weight_budget, dev_error_t *err)
{
    struct npu_memory *memory = npu->memory = calloc(1, sizeof *memory);
    if (!memory)
        return dev_out_of_memory(err);
    memory->budget = weight_budget;
    memory->workings.source = (memory_source_t){npu, source_alloc, source_free, NULL};
    return gpu_memory_open(&npu->ring, err);
}

void npu_memory_close(npu_t *npu)
{
    if (!npu->memory)
        return;
    memory_pool_clear(&npu->memory->workings);
    gpu_memory_close(&npu->ring);
    free(npu->memory);
}

static void drop_kept(struct npu_memory *memory, kept_t *kept)
{
    memory_pool_free(&memory->workings, array_pointer(kept->result));
    memory->kept_bytes -= array_bytes(kept->result);
    *kept = memory->kept[--memory->kept_count];
}

/* Spares those of the op being queued. Returns whether there was another. */
static bool drop_oldest(struct npu_memory *memory)
{
    kept_t *oldest = NULL;
    for (kept_t *kept = memory->kept; kept < memory->kept + memory->kept_count; kept++)
        if (kept->used_by < (oldest ? oldest->used_by : memory->op_number))
            oldest = kept;
    if (oldest)
        drop_kept(memory, oldest);
    return oldest != NULL;
}

static void trim(npu_t *npu)
{
    memory_pool_trim(&npu->memory->workings);
    gpu_memory_trim(&npu->ring.base);
}

void npu_memory_relieve(npu_t *npu)
{
    while (drop_oldest(npu->memory))
        ;
    trim(npu);
}

/* Idle slabs go first, then converted weights, and no more of them than it takes. */
static bool make_room(npu_t *npu, dev_status_t status, int attempt)
{
    if (status != DEV_ERR_NO_MEMORY || (attempt > 0 && !drop_oldest(npu->memory)))
        return false;
    trim(npu);
    return true;
}

dev_status_t npu_alloc(backend_device_t *base, size_t size, void **out_address, dev_error_t *err)
{
    dev_status_t status;
    int attempt = 0;
    do
        status = gpu_memory_alloc(base, size, out_address, err);
    while (make_room((npu_t *)base, status, attempt++));
    return status;
}

void npu_free(backend_device_t *base, void *address, size_t size)
{
    weights_forget((npu_t *)base, address, size);
    gpu_memory_free(base, address, size);
}

/* ---- Scratch --------------------------------------------------------------------------------- */

array_t scratch_array(npu_t *npu, acl_type_t type, shape_t shape)
{
    struct npu_memory *memory = npu->memory;
    array_t array = array_dense(0, type, shape);
    if (npu_failed(npu))
        return array;
    void *address = NULL;
    dev_error_t err;
    dev_status_t status;
    int attempt = 0;
    do
        status = memory_pool_alloc_scratch(&memory->workings, array_bytes(array), &address, &err);
    while (make_room(npu, status, attempt++));
    if (status != DEV_OK) {
        dev_error_set(&npu->error, status, "it needs %s of working memory, and %s",
                      dev_size_text(array_bytes(array)).text, err.message);
        return array;
    }
    assert(memory->scratch_count < MAX_SCRATCH);
    memory->scratch[memory->scratch_count++] = address;
    array.address = (uintptr_t)address;
    return array;
}

size_t scratch_mark(const npu_t *npu)
{
    return npu->memory->scratch_count;
}

void scratch_release(npu_t *npu, size_t mark)
{
    struct npu_memory *memory = npu->memory;
    while (memory->scratch_count > mark)
        memory_pool_free(&memory->workings, memory->scratch[--memory->scratch_count]);
}

void scratch_end_op(npu_t *npu)
{
    scratch_release(npu, 0);
    npu->memory->op_number++;
}

bool chunk_next(npu_t *npu, chunk_t *chunk, int64_t rows, int64_t columns)
{
    if (chunk->count == 0)
        chunk->mark = scratch_mark(npu);
    scratch_release(npu, chunk->mark);
    chunk->first += chunk->count;
    chunk->count = DEV_MIN(rows - chunk->first, DEV_MAX(CHUNK_ELEMENTS / columns, 1));
    return chunk->count > 0 && !npu_failed(npu);
}

/* ---- Converted weights ----------------------------------------------------------------------- */

static range_t range_of(const void *address, size_t size)
{
    return (range_t){(uintptr_t)address, (uintptr_t)address + size};
}

static bool ranges_meet(range_t a, range_t b)
{
    return DEV_MAX(a.first, b.first) < DEV_MIN(a.end, b.end);
}

static kept_t describe(const dev_operand_t *operand)
{
    const dev_layout_t *layout = &operand->layout;
    return (kept_t){.data = range_of(operand->data, dev_operand_data_bytes(operand)),
                    .scales = range_of(operand->scales, dev_layout_scale_bytes(layout)),
                    .dtype = layout->dtype,
                    .columns = dev_layout_columns(layout)};
}

static bool comes_from(const kept_t *kept, range_t range)
{
    return ranges_meet(kept->data, range) || ranges_meet(kept->scales, range);
}

static bool is_same(const kept_t *a, const kept_t *b)
{
    return a->data.first == b->data.first && a->data.end == b->data.end &&
           a->scales.first == b->scales.first && a->dtype == b->dtype && a->columns == b->columns &&
           a->convert == b->convert && a->result.type == b->result.type;
}

static bool admit(struct npu_memory *memory, size_t bytes)
{
    if (bytes > memory->budget)
        return false;
    while (memory->kept_count == MAX_KEPT || memory->kept_bytes + bytes > memory->budget)
        if (!drop_oldest(memory))
            return false;
    return true;
}

array_t weight_convert(npu_t *npu, const dev_operand_t *weight, conversion_t *convert,
                       acl_type_t type, shape_t shape)
{
    struct npu_memory *memory = npu->memory;
    kept_t wanted = describe(weight);
    wanted.convert = convert;
    wanted.result = array_dense(0, type, shape);
    wanted.used_by = memory->op_number;
    for (kept_t *kept = memory->kept; kept < memory->kept + memory->kept_count; kept++)
        if (is_same(kept, &wanted)) {
            kept->used_by = memory->op_number;
            return array_reshape(kept->result, shape);
        }

    wanted.result = scratch_array(npu, type, shape);
    size_t mark = scratch_mark(npu);
    convert(npu, weight, wanted.result);
    scratch_release(npu, mark);
    if (!npu_failed(npu) && admit(memory, array_bytes(wanted.result))) {
        memory->scratch_count--; /* the result, which now outlives the op */
        memory->kept[memory->kept_count++] = wanted;
        memory->kept_bytes += array_bytes(wanted.result);
    }
    return wanted.result;
}

void weights_forget(npu_t *npu, const void *address, size_t size)
{
    struct npu_memory *memory = npu->memory;
    for (size_t i = memory->kept_count; i-- > 0;)
        if (comes_from(&memory->kept[i], range_of(address, size)))
            drop_kept(memory, &memory->kept[i]);
}

bool operand_touches(const dev_operand_t *operand, const void *address, size_t size)
{
    kept_t described = describe(operand);
    return comes_from(&described, range_of(address, size));
}
