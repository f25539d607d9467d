/* A table of objects behind 64-bit ids. An id holds the table's serial number, a slot and the
 * slot's generation, so a freed or foreign one is recognised. The slot is the wire's handle. */
#ifndef DEV_CLIENT_SESSION_HANDLES_H
#define DEV_CLIENT_SESSION_HANDLES_H

#include "proto/base/error.h"

/* The fields are private. */
typedef struct {
    const char *kind; /* "tensor" */
    size_t object_bytes;
    uint64_t serial;
    char *slots;
    size_t capacity;
    uint32_t used, first_free;
} dev_handles_t;

void dev_handles_init(dev_handles_t *table, const char *kind, size_t object_bytes);

/* `destroy` is NULL, or for a table of pointers is first called with each that is live. */
void dev_handles_destroy(dev_handles_t *table, void (*destroy)(void *pointer));

/* Copies `object` in. Pointers from dev_handles_find() do not survive this call. */
dev_status_t dev_handles_add(dev_handles_t *table, const void *object, uint64_t *out_id,
                             dev_error_t *err);

/* NULL, with an error that calls the id `name`, unless it is live in this table. */
void *dev_handles_find(const dev_handles_t *table, uint64_t id, const char *name, dev_error_t *err);

/* Takes a live id. */
void dev_handles_remove(dev_handles_t *table, uint64_t id);

/* From 1 to DEV_MAX_HANDLE, and 0 for the id 0. */
uint32_t dev_handle_slot(uint64_t id);

#endif
