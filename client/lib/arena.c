#include "client/lib/arena.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK_BYTES (64 << 10)

static msgpack_zone *zone_of(dev_arena_t *arena)
{
    return arena->zone ? arena->zone : (arena->zone = msgpack_zone_new(BLOCK_BYTES));
}

void *dev_arena_adopt(dev_arena_t *arena, void *memory)
{
    if (memory && zone_of(arena) && msgpack_zone_push_finalizer(arena->zone, free, memory))
        return memory;
    free(memory);
    arena->failed = true;
    return NULL;
}

void *dev_arena_allocate(dev_arena_t *arena, size_t size)
{
    if (size > BLOCK_BYTES / 8) /* a zone would round it up to a power of two */
        return dev_arena_adopt(arena, malloc(size));
    void *memory = zone_of(arena) ? msgpack_zone_malloc(arena->zone, size) : NULL;
    arena->failed |= !memory;
    return memory;
}

void *dev_arena_copy(dev_arena_t *arena, const void *data, size_t size)
{
    void *copy = dev_arena_allocate(arena, size);
    return copy && size ? memcpy(copy, data, size) : copy;
}

char *dev_arena_string(dev_arena_t *arena, const char *text)
{
    return dev_arena_copy(arena, text, strlen(text) + 1);
}

void dev_arena_clear(dev_arena_t *arena)
{
    msgpack_zone_free(arena->zone);
    *arena = (dev_arena_t){0};
}
