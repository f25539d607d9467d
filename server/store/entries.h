/* The catalog's table of blobs, by user and key. */
#ifndef DEV_SERVER_STORE_ENTRIES_H
#define DEV_SERVER_STORE_ENTRIES_H

#include <stdbool.h>
#include <stddef.h>

#include "server/store/key.h"

typedef struct entry {
    blob_key_t key;
    struct shelf *shelf;
    struct pack *pack; /* NULL while it is absent, and only held */
    uint64_t offset;
    uint16_t slot;      /* in its pack's index */
    bool unreadable;    /* at the last try. It may pass, so the copy stays until there is another */
    uint32_t holds;     /* how many times a hold lists it */
    uint64_t mark;      /* of the latest search for repeats that met it */
    struct entry *next; /* in its bucket */
} entry_t;

/* Zeroed, it is empty. */
typedef struct {
    entry_t **buckets;
    size_t count;
    unsigned bits;
    uint64_t multiplier;
} entries_t;

entry_t *entries_find(const entries_t *entries, const struct shelf *shelf, const blob_key_t *key);

/* Finds it, or adds it as absent. NULL if the host is out of memory. */
entry_t *entries_obtain(entries_t *entries, struct shelf *shelf, const blob_key_t *key);

/* Frees the entry, if it is neither present nor held. */
void entries_tidy(entries_t *entries, entry_t *entry);

void entries_destroy(entries_t *entries);

#endif
