#include "server/store/catalog.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"
#include "proto/base/units.h"
#include "proto/wire/wire.h"
#include "server/log.h"
#include "server/store/packs.h"

#define DISK_BLOCK UINT64_C(4096) /* a file is charged in these */

/* The store leaves free one part in so many of its file system, up to the second number. */
#define RESERVE_SHARE 20
#define MAX_RESERVE   (1024 * DEV_MIB)

enum { OF_ALL, OF_USER, TALLIES };

struct pack {
    uint64_t number, file_size;
    uint64_t bytes; /* that it is charged: less than its size if it has holes */
    shelf_t *shelf;
    size_t present, held; /* of its entries. It is idle while none is held */
    TAILQ_ENTRY(pack) links[TALLIES];
    bool partly_held; /* it is in the catalog's list of those */
    LIST_ENTRY(pack) partly_held_link;
    size_t count;
    entry_t *entries[]; /* NULL for one that is struck out */
};

/* ---- Entries ---- */

#define ENTRY_KEY_BYTES offsetof(entry_t, pack)

static entry_t *find_entry(const catalog_t *catalog, shelf_t *shelf, const blob_key_t *key)
{
    entry_t wanted = {.shelf = shelf, .key = *key};
    return dev_hash_map_find(&catalog->entries, &wanted, ENTRY_KEY_BYTES);
}

/* A new one is absent. NULL if the host is out of memory. */
static entry_t *find_or_add_entry(catalog_t *catalog, shelf_t *shelf, const blob_key_t *key)
{
    entry_t *entry = find_entry(catalog, shelf, key);
    if (entry || !(entry = malloc(sizeof *entry)))
        return entry;
    *entry = (entry_t){.shelf = shelf, .key = *key};
    if (dev_hash_map_add(&catalog->entries, entry, ENTRY_KEY_BYTES, entry))
        return entry;
    free(entry);
    return NULL;
}

static void free_entry_if_unused(catalog_t *catalog, entry_t *entry)
{
    if (!entry->pack && !entry->holds)
        free(dev_hash_map_remove(&catalog->entries, entry, ENTRY_KEY_BYTES));
}

/* ---- Tallies ---- */

static uint64_t in_blocks(uint64_t bytes)
{
    return (DEV_MIN(bytes, INT64_MAX) + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
}

void catalog_charge(catalog_t *catalog, shelf_t *shelf, uint64_t bytes)
{
    shelf->tally.used += in_blocks(bytes);
    catalog->bytes = catalog->tally.used += in_blocks(bytes);
}

void catalog_refund(catalog_t *catalog, shelf_t *shelf, uint64_t bytes)
{
    shelf->tally.used -= in_blocks(bytes);
    catalog->bytes = catalog->tally.used -= in_blocks(bytes);
}

static void count_blobs(catalog_t *catalog, pack_t *pack, int change)
{
    pack->present += change;
    pack->shelf->tally.blobs += change;
    catalog->blobs = catalog->tally.blobs += change;
}

static void set_idle(catalog_t *catalog, pack_t *pack, bool idle)
{
    tally_t *const tallies[TALLIES] = {&catalog->tally, &pack->shelf->tally};
    for (int i = 0; i < TALLIES; i++) {
        tallies[i]->idle += idle ? pack->bytes : -pack->bytes;
        if (idle)
            TAILQ_INSERT_TAIL(&tallies[i]->idle_packs, pack, links[i]);
        else
            TAILQ_REMOVE(&tallies[i]->idle_packs, pack, links[i]);
    }
}

/* A file's time is its last use, which is how the order survives a restart. */
static void touch(catalog_t *catalog, const pack_t *pack)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    catalog->last_use_ns = DEV_MAX(now.tv_sec * DEV_S + now.tv_nsec, catalog->last_use_ns + DEV_US);
    pack_set_used(catalog->folder->packs, pack->number, catalog->last_use_ns);
}

