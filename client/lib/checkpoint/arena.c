#include "client/lib/checkpoint/arena.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_BYTES (64 << 10)
#define ALIGNMENT   _Alignof(max_align_t)

struct dev_arena_block {
    struct dev_arena_block *previous;
    max_align_t data[];
};

static char *add_block(dev_arena_t *arena, size_t size)
{
    struct dev_arena_block *block = malloc(sizeof *block + size);
    if (!block)
        return NULL;
    block->previous = arena->blocks;
    arena->blocks = block;
    return (char *)block->data;
}

void *dev_arena_allocate(dev_arena_t *arena, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    size = size ? (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
    if (size > BLOCK_BYTES / 8)
        return add_block(arena, size);
    if (size > arena->left) {
        char *block = add_block(arena, BLOCK_BYTES);
        if (!block)
            return NULL;
        arena->next = block;
        arena->left = BLOCK_BYTES;
    }
    arena->left -= size;
    arena->next += size;
    return arena->next - size;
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
    while (arena->blocks) {
        struct dev_arena_block *block = arena->blocks;
        arena->blocks = block->previous;
        free(block);
    }
    *arena = (dev_arena_t){0};
}
