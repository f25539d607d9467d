/* Many small allocations that are all freed at once. All zeros is an empty arena. */
#ifndef DEV_CLIENT_ARENA_H
#define DEV_CLIENT_ARENA_H

#include <msgpack.h>
#include <stdbool.h>

typedef struct {
    msgpack_zone *zone;
    bool failed; /* some call has found no memory */
} dev_arena_t;

/* Each gives memory that is aligned for a pointer or an int64_t, or NULL if the host has none. */
void *dev_arena_allocate(dev_arena_t *arena, size_t size);
void *dev_arena_copy(dev_arena_t *arena, const void *data, size_t size);
char *dev_arena_string(dev_arena_t *arena, const char *text);

/* Takes over memory from malloc(), which may be NULL. Returns it, or NULL. */
void *dev_arena_adopt(dev_arena_t *arena, void *memory);

void dev_arena_clear(dev_arena_t *arena);

#endif
