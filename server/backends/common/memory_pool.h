/* Device memory, cached above a vendor's allocator, whose calls are slow and may wait for the whole
 * device. The pool never touches the memory itself. One thread at a time. */
#ifndef DEV_SERVER_BACKENDS_COMMON_MEMORY_POOL_H
#define DEV_SERVER_BACKENDS_COMMON_MEMORY_POOL_H

#include <sys/queue.h>

#include "proto/base/error.h"
#include "proto/base/hash_map.h"
#include "proto/wire/wire.h"
#include "server/spares.h"

#define MEMORY_POOL_ALIGNMENT 256
#define MEMORY_POOL_BINS      64
#define MEMORY_POOL_SPARE     64             /* bytes after each block that belong to no other */
#define MEMORY_POOL_SLAB      (32 * DEV_MIB) /* blocks of up to a quarter of this share one */

typedef struct {
    void *context;
    /* DEV_ERR_NO_MEMORY makes the pool give back what it has cached and ask again. */
    dev_status_t (*alloc)(void *context, size_t size, void **out_address, dev_error_t *err);
    void (*free)(void *context, void *address);
    /* May only queue the work, if all later uses of the memory, `free` too, are ordered after. */
    dev_status_t (*zero)(void *context, void *address, size_t size, dev_error_t *err);
} memory_source_t;

/* The caller sets `source` and zeroes the rest, which is private. */
typedef struct {
    memory_source_t source;
    struct pool_slab *slabs;
    dev_hash_map_t used; /* of blocks, by address */
    spares_t spare_blocks;
    LIST_HEAD(, pool_block) bins[2][MEMORY_POOL_BINS]; /* free ones, by `shared` and log2(size) */
} memory_pool_t;

/* Gives everything back to the source, blocks in use too. */
void memory_pool_clear(memory_pool_t *pool);

/* `size` is not 0. The block has been passed to the source's `zero`, its spare bytes too. */
dev_status_t memory_pool_alloc(memory_pool_t *pool, size_t size, void **out_address,
                               dev_error_t *err);

/* The same without the zeroing, for a workspace that no session can read. */
dev_status_t memory_pool_alloc_scratch(memory_pool_t *pool, size_t size, void **out_address,
                                       dev_error_t *err);

/* The block may be handed out again at once, so no queued work may use it. Accepts NULL. */
void memory_pool_free(memory_pool_t *pool, void *address);

/* Gives back every slab that has no block in use, and returns their bytes. */
size_t memory_pool_trim(memory_pool_t *pool);

#endif
