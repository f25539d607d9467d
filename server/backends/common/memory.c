#include "server/backends/common/memory.h"

#include <stdlib.h>
#include <string.h>

#include "server/backends/common/memory_pool.h"

/* Uploads fill a ring of segments, with one event for a segment however small they are. */
#define SEGMENT_BYTES (4 * DEV_MAX_BULK)
#define SEGMENT_COUNT 8
#define UPLOAD_BYTES  (SEGMENT_COUNT * SEGMENT_BYTES)

/* Downloads take a slot for each chunk. There are enough for a few sessions' long reads at once. */
#define SLOT_COUNT   16
#define CHUNKS_AHEAD 4
#define PINNED_BYTES (UPLOAD_BYTES + SLOT_COUNT * DEV_MAX_BULK)

/* Left to the runtime, to BLAS and to the pool's rounding. */
#define MAX_RESERVE (512 * DEV_MIB)

typedef struct {
    const char *address; /* what it holds, or soon will; NULL if nothing */
    size_t size;
    gpu_event_t filled;
} slot_t;

/* A stream that must see what the inbound stream has written. */
typedef struct {
    gpu_stream_t stream;
    bool behind;
} follower_t;

typedef struct gpu_memory {
    const gpu_runtime_t *runtime;
    const gpu_calls_t *call;
    memory_pool_t pool;
    size_t reserve;
    bool pool_has_grown;
    void *pinned;

    gpu_stream_t inbound; /* uploads and zeroing, whose order therefore needs no event */
    gpu_event_t written;
    follower_t compute, outbound;

    gpu_event_t drained[SEGMENT_COUNT];
    size_t segment, segment_used;
    slot_t slots[SLOT_COUNT];
    size_t next_slot;
} gpu_memory_t;

static gpu_memory_t *memory_of(backend_device_t *device)
{
    return ((job_ring_t *)device)->memory;
}

/* A copy that nobody took may still be reading its source. A failure here comes again from the next
 * call that can report it. */
static void vacate(const gpu_memory_t *memory, slot_t *slot)
{
    if (slot->address)
        memory->call->event_wait(slot->filled);
    slot->address = NULL;
}

/* Drops what was fetched ahead from memory that is about to change. */
static void forget(gpu_memory_t *memory, const void *address, size_t size)
{
    uintptr_t start = (uintptr_t)address;
    for (slot_t *slot = memory->slots; slot < memory->slots + SLOT_COUNT; slot++)
        if ((uintptr_t)slot->address < start + size &&
            start < (uintptr_t)slot->address + slot->size)
            vacate(memory, slot);
}

static void note_write(gpu_memory_t *memory, const void *address, size_t size)
{
    forget(memory, address, size);
    memory->compute.behind = memory->outbound.behind = true;
}

static dev_status_t catch_up(gpu_memory_t *memory, follower_t *follower, dev_error_t *err)
{
    if (!follower->behind)
        return DEV_OK;
    follower->behind = false;
    int code = memory->call->event_record(memory->written, memory->inbound);
    if (code == 0)
        code = memory->call->stream_follow(follower->stream, memory->written, 0);
    return gpu_require(memory->runtime, code, "order one stream after another", err);
}

dev_status_t gpu_memory_prepare(backend_device_t *device, const dev_op_t *op, dev_error_t *err)
{
    gpu_memory_t *memory = memory_of(device);
    const dev_op_def_t *def = dev_op_def(op->code);
    DEV_FOR_EACH_WRITTEN (i, def, dev_op_inputs_end(def)) {
        const dev_operand_t *written = &op->operands[i];
        if (written->layout.dtype) {
            forget(memory, written->data, dev_operand_data_bytes(written));
            forget(memory, written->scales, dev_layout_scale_bytes(&written->layout));
        }
    }
    return catch_up(memory, &memory->compute, err);
}

/* ---- Uploads ---- */

static dev_status_t next_segment(gpu_memory_t *memory, dev_error_t *err)
{
    int code = memory->call->event_record(memory->drained[memory->segment], memory->inbound);
    memory->segment = (memory->segment + 1) % SEGMENT_COUNT;
    memory->segment_used = 0;
    if (code == 0) /* an event that was never recorded counts as done */
        code = memory->call->event_wait(memory->drained[memory->segment]);
    return gpu_require(memory->runtime, code, "finish an upload", err);
}

