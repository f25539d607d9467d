/* Open addressing with linear probing. At most three quarters of the slots are taken. */
#include "proto/base/hash_map.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "proto/base/clock.h"
#include "proto/base/error.h"

#define PRIME_BITS  61
#define PRIME       ((UINT64_C(1) << PRIME_BITS) - 1)
#define DIGIT_BYTES 7
#define MIXER       UINT64_C(0x9E3779B97F4A7C15)

typedef struct dev_hash_slot {
    const void *key;
    void *value; /* NULL in an empty slot */
    uint32_t size, hash;
} slot_t;

/* The key's digits are a polynomial, which is evaluated at the secret, modulo the prime. The last
 * step scatters keys that count up, which would otherwise fill evenly spaced slots. */
static uint32_t hash_of(const dev_hash_map_t *map, const char *key, size_t size)
{
    uint64_t hash = size;
    for (size_t at = 0; at < size; at += DIGIT_BYTES) {
        uint64_t digit = 0;
        memcpy(&digit, key + at, DEV_MIN(size - at, DIGIT_BYTES));
        __uint128_t product = (__uint128_t)hash * map->secret + digit;
        hash = ((uint64_t)product & PRIME) + (uint64_t)(product >> PRIME_BITS);
    }
    return (uint32_t)((hash ^ hash >> 32) * (map->secret * MIXER | 1) >> 32);
}

/* The slot that has the key, or else the empty one where it belongs. */
static slot_t *slot_of(const dev_hash_map_t *map, const void *key, size_t size, uint32_t hash)
{
    for (size_t at = hash;; at++) {
        slot_t *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->value ||
            (slot->hash == hash && slot->size == size && memcmp(slot->key, key, size) == 0))
            return slot;
    }
}

void *dev_hash_map_find(const dev_hash_map_t *map, const void *key, size_t size)
{
    return map->count ? slot_of(map, key, size, hash_of(map, key, size))->value : NULL;
}

static uint64_t make_secret(void)
{
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) != sizeof bits)
        bits = (uint64_t)dev_now_ns() * MIXER;
    return bits & PRIME >> 1;
}

static bool grow(dev_hash_map_t *map)
{
    dev_hash_map_t grown = {.count = map->count,
                            .capacity = DEV_MAX(2 * map->capacity, 16),
                            .secret = map->capacity ? map->secret : make_secret()};
    if (!(grown.slots = calloc(grown.capacity, sizeof *grown.slots)))
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const slot_t *slot = &map->slots[i];
        if (slot->value)
            *slot_of(&grown, slot->key, slot->size, slot->hash) = *slot;
    }
    free(map->slots);
    *map = grown;
    return true;
}

bool dev_hash_map_add(dev_hash_map_t *map, const void *key, size_t size, void *value)
{
    if (map->count == map->capacity / 4 * 3 && !grow(map))
        return false;
    uint32_t hash = hash_of(map, key, size);
    *slot_of(map, key, size, hash) = (slot_t){key, value, (uint32_t)size, hash};
    map->count++;
    return true;
}

/* Each later key whose search would now stop at the hole moves back into it. */
void *dev_hash_map_remove(dev_hash_map_t *map, const void *key, size_t size)
{
    slot_t *slot = map->count ? slot_of(map, key, size, hash_of(map, key, size)) : NULL;
    if (!slot || !slot->value)
        return NULL;
    void *value = slot->value;
    size_t mask = map->capacity - 1, hole = (size_t)(slot - map->slots);
    for (size_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        if (((at - map->slots[at].hash) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].value = NULL;
    map->count--;
    return value;
}

void dev_hash_map_clear(dev_hash_map_t *map)
{
    free(map->slots);
    *map = (dev_hash_map_t){.slots = NULL};
}