static void set_partly_held(catalog_t *catalog, pack_t *pack, bool partly_held)
{
    if (partly_held && !pack->partly_held)
        LIST_INSERT_HEAD(&catalog->partly_held, pack, partly_held_link);
    else if (!partly_held && pack->partly_held)
        LIST_REMOVE(pack, partly_held_link);
    pack->partly_held = partly_held;
}

static void count_held(catalog_t *catalog, pack_t *pack, bool more)
{
    if (!pack)
        return;
    size_t others = more ? pack->held++ : --pack->held;
    set_partly_held(catalog, pack, pack->held && pack->held < pack->count);
    if (others)
        return;
    set_idle(catalog, pack, !more);
    touch(catalog, pack);
}

shelf_t *catalog_shelf(catalog_t *catalog, const char *user)
{
    shelf_t *shelf;
    SLIST_FOREACH(shelf, &catalog->shelves, link)
    if (strcmp(shelf->user, user) == 0)
        return shelf;
    if (!(shelf = calloc(1, sizeof *shelf)))
        return NULL;
    snprintf(shelf->user, sizeof shelf->user, "%s", user);
    TAILQ_INIT(&shelf->tally.idle_packs);
    SLIST_INSERT_HEAD(&catalog->shelves, shelf, link);
    return shelf;
}

static size_t size_class(uint64_t size)
{
    return size * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SHELF_SIZE_BITS);
}

bool shelf_may_have(const shelf_t *shelf, uint64_t size)
{
    return shelf->sizes[size_class(size)] != 0;
}

/* ---- Holds ---- */

uint64_t catalog_settle(catalog_t *catalog, hold_t *hold)
{
    size_t distinct = 0;
    uint64_t absent_bytes = 0;
    catalog->last_mark++;
    for (size_t i = 0; i < hold->count; i++) {
        entry_t *entry = hold->entries[i];
        if (entry->mark == catalog->last_mark) {
            entry->holds--;
            continue;
        }
        entry->mark = catalog->last_mark;
        hold->entries[distinct++] = entry;
        if (!entry->pack || entry->unreadable)
            absent_bytes += entry->key.size;
    }
    hold->count = distinct;
    return absent_bytes;
}

/* Repeats are weeded out whenever the list is full, so asking again and again costs no memory. */
static bool add_to_hold(catalog_t *catalog, hold_t *hold, entry_t *entry)
{
    if (hold->count == hold->capacity) {
        catalog_settle(catalog, hold);
        size_t capacity = DEV_MAX(hold->capacity, 2 * hold->count + 16);
        entry_t **entries = realloc(hold->entries, capacity * sizeof *entries);
        if (!entries)
            return false;
        hold->entries = entries;
        hold->capacity = capacity;
    }
    hold->entries[hold->count++] = entry;
    if (entry->holds++ == 0)
        count_held(catalog, entry->pack, true);
    return true;
}

place_t catalog_find(catalog_t *catalog, hold_t *hold, const blob_key_t *key, bool to_read)
{
    entry_t *entry = find_entry(catalog, hold->shelf, key);
    if (!entry || !entry->pack || !add_to_hold(catalog, hold, entry))
        return (place_t){0, 0};
    entry->unreadable &= !to_read;
    return (place_t){entry->pack->number, entry->offset};
}

bool catalog_pin(catalog_t *catalog, hold_t *hold, const blob_key_t *key)
{
    entry_t *entry = find_or_add_entry(catalog, hold->shelf, key);
    return entry && add_to_hold(catalog, hold, entry);
}

static bool pin_each(catalog_t *catalog, hold_t *hold, entry_t *const *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (entries[i] && !add_to_hold(catalog, hold, entries[i]))
            return false;
    return true;
}

bool catalog_pin_held(catalog_t *catalog, hold_t *hold, const hold_t *other)
{
    return pin_each(catalog, hold, other->entries, other->count);
}