dev_status_t gpu_memory_upload(backend_device_t *device, void *address, const void *host,
                               size_t size, dev_error_t *err)
{
    gpu_memory_t *memory = memory_of(device);
    note_write(memory, address, size);
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = DEV_MIN(size - done, DEV_MAX_BULK);
        if (piece > SEGMENT_BYTES - memory->segment_used)
            DEV_TRY(next_segment(memory, err));
        char *staged =
            (char *)memory->pinned + memory->segment * SEGMENT_BYTES + memory->segment_used;
        memory->segment_used += piece + -piece % MEMORY_POOL_ALIGNMENT;
        memcpy(staged, (const char *)host + done, piece);
        int code = memory->call->upload((char *)address + done, staged, piece, memory->inbound);
        DEV_TRY(gpu_require(memory->runtime, code, "upload", err));
    }
    return DEV_OK;
}

/* ---- Downloads ---- */

static char *bytes_of(const gpu_memory_t *memory, const slot_t *slot)
{
    return (char *)memory->pinned + UPLOAD_BYTES + (size_t)(slot - memory->slots) * DEV_MAX_BULK;
}

/* The slot that is fetching a chunk, which is the oldest one if none was. */
static dev_status_t fetch(gpu_memory_t *memory, const char *address, size_t size, slot_t **out_slot,
                          dev_error_t *err)
{
    for (*out_slot = memory->slots; *out_slot < memory->slots + SLOT_COUNT; ++*out_slot)
        if ((*out_slot)->address == address && (*out_slot)->size == size)
            return DEV_OK;
    slot_t *slot = *out_slot = &memory->slots[memory->next_slot++ % SLOT_COUNT];
    vacate(memory, slot);
    slot->address = address;
    slot->size = size;
    DEV_TRY(catch_up(memory, &memory->outbound, err));
    gpu_stream_t stream = memory->outbound.stream;
    int code = memory->call->download(bytes_of(memory, slot), address, size, stream);
    if (code == 0)
        code = memory->call->event_record(slot->filled, stream);
    return gpu_require(memory->runtime, code, "download", err);
}

dev_status_t gpu_memory_prefetch(backend_device_t *device, const void *address, size_t size,
                                 dev_error_t *err)
{
    gpu_memory_t *memory = memory_of(device);
    slot_t *slot;
    for (size_t at = 0; at < DEV_MIN(size, CHUNKS_AHEAD * DEV_MAX_BULK); at += DEV_MAX_BULK)
        DEV_TRY(fetch(memory, (const char *)address + at, DEV_MIN(size - at, DEV_MAX_BULK), &slot,
                      err));
    return DEV_OK;
}

dev_status_t gpu_memory_download(backend_device_t *device, void *host, const void *address,
                                 size_t size, dev_error_t *err)
{
    gpu_memory_t *memory = memory_of(device);
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = DEV_MIN(size - done, DEV_MAX_BULK);
        slot_t *slot;
        DEV_TRY(fetch(memory, (const char *)address + done, piece, &slot, err));
        DEV_TRY(gpu_require(memory->runtime, memory->call->event_wait(slot->filled),
                            "finish a download", err));
        memcpy((char *)host + done, bytes_of(memory, slot), piece);
        slot->address = NULL;
    }
    return DEV_OK;
}

/* ---- Allocation ---- */

static dev_status_t source_alloc(void *context, size_t size, void **out_address, dev_error_t *err)
{
    gpu_memory_t *memory = context;
    memory->pool_has_grown = true;
    dev_error_t doing;
    dev_error_set(&doing, DEV_OK, "allocate %zu bytes on the device", size);
    return gpu_attempt(memory->runtime, memory->call->alloc(out_address, size), doing.message, err);
}

/* A failure here comes again from the next call that can report it. */
static void drain(const gpu_memory_t *memory)
{
    if (memory->inbound)
        memory->call->stream_wait(memory->inbound);
    if (memory->outbound.stream)
        memory->call->stream_wait(memory->outbound.stream);
}

