#include "client/lib/checkpoint/names.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct dev_name_slot {
    void *item;
    uint64_t hash;
};

static const char *name_of(const void *item)
{
    return *(const char *const *)item;
}

/* Seeded by an address, so that a file cannot hold names that are known to collide. */
static uint64_t hash_of(const char *name)
{
    static const char seed;
    uint64_t hash = (uintptr_t)&seed;
    for (; *name; name++) {
        hash = (hash ^ (unsigned char)*name) * UINT64_C(0x9E3779B97F4A7C15);
        hash ^= hash >> 32;
    }
    return hash;
}

void *dev_names_find(const dev_names_t *names, const char *name)
{
    if (names->count == 0)
        return NULL;
    uint64_t hash = hash_of(name);
    for (uint64_t at = hash;; at++) {
        const struct dev_name_slot *slot = &names->slots[at & (names->slot_count - 1)];
        if (!slot->item || (slot->hash == hash && strcmp(name_of(slot->item), name) == 0))
            return slot->item;
    }
}

static void place(struct dev_name_slot *slots, size_t slot_count, struct dev_name_slot slot)
{
    uint64_t at = slot.hash;
    while (slots[at & (slot_count - 1)].item)
        at++;
    slots[at & (slot_count - 1)] = slot;
}

/* At most half of the slots are ever taken. */
static bool grow(dev_names_t *names)
{
    size_t slot_count = names->slot_count ? 2 * names->slot_count : 16;
    void **items = realloc(names->items, slot_count / 2 * sizeof *items);
    if (!items)
        return false;
    names->items = items;
    struct dev_name_slot *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i < names->slot_count; i++)
        if (names->slots[i].item)
            place(slots, slot_count, names->slots[i]);
    free(names->slots);
    names->slots = slots;
    names->slot_count = slot_count;
    return true;
}

bool dev_names_add(dev_names_t *names, void *item)
{
    if (names->count == names->slot_count / 2 && !grow(names))
        return false;
    place(names->slots, names->slot_count, (struct dev_name_slot){item, hash_of(name_of(item))});
    names->items[names->count++] = item;
    return true;
}

void dev_names_clear(dev_names_t *names)
{
    free(names->items);
    free(names->slots);
    *names = (dev_names_t){0};
}
