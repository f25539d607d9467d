/* Which blobs each user has, in which packs; who holds them; and what goes when room is needed.
 *
 * A pack is written once, and evicted whole once nobody holds any blob in it. For the store's
 * thread alone, but for the figures. */
#ifndef DEV_SERVER_STORE_CATALOG_H
#define DEV_SERVER_STORE_CATALOG_H

#include <sys/queue.h>

#include "server/store/entries.h"
#include "server/store/errand.h"
#include "server/store/folder.h"

typedef struct pack pack_t;

/* The bytes on the disk of one user, or of all. */
typedef struct {
    uint64_t used, idle;
    TAILQ_HEAD(, pack) idle_packs; /* the least recently used first */
} tally_t;

typedef struct shelf {
    char user[MAX_USER_NAME + 1];
    uint64_t limit;      /* as of their latest write; 0: none */
    dev_error_t trouble; /* why a blob of theirs was last not stored */
    tally_t tally;
    SLIST_ENTRY(shelf) link;
} shelf_t;

/* The blobs of one user that a load or a module keeps from eviction. Zeroed, it has none. */
typedef struct {
    shelf_t *shelf;
    entry_t **entries;
    size_t count, capacity;
} hold_t;

typedef struct {
    const folder_t *folder;
    uint64_t limit;
    _Atomic uint64_t bytes, blobs, hits, misses, evictions, damaged;

    /* The rest is private. */
    tally_t tally;
    SLIST_HEAD(, shelf) shelves;
    entries_t entries;
    uint64_t last_number, last_mark;
    int64_t last_use_ns;
    pack_index_t index;
} catalog_t;

/* Reads the index of every pack, and deletes those that are not whole. */
void catalog_open(catalog_t *catalog, const folder_t *folder, uint64_t limit);

/* Every hold has been released. */
void catalog_close(catalog_t *catalog);

/* Evicts down to the limit, as far as the holds allow. */
void catalog_trim(catalog_t *catalog);

/* Makes it if need be. It lasts as long as the catalog. NULL if the host is out of memory. */
shelf_t *catalog_shelf(catalog_t *catalog, const char *user);

/* Holds a blob and says where it is, if the hold's user has it. */
place_t catalog_find(catalog_t *catalog, hold_t *hold, const blob_key_t *key);

/* Holds a blob even if it is absent, for when it comes back. */
bool catalog_pin(catalog_t *catalog, hold_t *hold, const blob_key_t *key);

/* Makes the hold's blobs distinct, and returns how many of them are absent. */
size_t catalog_settle(catalog_t *catalog, hold_t *hold);
void catalog_release(catalog_t *catalog, hold_t *hold);

/* Room for a pack that a worker is about to write. Zeroed, it is none. */
typedef struct {
    uint64_t number, bytes;
} reservation_t;

/* Evicts nothing unless that makes the room. Fails with the reason in the shelf's `trouble`. */
bool catalog_reserve(catalog_t *catalog, shelf_t *shelf, uint64_t bytes,
                     reservation_t *out_reservation);

/* Ends a reservation. If the pack is whole its blobs join the hold, and if not it is deleted. */
void catalog_commit(catalog_t *catalog, hold_t *hold, reservation_t *reservation);

/* Drops a blob, if it is still where its reader found it damaged. */
void catalog_condemn(catalog_t *catalog, shelf_t *shelf, const blob_key_t *key, uint64_t number);

#endif
