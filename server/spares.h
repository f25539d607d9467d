/* Freed records of one size, kept for reuse, so that making and freeing a temporary tensor calls no
 * allocator. */
#ifndef DEV_SERVER_SPARES_H
#define DEV_SERVER_SPARES_H

#include <stdlib.h>

#define MAX_SPARES 4096

/* AddressSanitizer catches a use after a free only if the record was really freed. */
#ifdef __SANITIZE_ADDRESS__
#define KEEPS_SPARES 0
#else
#define KEEPS_SPARES 1
#endif

/* Zeroed, it is empty. */
typedef struct {
    size_t count;
    void *records[MAX_SPARES];
} spares_t;

/* As malloc() and free(). */
static inline void *spares_take(spares_t *spares, size_t size)
{
    return spares->count ? spares->records[--spares->count] : malloc(size);
}

static inline void spares_give(spares_t *spares, void *record)
{
    if (KEEPS_SPARES && spares->count < MAX_SPARES)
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
