/* Which blobs each user has, in which packs; who holds them; and what goes when room is needed.
 *
 * A pack is written once, and evicted whole once nobody holds any blob in it. If that is not
 * enough, the unheld blobs of the other packs go too. For the store's thread alone, but for the
 * atomic counters. */
#ifndef DEV_SERVER_STORE_BLOB_INDEX_H
#define DEV_SERVER_STORE_BLOB_INDEX_H

#include <sys/queue.h>

#include "proto/base/hash_map.h"
#include "server/store/folder.h"
#include "server/store/protocol.h"

typedef struct pack pack_t;

typedef struct {
    struct store_user *user; /* this and `key` are its key in the index's map */
    blob_key_t key;
    pack_t *pack; /* NULL while it is absent, and only held */
    uint64_t offset;
    uint16_t slot;   /* in its pack's index */
    bool unreadable; /* its pack gave an error, which may pass, and it has not been read since */
    uint32_t holds;  /* how many times a hold lists it */
    uint64_t mark;   /* of the latest blob_index_dedupe() that met it */
} entry_t;

/* What one user has on the disk, or all of them. */
typedef struct {
    uint64_t used, idle, blobs;
    TAILQ_HEAD(, pack) idle_packs; /* the least recently used first */
} disk_usage_t;

#define SIZE_CLASS_BITS 11

typedef struct store_user {
    char name[MAX_USER_NAME + 1];
    dev_error_t last_failure; /* why a blob of theirs was last not stored */
    disk_usage_t usage;
    uint32_t sizes[1 << SIZE_CLASS_BITS]; /* counts of its blobs, by a hash of their size */
    LIST_ENTRY(store_user) link;
} store_user_t;

/* The blobs of one user that a load or a module keeps from eviction. Zeroed, it has none. */
typedef struct {
    store_user_t *user;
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
    _Atomic uint64_t bytes, blob_count, hits, misses, evictions, damaged;

    /* The rest is private. */
    disk_usage_t usage;
    LIST_HEAD(, store_user) users;
    LIST_HEAD(, pack) partly_held; /* those that may have bytes to give up */
    LIST_HEAD(, reservation) reservations;
    dev_hash_map_t entries;
    uint64_t last_number, last_mark;
    int64_t last_use_ns;
    pack_index_t scratch;
} blob_index_t;

/* Reads the index of every pack, and deletes those that are not whole. The caller has set the
 * folder and the limits. Returns 0, or with nothing done an errno. */
int blob_index_open(blob_index_t *blobs);

/* Every hold has been released. */
void blob_index_close(blob_index_t *blobs);

/* Evicts down to the limit, and until the disk has its reserve free, as far as the holds allow. */
void blob_index_trim(blob_index_t *blobs);

/* False if nothing could be evicted. */
bool blob_index_has_unused(const blob_index_t *blobs);

/* Adds the user if need be, who lasts as long as the index. NULL if the host is out of memory. */
store_user_t *blob_index_user(blob_index_t *blobs, const char *name);

/* Serves one key of a REQUEST_FIND, for the hold's user. */
place_t blob_index_find(blob_index_t *blobs, hold_t *hold, const blob_key_t *key,
                        find_purpose_t purpose);

/* Holds a blob even if it is absent, for when it comes back. */
bool blob_index_hold(blob_index_t *blobs, hold_t *hold, const blob_key_t *key);

/* Holds every blob that nobody holds, whoever's. */
bool blob_index_hold_all(blob_index_t *blobs, hold_t *hold);

/* Holds the blobs of another hold too, as far as memory allows. */
void blob_index_copy_hold(blob_index_t *blobs, hold_t *hold, const hold_t *other);

/* Makes the hold's blobs distinct, and returns the bytes of those that are absent or unreadable. */
uint64_t blob_index_dedupe(blob_index_t *blobs, hold_t *hold);
void blob_index_release(blob_index_t *blobs, hold_t *hold);

/* Adds a file of that size to the usage, even past the limits, or takes it off again. */
void blob_index_charge(blob_index_t *blobs, store_user_t *user, uint64_t bytes);
void blob_index_refund(blob_index_t *blobs, store_user_t *user, uint64_t bytes);

/* Evicts so that a file of that size fits, and nothing if it cannot. A `share` of 0 is no limit. */
dev_status_t blob_index_make_room(blob_index_t *blobs, store_user_t *user, uint64_t share,
                                  uint64_t bytes, dev_error_t *err);

/* For a write that found the disk full all the same, as under a quota: evicts about that many
 * bytes. False if there was nothing to evict. */
bool blob_index_evict(blob_index_t *blobs, uint64_t bytes);

/* On failure *out_reservation stays none, and the reason is in the user's `last_failure`. */
void blob_index_reserve(blob_index_t *blobs, store_user_t *user, uint64_t share, uint64_t bytes,
                        reservation_t *out_reservation);

/* Ends a reservation. If the pack is whole, and writing it has not `failed`, its blobs join the
 * hold. Otherwise it is deleted. */
void blob_index_commit(blob_index_t *blobs, hold_t *hold, reservation_t *reservation, bool failed);

/* Serves a REQUEST_REJECT, if the blob is still in that pack. With no `error` it is dropped, and
 * with one all the pack's blobs become unreadable. */
void blob_index_reject(blob_index_t *blobs, store_user_t *user, const blob_key_t *key,
                       uint64_t number, int error);

/* Serves a REQUEST_CONFIRM, if the blob is still in that pack. */
void blob_index_confirm(blob_index_t *blobs, store_user_t *user, const blob_key_t *key,
                        uint64_t number);

#endif
