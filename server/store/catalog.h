/* Which blobs each user has, in which packs; who holds them; and what goes when room is needed.
 *
 * A pack is written once, and evicted whole once nobody holds any blob in it. If that is not
 * enough, the unheld blobs of the other packs go too. For the store's thread alone, but for the
 * figures. */
#ifndef DEV_SERVER_STORE_CATALOG_H
#define DEV_SERVER_STORE_CATALOG_H

#include <sys/queue.h>

#include "proto/base/hash_map.h"
#include "server/store/errand.h"
#include "server/store/folder.h"

typedef struct pack pack_t;

typedef struct {
    struct shelf *shelf; /* this and `key` are its key in the catalog's map */
    blob_key_t key;
    pack_t *pack; /* NULL while it is absent, and only held */
    uint64_t offset;
    uint16_t slot;   /* in its pack's index */
    bool unreadable; /* at the last try. It may pass, so the copy stays until there is another */
    uint32_t holds;  /* how many times a hold lists it */
    uint64_t mark;   /* of the latest search for repeats that met it */
} entry_t;

/* What one user has on the disk, or all of them. */
typedef struct {
    uint64_t used, idle, blobs;
    TAILQ_HEAD(, pack) idle_packs; /* the least recently used first */
} tally_t;

#define SHELF_SIZE_BITS 11

typedef struct shelf {
    char user[MAX_USER_NAME + 1];
    dev_error_t trouble; /* why a blob of theirs was last not stored */
    tally_t tally;
    uint32_t sizes[1 << SHELF_SIZE_BITS]; /* counts of its blobs, by a hash of their size */
    SLIST_ENTRY(shelf) link;
} shelf_t;

/* The blobs of one user that a load or a module keeps from eviction. Zeroed, it has none. */
typedef struct {
    shelf_t *shelf;
    entry_t **entries;
    size_t count, capacity;
} hold_t;

/* Room for a pack that a worker is writing. Zeroed, it is none. */
typedef struct reservation {
    uint64_t number, bytes;
    LIST_ENTRY(reservation) link;
} reservation_t;

typedef struct {
    const folder_t *folder;
    uint64_t limit, user_blobs;
    _Atomic uint64_t bytes, blobs, hits, misses, evictions, damaged;

    /* The rest is private. */
    tally_t tally;
    SLIST_HEAD(, shelf) shelves;
    LIST_HEAD(, pack) partly_held; /* those that may have bytes to give up */
    LIST_HEAD(, reservation) reservations;
    dev_hash_map_t entries;
    uint64_t last_number, last_mark;
    int64_t last_use_ns;
    pack_index_t index;
} catalog_t;

/* Reads the index of every pack, and deletes those that are not whole. The caller has set the
 * folder and the limits. Returns 0, or with nothing done an errno. */
int catalog_open(catalog_t *catalog);

/* Every hold has been released. */
void catalog_close(catalog_t *catalog);

/* Evicts down to the limit, and until the disk has its reserve free, as far as the holds allow. */
void catalog_trim(catalog_t *catalog);

/* False if nothing could be evicted. */
bool catalog_has_unused(const catalog_t *catalog);

/* Makes it if need be. It lasts as long as the catalog. NULL if the host is out of memory. */
shelf_t *catalog_shelf(catalog_t *catalog, const char *user);

/* False only if it has no blob of that size. */
bool shelf_may_have(const shelf_t *shelf, uint64_t size);

/* Holds a blob and says where it is, if the hold's user has it. One that is about to be read no
 * longer counts as unreadable. */
place_t catalog_find(catalog_t *catalog, hold_t *hold, const blob_key_t *key, bool to_read);

/* Holds a blob even if it is absent, for when it comes back. */
bool catalog_pin(catalog_t *catalog, hold_t *hold, const blob_key_t *key);

/* Holds every blob that nobody holds, whoever's. */
bool catalog_pin_all(catalog_t *catalog, hold_t *hold);

/* Holds the blobs of another hold too. */
bool catalog_pin_held(catalog_t *catalog, hold_t *hold, const hold_t *other);

/* Makes the hold's blobs distinct, and returns the bytes of those that are absent or unreadable. */
uint64_t catalog_settle(catalog_t *catalog, hold_t *hold);
void catalog_release(catalog_t *catalog, hold_t *hold);

/* Counts a file of that size against the limits, with no regard to them, or ceases to. */
void catalog_charge(catalog_t *catalog, shelf_t *shelf, uint64_t bytes);
void catalog_refund(catalog_t *catalog, shelf_t *shelf, uint64_t bytes);

/* Evicts so that such a file fits, and nothing if it cannot. `share` is the user's, or 0 for none.
 */
dev_status_t catalog_make_room(catalog_t *catalog, shelf_t *shelf, uint64_t share, uint64_t bytes,
                               dev_error_t *err);

/* For a write that found the disk full all the same, as under a quota: evicts about that many
 * bytes. False if there was nothing to evict. */
bool catalog_evict(catalog_t *catalog, uint64_t bytes);

/* On failure *out_reservation stays none, and the reason is in the shelf's `trouble`. */
void catalog_reserve(catalog_t *catalog, shelf_t *shelf, uint64_t share, uint64_t bytes,
                     reservation_t *out_reservation);

/* Ends a reservation. If the pack is whole, and writing it has not `failed`, its blobs join the
 * hold. Otherwise it is deleted. */
void catalog_commit(catalog_t *catalog, hold_t *hold, reservation_t *reservation, bool failed);

/* Hears of a blob that is still where its reader found it. With no `error` it is damaged, and is
 * dropped. */
void catalog_complain(catalog_t *catalog, shelf_t *shelf, const blob_key_t *key, uint64_t number,
                      int error);

#endif
