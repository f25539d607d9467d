/* A list of structs whose first member is a `const char *` name, and which finds a name in constant
 * time. It does not own them. All zeros is an empty list. */
#ifndef DEV_CLIENT_CHECKPOINT_NAMES_H
#define DEV_CLIENT_CHECKPOINT_NAMES_H

#include "proto/base/hash_map.h"

typedef struct {
    void **items; /* in the order of adding, unless the owner sorts them */
    size_t count, capacity;
    dev_hash_map_t by_name;
} dev_names_t;

/* NULL if there is none. */
void *dev_names_find(const dev_names_t *names, const char *name);

/* The item's name is not yet in the list. False if the host is out of memory. */
bool dev_names_add(dev_names_t *names, void *item);

void dev_names_clear(dev_names_t *names);

#endif