bool catalog_pin_all(catalog_t *catalog, hold_t *hold)
{
    for (pack_t *pack; (pack = TAILQ_FIRST(&catalog->tally.idle_packs)) ||
                       (pack = LIST_FIRST(&catalog->partly_held));) {
        if (!pin_each(catalog, hold, pack->entries, pack->count))
            return false;
        set_partly_held(catalog, pack, false);
    }
    return true;
}

void catalog_release(catalog_t *catalog, hold_t *hold)
{
    for (size_t i = 0; i < hold->count; i++) {
        entry_t *entry = hold->entries[i];
        if (--entry->holds == 0)
            count_held(catalog, entry->pack, false);
        free_entry_if_unused(catalog, entry);
    }
    free(hold->entries);
    *hold = (hold_t){.shelf = hold->shelf};
}

/* ---- Packs ---- */

static void detach(catalog_t *catalog, entry_t *entry)
{
    pack_t *pack = entry->pack;
    if (entry->holds)
        count_held(catalog, pack, false);
    pack->entries[entry->slot] = NULL;
    count_blobs(catalog, pack, -1);
    pack->shelf->sizes[size_class(entry->key.size)]--;
    entry->pack = NULL;
    entry->unreadable = false;
    free_entry_if_unused(catalog, entry);
}

/* Takes an idle pack, and leaves its file alone. */
static void forget(catalog_t *catalog, pack_t *pack)
{
    for (size_t i = 0; i < pack->count; i++)
        if (pack->entries[i])
            detach(catalog, pack->entries[i]);
    set_idle(catalog, pack, false);
    catalog_refund(catalog, pack->shelf, pack->bytes);
    free(pack);
}

static void delete_if_empty(catalog_t *catalog, pack_t *pack)
{
    if (pack->present)
        return;
    pack_delete(catalog->folder->packs, pack->number);
    forget(catalog, pack);
}

static void drop_copy(catalog_t *catalog, entry_t *entry)
{
    pack_t *pack = entry->pack;
    pack_strike_out(catalog->folder->packs, pack->number, entry->slot);
    detach(catalog, entry);
    delete_if_empty(catalog, pack);
}

/* Two loads may have stored one blob at once, and the first copy is the one that others rely on.
 * But at the start, it may be one that was dropped as damaged just before a power cut. */
static bool gives_way(const catalog_t *catalog, const entry_t *first, bool at_start)
{
    return at_start ? !pack_confirm(catalog->folder->packs, first->pack->number, first->offset,
                                    &first->key)
                    : first->unreadable;
}

static void enter_blob(catalog_t *catalog, pack_t *pack, size_t slot, uint64_t offset, hold_t *hold)
{
    const blob_key_t *key = &catalog->index.keys[slot];
    entry_t *entry = find_entry(catalog, pack->shelf, key);
    if (entry && entry->pack && entry->pack != pack && gives_way(catalog, entry, !hold))
        drop_copy(catalog, entry);
    if (!(entry = find_or_add_entry(catalog, pack->shelf, key)))
        return;
    if (!entry->pack) {
        pack->entries[slot] = entry;
        count_blobs(catalog, pack, 1);
        pack->shelf->sizes[size_class(key->size)]++;
        entry->pack = pack;
        entry->slot = (uint16_t)slot;
        entry->offset = offset;
        if (entry->holds)
            count_held(catalog, pack, true);
    } else if (entry->pack != pack) {
        pack_strike_out(catalog->folder->packs, pack->number, slot);
    }
    if (hold)
        add_to_hold(catalog, hold, entry);
}

static void warn_unreadable(const catalog_t *catalog, uint64_t number, int error)
{
    log_line(LOG_WARNING, "cannot read %s/packs/%s: %s", catalog->folder->path,
             pack_file_name(number).text, strerror(error));
}

static uint64_t bytes_with_holes(const catalog_t *catalog, const pack_t *pack)
{
    uint64_t allocated = pack_allocated_bytes(catalog->folder->packs, pack->number, pack->bytes);
    return DEV_MIN(pack->bytes, in_blocks(allocated));
}

