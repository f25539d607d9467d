/* Many small allocations that are all freed at once. All zeros is an empty arena. */
#ifndef DEV_CLIENT_CHECKPOINT_ARENA_H
#define DEV_CLIENT_CHECKPOINT_ARENA_H

#include <stddef.h>

typedef struct {
    struct dev_arena_block *blocks;
    char *next;
    size_t left;
} dev_arena_t;

/* Each gives memory that is aligned for any type, or NULL if the host has none. */
void *dev_arena_allocate(dev_arena_t *arena, size_t size);
void *dev_arena_copy(dev_arena_t *arena, const void *data, size_t size);
char *dev_arena_string(dev_arena_t *arena, const char *text);

void dev_arena_clear(dev_arena_t *arena);

#endif
