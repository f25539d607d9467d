#include "client/lib/checkpoint/names.h"

#include "proto/base/array.h"

void *dev_names_find(const dev_names_t *names, const char *name)
{
    return dev_hash_map_find(&names->by_name, name, strlen(name));
}

bool dev_names_add(dev_names_t *names, void *item)
{
    if (!DEV_ARRAY_RESERVE(names->items, names->capacity, names->count + 1))
        return false;
    const char *name = *(const char *const *)item;
    if (!dev_hash_map_add(&names->by_name, name, strlen(name), item))
        return false;
    names->items[names->count++] = item;
    return true;
}

void dev_names_clear(dev_names_t *names)
{
    free(names->items);
    dev_hash_map_clear(&names->by_name);
    *names = (dev_names_t){0};
}