/* `hold` is NULL at the start, when a pack that cannot be read may yet be a kept module's. */
static void adopt(catalog_t *catalog, uint64_t number, hold_t *hold)
{
    uint64_t size = 0;
    int error = pack_read_index(catalog->folder->packs, number, &catalog->index, &size);
    size_t count = error ? 0 : catalog->index.head.count;
    shelf_t *shelf = error ? NULL : catalog_shelf(catalog, catalog->index.head.user);
    pack_t *pack = shelf ? calloc(1, sizeof *pack + count * sizeof *pack->entries) : NULL;
    if (!pack) {
        if (hold || error == ENODATA)
            pack_delete(catalog->folder->packs, number);
        else
            warn_unreadable(catalog, number, error ? error : ENOMEM);
        return;
    }
    *pack = (pack_t){.number = number,
                     .file_size = size,
                     .bytes = in_blocks(size),
                     .shelf = shelf,
                     .count = count};
    for (size_t i = 0; i < count; i++) {
        if (pack_key_struck(&catalog->index.keys[i])) {
            pack->bytes = bytes_with_holes(catalog, pack);
            break;
        }
    }
    catalog_charge(catalog, shelf, pack->bytes);
    set_idle(catalog, pack, true);
    uint64_t offset = pack_index_bytes(count);
    for (size_t i = 0; i < count; offset += catalog->index.keys[i++].size)
        if (!pack_key_struck(&catalog->index.keys[i]))
            enter_blob(catalog, pack, i, offset, hold);
    delete_if_empty(catalog, pack);
}

void catalog_complain(catalog_t *catalog, shelf_t *shelf, const blob_key_t *key, uint64_t number,
                      int error)
{
    entry_t *entry = find_entry(catalog, shelf, key);
    pack_t *pack = entry ? entry->pack : NULL;
    if (!pack || pack->number != number)
        return;
    if (error) {
        warn_unreadable(catalog, number, error);
        entry->unreadable = true;
        return;
    }
    log_line(LOG_WARNING, "dropped a damaged blob of %s from %s/packs/%s",
             dev_size_text(key->size).text, catalog->folder->path, pack_file_name(number).text);
    catalog->damaged++;
    drop_copy(catalog, entry);
}

/* ---- Room ---- */

/* Returns 0 or an errno. */
static int evict(catalog_t *catalog, tally_t *tally, uint64_t most_bytes, uint64_t most_blobs)
{
    for (pack_t *pack = TAILQ_FIRST(&tally->idle_packs), *next;
         pack && (tally->used > most_bytes || tally->blobs > most_blobs); pack = next) {
        next = TAILQ_NEXT(pack, links[tally == &catalog->tally ? OF_ALL : OF_USER]);
        int error = pack_delete(catalog->folder->packs, pack->number);
        if (error)
            return error;
        catalog->evictions += pack->present;
        forget(catalog, pack);
    }
    return 0;
}

/* The held blobs stay where they are, so readers notice nothing, and it takes no free space. */
static void shrink(catalog_t *catalog, pack_t *pack)
{
    int directory = catalog->folder->packs;
    uint64_t hole = pack_index_bytes(pack->count);
    for (size_t i = 0; i < pack->count; i++) {
        entry_t *entry = pack->entries[i];
        if (entry && entry->holds) {
            pack_punch_hole(directory, pack->number, hole, entry->offset);
            hole = entry->offset + entry->key.size;
        } else if (entry) {
            pack_strike_out(directory, pack->number, i);
            detach(catalog, entry);
            catalog->evictions++;
        }
    }
    pack_punch_hole(directory, pack->number, hole, in_blocks(pack->file_size));
    uint64_t bytes = bytes_with_holes(catalog, pack);
    catalog_refund(catalog, pack->shelf, pack->bytes - bytes);
    pack->bytes = bytes;
    set_partly_held(catalog, pack, false);
}

