#include "client/lib/session/handles.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/array.h"
#include "proto/wire/wire.h"

#define GENERATION_SHIFT 20
#define GENERATION_MASK  ((UINT32_C(1) << 24) - 1)
#define SERIAL_SHIFT     44
#define SERIALS          ((UINT32_C(1) << 20) - 1)

_Static_assert(DEV_MAX_HANDLE + 1 == 1U << GENERATION_SHIFT, "the slot fills the low bits");

typedef struct {
    uint64_t id; /* 0 while the slot is free */
    uint32_t generation, next_free;
    uint64_t object[];
} slot_t;

static size_t slot_bytes(const dev_handles_t *table)
{
    return sizeof(slot_t) + (table->object_bytes + 7) / 8 * 8;
}

static slot_t *slot_at(const dev_handles_t *table, uint32_t number)
{
    return (slot_t *)(table->slots + (number - 1) * slot_bytes(table));
}

uint32_t dev_handle_slot(uint64_t id)
{
    return id & DEV_MAX_HANDLE;
}

void dev_handles_init(dev_handles_t *table, const char *kind, size_t object_bytes)
{
    static atomic_uint tables;
    *table = (dev_handles_t){kind, object_bytes, .serial = tables++ % SERIALS + 1};
}

static dev_status_t add_free_slot(dev_handles_t *table, dev_error_t *err)
{
    if (table->used == DEV_MAX_HANDLE)
        return dev_fail(err, DEV_ERR_LIMIT, "the session has %u %ss, which is the limit: free some",
                        DEV_MAX_HANDLE, table->kind);
    if (table->used == table->capacity &&
        !dev_array_grow(&table->slots, &table->capacity, 64, slot_bytes(table)))
        return dev_out_of_memory(err);
    table->first_free = ++table->used;
    *slot_at(table, table->first_free) = (slot_t){0, 0, 0};
    return DEV_OK;
}

dev_status_t dev_handles_add(dev_handles_t *table, const void *object, uint64_t *out_id,
                             dev_error_t *err)
{
    if (!table->first_free)
        DEV_TRY(add_free_slot(table, err));
    uint32_t number = table->first_free;
    slot_t *slot = slot_at(table, number);
    table->first_free = slot->next_free;
    slot->id =
        table->serial << SERIAL_SHIFT | (uint64_t)slot->generation << GENERATION_SHIFT | number;
    memcpy(slot->object, object, table->object_bytes);
    *out_id = slot->id;
    return DEV_OK;
}

void *dev_handles_find(const dev_handles_t *table, uint64_t id, const char *name, dev_error_t *err)
{
    uint32_t number = dev_handle_slot(id);
    bool issued = id >> SERIAL_SHIFT == table->serial && number >= 1 && number <= table->used;
    if (issued && slot_at(table, number)->id == id)
        return slot_at(table, number)->object;
    if (id == 0)
        dev_error_set(err, DEV_ERR_HANDLE, "%s is a null %s: it was never made, or has been freed",
                      name, table->kind);
    else
        dev_error_set(err, DEV_ERR_HANDLE, "%s (%s %#" PRIx64 ") %s", name, table->kind, id,
                      issued ? "has been freed" : "does not belong to this session");
    return NULL;
}

void dev_handles_remove(dev_handles_t *table, uint64_t id)
{
    slot_t *slot = slot_at(table, dev_handle_slot(id));
    slot->id = 0;
    slot->generation = (slot->generation + 1) & GENERATION_MASK;
    slot->next_free = table->first_free;
    table->first_free = dev_handle_slot(id);
}

void dev_handles_destroy(dev_handles_t *table, void (*destroy)(void *pointer))
{
    for (uint32_t number = 1; destroy && number <= table->used; number++) {
        const void *object = slot_at(table, number)->object;
        if (slot_at(table, number)->id)
            destroy(*(void *const *)object);
    }
    free(table->slots);
}