static void source_free(void *context, void *address)
{
    const gpu_memory_t *memory = context;
    drain(memory); /* HIP's free waits by itself, but CUDA's does not promise to */
    memory->call->free(address);
}

static dev_status_t source_zero(void *context, void *address, size_t size, dev_error_t *err)
{
    gpu_memory_t *memory = context;
    note_write(memory, address, size);
    return gpu_require(memory->runtime, memory->call->zero(address, size, memory->inbound),
                       "zero new memory", err);
}

dev_status_t gpu_memory_alloc(backend_device_t *device, size_t size, void **out_address,
                              dev_error_t *err)
{
    gpu_memory_t *memory = memory_of(device);
    memory->pool_has_grown = false;
    DEV_TRY(memory_pool_alloc(&memory->pool, size, out_address, err));
    /* The runtime and BLAS allocate as they go, and cannot ask the pool for its cache. */
    size_t available, total;
    if (memory->pool_has_grown && memory->call->memory_info(&available, &total) == 0 &&
        available < memory->reserve)
        gpu_memory_trim(device);
    return DEV_OK;
}

void gpu_memory_free(backend_device_t *device, void *address, size_t size)
{
    (void)size;
    memory_pool_free(&memory_of(device)->pool, address);
}

void gpu_memory_trim(backend_device_t *device)
{
    memory_pool_trim(&memory_of(device)->pool);
}

dev_status_t gpu_memory_set_budget(backend_device_t *device, uint64_t *out_budget, dev_error_t *err)
{
    gpu_memory_t *memory = memory_of(device);
    size_t available, total;
    gpu_memory_trim(device);
    DEV_TRY(gpu_require(memory->runtime, memory->call->memory_info(&available, &total),
                        "ask for the free memory", err));
    memory->reserve = DEV_MIN(available / 16, MAX_RESERVE);
    *out_budget = available - memory->reserve;
    return DEV_OK;
}

/* ---- Life ---- */

dev_status_t gpu_memory_open(job_ring_t *ring, dev_error_t *err)
{
    const gpu_runtime_t *runtime = ring->runtime;
    const gpu_calls_t *call = &runtime->call;
    gpu_memory_t *memory = ring->memory = malloc(sizeof *memory);
    if (!memory)
        return dev_out_of_memory(err);
    *memory = (gpu_memory_t){runtime, call, .compute.stream = runtime->compute};
    memory->pool.source = (memory_source_t){memory, source_alloc, source_free, source_zero};
    int code = call->alloc_pinned(&memory->pinned, PINNED_BYTES, 0);
    if (code == 0)
        code = call->stream_create(&memory->inbound, GPU_STREAM_NON_BLOCKING);
    if (code == 0)
        code = call->stream_create(&memory->outbound.stream, GPU_STREAM_NON_BLOCKING);
    if (code == 0)
        code = call->event_create(&memory->written, GPU_EVENT_UNTIMED);
    for (size_t i = 0; i < SEGMENT_COUNT && code == 0; i++)
        code = call->event_create(&memory->drained[i], GPU_EVENT_UNTIMED);
    for (size_t i = 0; i < SLOT_COUNT && code == 0; i++)
        code = call->event_create(&memory->slots[i].filled, GPU_EVENT_UNTIMED);
    return gpu_attempt(runtime, code, "set up pinned staging", err);
}

void gpu_memory_close(job_ring_t *ring)
{
    gpu_memory_t *ended = ring->memory;
    if (!ended)
        return;
    const gpu_calls_t *call = ended->call;
    drain(ended);
    memory_pool_clear(&ended->pool);
    for (size_t i = 0; i < SLOT_COUNT && ended->slots[i].filled; i++)
        call->event_destroy(ended->slots[i].filled);
    for (size_t i = 0; i < SEGMENT_COUNT && ended->drained[i]; i++)
        call->event_destroy(ended->drained[i]);
    if (ended->written)
        call->event_destroy(ended->written);
    if (ended->outbound.stream)
        call->stream_destroy(ended->outbound.stream);
    if (ended->inbound)
        call->stream_destroy(ended->inbound);
    if (ended->pinned)
        call->free_pinned(ended->pinned);
    free(ended);
}