/* Evicts the unheld blobs of partly held packs: one user's, or with NULL everyone's. */
static void shrink_all(catalog_t *catalog, const shelf_t *shelf)
{
    for (pack_t *pack = LIST_FIRST(&catalog->partly_held), *next; pack; pack = next) {
        next = LIST_NEXT(pack, partly_held_link);
        if (!shelf || pack->shelf == shelf)
            shrink(catalog, pack);
    }
}

bool catalog_has_unused(const catalog_t *catalog)
{
    return !TAILQ_EMPTY(&catalog->tally.idle_packs) || !LIST_EMPTY(&catalog->partly_held);
}

static uint64_t reserve_of(disk_t disk)
{
    return DEV_MIN(disk.capacity / RESERVE_SHARE, MAX_RESERVE);
}

/* The most that the store may have if the disk is to keep its reserve. A reservation is charged in
 * full, but the disk counts only what has been written of it. */
static uint64_t disk_limit(const catalog_t *catalog, disk_t disk)
{
    if (!disk.capacity)
        return UINT64_MAX;
    uint64_t room = catalog->tally.used + disk.available, owed = reserve_of(disk);
    const reservation_t *each;
    LIST_FOREACH (each, &catalog->reservations, link) {
        uint64_t bytes = in_blocks(each->bytes);
        uint64_t written = pack_allocated_bytes(catalog->folder->packs, each->number, 0);
        owed += bytes - DEV_MIN(bytes, written);
    }
    return room - DEV_MIN(room, owed);
}

void catalog_trim(catalog_t *catalog)
{
    disk_t disk = folder_disk(catalog->folder);
    uint64_t limit = disk_limit(catalog, disk);
    limit = DEV_MIN(limit, catalog->limit);
    if (!disk.read_only && evict(catalog, &catalog->tally, limit, UINT64_MAX) == 0 &&
        catalog->tally.used > limit)
        shrink_all(catalog, NULL);
}

bool catalog_evict(catalog_t *catalog, uint64_t bytes)
{
    uint64_t before = catalog->tally.used;
    evict(catalog, &catalog->tally, before - DEV_MIN(before, bytes), UINT64_MAX);
    if (catalog->tally.used == before)
        shrink_all(catalog, NULL);
    return catalog->tally.used < before;
}

static uint64_t held_bytes(const tally_t *tally)
{
    return tally->used - tally->idle;
}

/* Whether that many bytes are within a limit once all that is unused has gone: one user's, or with
 * NULL everyone's. */
static bool can_fit(catalog_t *catalog, const shelf_t *shelf, uint64_t bytes, uint64_t limit)
{
    const tally_t *tally = shelf ? &shelf->tally : &catalog->tally;
    if (held_bytes(tally) + bytes > limit)
        shrink_all(catalog, shelf);
    return held_bytes(tally) + bytes <= limit;
}

static dev_status_t refuse_limit(const tally_t *tally, uint64_t bytes, uint64_t limit,
                                 const char *limit_name, dev_error_t *err)
{
    return dev_fail(
        err, DEV_ERR_LIMIT,
        "%s is %s, of which published modules and loads hold %s, and %s more is needed: "
        "drop a module, or raise the limit",
        limit_name, dev_size_text(limit).text, dev_size_text(held_bytes(tally)).text,
        dev_size_text(bytes).text);
}

static dev_status_t refuse_disk(const catalog_t *catalog, uint64_t bytes, uint64_t limit,
                                disk_t disk, dev_error_t *err)
{
    uint64_t held = held_bytes(&catalog->tally);
    return dev_fail(
        err, DEV_ERR_SYSTEM,
        "cannot write in %.600s: %s. It needs %s more, and has room for %s beside the %s "
        "that it leaves free; published modules and loads hold %s: free the disk, or drop a module",
        catalog->folder->path, strerror(ENOSPC), dev_size_text(bytes).text,
        dev_size_text(limit - DEV_MIN(limit, held)).text, dev_size_text(reserve_of(disk)).text,
        dev_size_text(held).text);
}

