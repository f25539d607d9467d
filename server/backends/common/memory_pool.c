/* Small blocks are cut from shared slabs, and merge again when freed. A large block has a slab to
 * itself, which is reused only whole, so that a few live bytes never pin gigabytes. */
#include "server/backends/common/memory_pool.h"

#include <stdlib.h>

#include "proto/base/units.h"

#define LARGEST_SHARED (MEMORY_POOL_SLAB / 4)
#define LARGE_UNIT     (2 * DEV_MIB) /* the devices' page */

typedef struct pool_block {
    uintptr_t address;
    size_t size;
    bool used, shared;
    struct pool_block *before, *after; /* its neighbours in the slab */
    LIST_ENTRY(pool_block) in_bin;     /* while it is free */
} block_t;

typedef struct pool_slab {
    void *address; /* as the source gave it */
    size_t size;
    block_t *first;
    struct pool_slab *next;
} slab_t;

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static int bin_of(size_t size)
{
    return MEMORY_POOL_BINS - 1 - __builtin_clzll(size);
}

static void add_to_bin(memory_pool_t *pool, block_t *block)
{
    LIST_INSERT_HEAD(&pool->bins[block->shared][bin_of(block->size)], block, in_bin);
}

/* The smallest free block of `size` to `most` bytes. */
static block_t *best_fit(memory_pool_t *pool, bool shared, size_t size, size_t most)
{
    block_t *best = NULL, *block;
    for (int bin = bin_of(size); !best && bin <= bin_of(most); bin++) {
        LIST_FOREACH (block, &pool->bins[shared][bin], in_bin) {
            if (block->size == size)
                return block;
            if (block->size > size && block->size <= most && (!best || block->size < best->size))
                best = block;
        }
    }
    return best;
}

/* Adds a slab, as one free block. */
static dev_status_t add_slab(memory_pool_t *pool, size_t size, bool shared, block_t **out_block,
                             dev_error_t *err)
{
    slab_t *slab = malloc(sizeof *slab);
    block_t *block = malloc(sizeof *block);
    void *address = NULL;
    dev_status_t status = slab && block
                              ? pool->source.alloc(pool->source.context, size, &address, err)
                              : dev_out_of_memory(err);
    if (status != DEV_OK) {
        free(block);
        free(slab);
        return status;
    }
    size_t skipped = -(uintptr_t)address % MEMORY_POOL_ALIGNMENT;
    *block = (block_t){.address = (uintptr_t)address + skipped, .shared = shared};
    block->size = (size - skipped) / MEMORY_POOL_ALIGNMENT * MEMORY_POOL_ALIGNMENT;
    *slab = (slab_t){address, size, block, pool->slabs};
    pool->slabs = slab;
    add_to_bin(pool, block);
    *out_block = block;
    return DEV_OK;
}

static dev_status_t find_block(memory_pool_t *pool, size_t size, block_t **out_block,
                               dev_error_t *err)
{
    bool shared = size <= LARGEST_SHARED;
    *out_block = shared ? best_fit(pool, true, size, MEMORY_POOL_SLAB)
                        : best_fit(pool, false, size, size + size / 8 + LARGE_UNIT);
    if (*out_block)
        return DEV_OK;

    size_t least = size + MEMORY_POOL_ALIGNMENT; /* wherever the source puts it */
    size_t wanted = shared ? MEMORY_POOL_SLAB : round_up(least, LARGE_UNIT);
    dev_status_t status = add_slab(pool, wanted, shared, out_block, err);
    if (status == DEV_ERR_NO_MEMORY && memory_pool_trim(pool) > 0)
        status = add_slab(pool, wanted, shared, out_block, err);
    if (status == DEV_ERR_NO_MEMORY && least < wanted)
        status = add_slab(pool, least, shared, out_block, err);
    return status;
}

/* Leaves `size` bytes in the block. With no host memory for the rest, the block keeps that too. */
static void split(memory_pool_t *pool, block_t *block, size_t size)
{
    block_t *rest = block->size > size ? spares_take(&pool->spare_blocks, sizeof *rest) : NULL;
    if (!rest)
        return;
    *rest = (block_t){.address = block->address + size,
                      .size = block->size - size,
                      .shared = true,
                      .before = block,
                      .after = block->after};
    if (rest->after)
        rest->after->before = rest;
    block->after = rest;
    block->size = size;
    add_to_bin(pool, rest);
}

static void absorb(memory_pool_t *pool, block_t *block, block_t *next)
{
    block->size += next->size;
    block->after = next->after;
    if (block->after)
        block->after->before = block;
    spares_give(&pool->spare_blocks, next);
}

dev_status_t memory_pool_alloc_scratch(memory_pool_t *pool, size_t size, void **out_address,
                                       dev_error_t *err)
{
    if (size > SIZE_MAX / 4)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "no device has %s", dev_size_text(size).text);
    size = round_up(size + MEMORY_POOL_SPARE, MEMORY_POOL_ALIGNMENT);
    block_t *block;
    DEV_TRY(find_block(pool, size, &block, err));
    if (!dev_hash_map_add(&pool->used, &block->address, sizeof block->address, block))
        return dev_out_of_memory(err);
    LIST_REMOVE(block, in_bin);
    block->used = true;
    if (block->shared)
        split(pool, block, size);
    *out_address = (void *)block->address;
    return DEV_OK;
}

dev_status_t memory_pool_alloc(memory_pool_t *pool, size_t size, void **out_address,
                               dev_error_t *err)
{
    void *address;
    DEV_TRY(memory_pool_alloc_scratch(pool, size, &address, err));
    size_t padded = round_up(size + MEMORY_POOL_SPARE, MEMORY_POOL_ALIGNMENT);
    dev_status_t status = pool->source.zero(pool->source.context, address, padded, err);
    if (status == DEV_OK)
        *out_address = address;
    else
        memory_pool_free(pool, address);
    return status;
}

void memory_pool_free(memory_pool_t *pool, void *address)
{
    if (!address)
        return;
    block_t *block = dev_hash_map_remove(&pool->used, &address, sizeof address);
    if (!block)
        abort(); /* freed twice, or not the pool's */
    block_t *before = block->before, *after = block->after;
    block->used = false;
    if (after && !after->used) {
        LIST_REMOVE(after, in_bin);
        absorb(pool, block, after);
    }
    if (before && !before->used) {
        LIST_REMOVE(before, in_bin);
        absorb(pool, before, block);
        block = before;
    }
    add_to_bin(pool, block);
}

static void drop_slab(memory_pool_t *pool, slab_t **link)
{
    slab_t *slab = *link;
    *link = slab->next;
    for (block_t *block = slab->first, *next; block; block = next) {
        next = block->after;
        if (!block->used) /* a used one goes only with the whole pool */
            LIST_REMOVE(block, in_bin);
        free(block);
    }
    pool->source.free(pool->source.context, slab->address);
    free(slab);
}

size_t memory_pool_trim(memory_pool_t *pool)
{
    size_t bytes = 0;
    for (slab_t **link = &pool->slabs; *link;) {
        if ((*link)->first->used || (*link)->first->after) {
            link = &(*link)->next;
        } else {
            bytes += (*link)->size;
            drop_slab(pool, link);
        }
    }
    return bytes;
}

void memory_pool_clear(memory_pool_t *pool)
{
    while (pool->slabs)
        drop_slab(pool, &pool->slabs);
    spares_clear(&pool->spare_blocks);
    dev_hash_map_clear(&pool->used);
}
