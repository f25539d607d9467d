/* A hash map from byte strings to pointers. It owns neither its keys nor its values. Each map has
 * a secret hash function, so that no client and no file can choose keys that collide. */
#ifndef DEV_PROTO_BASE_HASH_MAP_H
#define DEV_PROTO_BASE_HASH_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed, it is empty. Only `count` is public. */
typedef struct {
    size_t count, capacity;
    struct dev_hash_slot *slots;
    uint64_t secret;
} dev_hash_map_t;

/* NULL if there is none. */
void *dev_hash_map_find(const dev_hash_map_t *map, const void *key, size_t size);

/* The key is not yet in the map, and its bytes stay in place while it is. The value is not NULL.
 * False if the host is out of memory. */
bool dev_hash_map_add(dev_hash_map_t *map, const void *key, size_t size, void *value);

/* Returns the value that the key had, or NULL. */
void *dev_hash_map_remove(dev_hash_map_t *map, const void *key, size_t size);

void dev_hash_map_clear(dev_hash_map_t *map);

#endif