dev_status_t catalog_make_room(catalog_t *catalog, shelf_t *shelf, uint64_t share, uint64_t bytes,
                               dev_error_t *err)
{
    if (catalog->folder->packs < 0) {
        *err = catalog->folder->why_closed;
        return err->status;
    }
    disk_t disk = folder_disk(catalog->folder);
    if (disk.read_only)
        return folder_refuse(catalog->folder, "write in", EROFS, err);
    uint64_t on_disk = disk_limit(catalog, disk), limit = DEV_MIN(catalog->limit, on_disk);
    bytes = in_blocks(bytes);
    share = share ? share : UINT64_MAX;
    if (!can_fit(catalog, shelf, bytes, share))
        return refuse_limit(&shelf->tally, bytes, share, "the user's share of the store", err);
    if (!can_fit(catalog, NULL, bytes, limit))
        return limit == on_disk
                   ? refuse_disk(catalog, bytes, limit, disk, err)
                   : refuse_limit(&catalog->tally, bytes, limit, "devd's --store-size", err);
    int error = evict(catalog, &shelf->tally, share - bytes, catalog->user_blobs - 1);
    if (error || (error = evict(catalog, &catalog->tally, limit - bytes, UINT64_MAX)))
        return folder_refuse(catalog->folder, "evict from", error, err);
    if (shelf->tally.blobs >= catalog->user_blobs)
        shrink_all(catalog, shelf);
    return DEV_OK;
}

void catalog_reserve(catalog_t *catalog, shelf_t *shelf, uint64_t share, uint64_t bytes,
                     reservation_t *out_reservation)
{
    if (catalog_make_room(catalog, shelf, share, bytes, &shelf->trouble) != DEV_OK)
        return;
    if (shelf->tally.blobs >= catalog->user_blobs) {
        dev_error_set(&shelf->trouble, DEV_ERR_LIMIT,
                      "the user's published modules and loads hold %" PRIu64
                      " tensors, the most that the store takes: drop a module",
                      catalog->user_blobs);
        return;
    }
    catalog_charge(catalog, shelf, bytes);
    *out_reservation = (reservation_t){.number = ++catalog->last_number, .bytes = bytes};
    LIST_INSERT_HEAD(&catalog->reservations, out_reservation, link);
}

void catalog_commit(catalog_t *catalog, hold_t *hold, reservation_t *reservation, bool failed)
{
    if (!reservation->number)
        return;
    LIST_REMOVE(reservation, link);
    catalog_refund(catalog, hold->shelf, reservation->bytes);
    if (failed)
        pack_delete(catalog->folder->packs, reservation->number);
    else
        adopt(catalog, reservation->number, hold);
    *reservation = (reservation_t){.number = 0};
}

/* ---- The start and the end ---- */

int catalog_open(catalog_t *catalog)
{
    TAILQ_INIT(&catalog->tally.idle_packs);
    census_t census = packs_census(catalog->folder->packs);
    catalog->last_number = census.last_number;
    for (size_t i = 0; i < census.count && !census.error; i++) {
        catalog->last_use_ns = census.packs[i].used_ns;
        adopt(catalog, census.packs[i].number, NULL);
    }
    free(census.packs);
    return census.error;
}

void catalog_close(catalog_t *catalog)
{
    for (pack_t *pack = TAILQ_FIRST(&catalog->tally.idle_packs), *next; pack; pack = next) {
        next = TAILQ_NEXT(pack, links[OF_ALL]);
        forget(catalog, pack);
    }
    for (shelf_t *shelf = SLIST_FIRST(&catalog->shelves), *next; shelf; shelf = next) {
        next = SLIST_NEXT(shelf, link);
        free(shelf);
    }
    dev_hash_map_clear(&catalog->entries);
}
