#ifndef DEV_PROTO_BASE_ARRAY_H
#define DEV_PROTO_BASE_ARRAY_H

#include <stdlib.h>
#include <string.h>

#include "proto/base/error.h"

/* Gives an array from malloc(), or NULL, room for `count` items. Both `items` and its size_t
 * `capacity` are variables, and the capacity at least doubles. False, with nothing changed, if the
 * host is out of memory. */
#define DEV_ARRAY_RESERVE(items, capacity, count)                                                  \
    ((count) <= (capacity) || dev_array_grow(&(items), &(capacity), count, sizeof *(items)))

static inline bool dev_array_grow(void *array, size_t *capacity, size_t count, size_t item_size)
{
    void *items;
    memcpy(&items, array, sizeof items);
    count = DEV_MAX(count, 2 * *capacity);
    if (!(items = reallocarray(items, count, item_size)))
        return false;
    memcpy(array, &items, sizeof items);
    *capacity = count;
    return true;
}

#endif
