/* Freed records of one size, kept for reuse, so that making and freeing a temporary tensor calls no
 * allocator. */
#ifndef DEV_SERVER_SPARES_H
#define DEV_SERVER_SPARES_H

#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#define MAX_SPARES 0 /* so that a use after the free is still caught */
#else
#define MAX_SPARES 4096
#endif

/* Zeroed, it is empty. */
typedef struct {
    size_t count;
    void *records[MAX_SPARES + 1];
} spares_t;

/* As malloc() and free(). */
static inline void *spares_take(spares_t *spares, size_t size)
{
    return spares->count ? spares->records[--spares->count] : malloc(size);
}

static inline void spares_give(spares_t *spares, void *record)
{
    if (spares->count != MAX_SPARES)
        spares->records[spares->count++] = record;
    else
        free(record);
}

static inline void spares_clear(spares_t *spares)
{
    while (spares->count)
        free(spares->records[--spares->count]);
}

#endif
