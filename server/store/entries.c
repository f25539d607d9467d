#include "server/store/entries.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define FIRST_BITS 10

static size_t bucket_count(const entries_t *entries)
{
    return entries->buckets ? (size_t)1 << entries->bits : 0;
}

/* The multiplier is secret, so that no client can choose blobs that share a bucket. */
static entry_t **bucket_of(const entries_t *entries, const blob_key_t *key)
{
    uint64_t start;
    memcpy(&start, key->hash, sizeof start);
    return &entries->buckets[start * entries->multiplier >> (64 - entries->bits)];
}

static void insert(entries_t *entries, entry_t *entry)
{
    entry_t **bucket = bucket_of(entries, &entry->key);
    entry->next = *bucket;
    *bucket = entry;
}

static bool grow(entries_t *entries)
{
    entries_t grown = {.count = entries->count,
                       .bits = entries->buckets ? entries->bits + 1 : FIRST_BITS};
    if (getrandom(&grown.multiplier, sizeof grown.multiplier, GRND_NONBLOCK) < 0)
        grown.multiplier = UINT64_C(0x9e3779b97f4a7c15);
    grown.multiplier |= 1;
    grown.buckets = calloc((size_t)1 << grown.bits, sizeof *grown.buckets);
    if (!grown.buckets)
        return false;
    for (size_t i = 0; i < bucket_count(entries); i++) {
        for (entry_t *entry = entries->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            insert(&grown, entry);
        }
    }
    free(entries->buckets);
    *entries = grown;
    return true;
}

entry_t *entries_find(const entries_t *entries, const struct shelf *shelf, const blob_key_t *key)
{
    entry_t *entry = entries->buckets ? *bucket_of(entries, key) : NULL;
    while (entry && (entry->shelf != shelf || memcmp(&entry->key, key, sizeof *key) != 0))
        entry = entry->next;
    return entry;
}

entry_t *entries_obtain(entries_t *entries, struct shelf *shelf, const blob_key_t *key)
{
    entry_t *entry = entries_find(entries, shelf, key);
    if (entry)
        return entry;
    if ((entries->count >= bucket_count(entries) && !grow(entries)) ||
        !(entry = malloc(sizeof *entry)))
        return NULL;
    *entry = (entry_t){.key = *key, .shelf = shelf};
    insert(entries, entry);
    entries->count++;
    return entry;
}

void entries_tidy(entries_t *entries, entry_t *entry)
{
    if (entry->pack || entry->holds)
        return;
    entry_t **at = bucket_of(entries, &entry->key);
    while (*at != entry)
        at = &(*at)->next;
    *at = entry->next;
    entries->count--;
    free(entry);
}

void entries_destroy(entries_t *entries)
{
    for (size_t i = 0; i < bucket_count(entries); i++) {
        for (entry_t *entry = entries->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            free(entry);
        }
    }
    free(entries->buckets);
    *entries = (entries_t){.buckets = NULL};
}
