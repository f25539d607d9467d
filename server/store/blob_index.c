#include "server/store/blob_index.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/array.h"
#include "proto/base/clock.h"
#include "proto/base/units.h"
#include "proto/wire/wire.h"
#include "server/log.h"
#include "server/store/packs.h"

#define DISK_BLOCK UINT64_C(4096) /* a file is charged in these */

/* The free space that the store leaves: its file system's size over the first, up to the second. */
#define RESERVE_SHARE 20
#define MAX_RESERVE   (1024 * DEV_MIB)

enum { OF_ALL, OF_USER, USAGES };

struct pack {
    uint64_t number, file_size;
    uint64_t bytes; /* that it is charged: less than its size if it has holes */
    store_user_t *user;
    size_t present, held; /* of its entries. It is idle while none is held */
    TAILQ_ENTRY(pack) links[USAGES];
    bool partly_held; /* it is in the index's list of those */
    LIST_ENTRY(pack) partly_held_link;
    size_t count;
    entry_t *entries[]; /* NULL for one that is erased */
};

/* ---- Entries ---- */

#define ENTRY_KEY_BYTES offsetof(entry_t, pack)

static entry_t *find_entry(const blob_index_t *blobs, store_user_t *user, const blob_key_t *key)
{
    entry_t wanted = {.user = user, .key = *key};
    return dev_hash_map_find(&blobs->entries, &wanted, ENTRY_KEY_BYTES);
}

/* A new one is absent. NULL if the host is out of memory. */
static entry_t *find_or_add_entry(blob_index_t *blobs, store_user_t *user, const blob_key_t *key)
{
    entry_t *entry = find_entry(blobs, user, key);
    if (entry || !(entry = malloc(sizeof *entry)))
        return entry;
    *entry = (entry_t){.user = user, .key = *key};
    if (dev_hash_map_add(&blobs->entries, entry, ENTRY_KEY_BYTES, entry))
        return entry;
    free(entry);
    return NULL;
}

static void free_entry_if_unused(blob_index_t *blobs, entry_t *entry)
{
    if (!entry->pack && !entry->holds)
        free(dev_hash_map_remove(&blobs->entries, entry, ENTRY_KEY_BYTES));
}

/* ---- Usage ---- */

static uint64_t in_blocks(uint64_t bytes)
{
    return (DEV_MIN(bytes, INT64_MAX) + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
}

void blob_index_charge(blob_index_t *blobs, store_user_t *user, uint64_t bytes)
{
    user->usage.used += in_blocks(bytes);
    blobs->bytes = blobs->usage.used += in_blocks(bytes);
}

void blob_index_refund(blob_index_t *blobs, store_user_t *user, uint64_t bytes)
{
    user->usage.used -= in_blocks(bytes);
    blobs->bytes = blobs->usage.used -= in_blocks(bytes);
}

static void count_blobs(blob_index_t *blobs, pack_t *pack, int change)
{
    pack->present += change;
    pack->user->usage.blobs += change;
    blobs->blob_count = blobs->usage.blobs += change;
}

static void set_idle(blob_index_t *blobs, pack_t *pack, bool idle)
{
    disk_usage_t *const usages[USAGES] = {&blobs->usage, &pack->user->usage};
    for (int i = 0; i < USAGES; i++) {
        usages[i]->idle += idle ? pack->bytes : -pack->bytes;
        if (idle)
            TAILQ_INSERT_TAIL(&usages[i]->idle_packs, pack, links[i]);
        else
            TAILQ_REMOVE(&usages[i]->idle_packs, pack, links[i]);
    }
}

/* A file's time is its last use, which is how the order survives a restart. */
static void touch(blob_index_t *blobs, const pack_t *pack)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    blobs->last_use_ns = DEV_MAX(now.tv_sec * DEV_S + now.tv_nsec, blobs->last_use_ns + DEV_US);
    pack_set_used(blobs->folder->packs, pack->number, blobs->last_use_ns);
}

static void set_partly_held(blob_index_t *blobs, pack_t *pack, bool partly_held)
{
    if (partly_held && !pack->partly_held)
        LIST_INSERT_HEAD(&blobs->partly_held, pack, partly_held_link);
    else if (!partly_held && pack->partly_held)
        LIST_REMOVE(pack, partly_held_link);
    pack->partly_held = partly_held;
}

static void count_held(blob_index_t *blobs, pack_t *pack, bool more)
{
    if (!pack)
        return;
    size_t others = more ? pack->held++ : --pack->held;
    set_partly_held(blobs, pack, pack->held && pack->held < pack->count);
    if (others)
        return;
    set_idle(blobs, pack, !more);
    touch(blobs, pack);
}

store_user_t *blob_index_user(blob_index_t *blobs, const char *name)
{
    store_user_t *user;
    LIST_FOREACH (user, &blobs->users, link)
        if (strcmp(user->name, name) == 0)
            return user;
    if (!(user = calloc(1, sizeof *user)))
        return NULL;
    snprintf(user->name, sizeof user->name, "%s", name);
    TAILQ_INIT(&user->usage.idle_packs);
    LIST_INSERT_HEAD(&blobs->users, user, link);
    return user;
}

static size_t size_class(uint64_t size)
{
    return size * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SIZE_CLASS_BITS);
}

/* ---- Holds ---- */

uint64_t blob_index_dedupe(blob_index_t *blobs, hold_t *hold)
{
    size_t distinct = 0;
    uint64_t absent_bytes = 0;
    blobs->last_mark++;
    for (size_t i = 0; i < hold->count; i++) {
        entry_t *entry = hold->entries[i];
        if (entry->mark == blobs->last_mark) {
            entry->holds--;
            continue;
        }
        entry->mark = blobs->last_mark;
        hold->entries[distinct++] = entry;
        if (!entry->pack || entry->unreadable)
            absent_bytes += entry->key.size;
    }
    hold->count = distinct;
    return absent_bytes;
}

/* Duplicates are removed whenever the list is full, so asking again and again costs no memory. */
static bool add_to_hold(blob_index_t *blobs, hold_t *hold, entry_t *entry)
{
    if (hold->count == hold->capacity) {
        blob_index_dedupe(blobs, hold);
        if (!DEV_ARRAY_RESERVE(hold->entries, hold->capacity, DEV_MAX(2 * hold->count, 16)))
            return false;
    }
    hold->entries[hold->count++] = entry;
    if (entry->holds++ == 0)
        count_held(blobs, entry->pack, true);
    return true;
}

place_t blob_index_find(blob_index_t *blobs, hold_t *hold, const blob_key_t *key,
                        find_purpose_t purpose)
{
    if (purpose == FIND_SIZES)
        return (place_t){.pack = hold->user->sizes[size_class(key->size)] != 0};
    entry_t *entry = key->size ? find_or_add_entry(blobs, hold->user, key) : NULL;
    if (!entry || !add_to_hold(blobs, hold, entry))
        return (place_t){.pack = 0};
    if (purpose == FIND_OFFERED)
        ++*(entry->pack ? &blobs->hits : &blobs->misses);
    if (!entry->pack || (entry->unreadable && purpose == FIND_TO_PUBLISH))
        return (place_t){.pack = 0};
    return (place_t){entry->pack->number, entry->offset, entry->unreadable};
}

bool blob_index_hold(blob_index_t *blobs, hold_t *hold, const blob_key_t *key)
{
    entry_t *entry = find_or_add_entry(blobs, hold->user, key);
    return entry && add_to_hold(blobs, hold, entry);
}

void blob_index_copy_hold(blob_index_t *blobs, hold_t *hold, const hold_t *other)
{
    for (size_t i = 0; i < other->count; i++)
        add_to_hold(blobs, hold, other->entries[i]);
}

bool blob_index_hold_all(blob_index_t *blobs, hold_t *hold)
{
    for (pack_t *pack; (pack = TAILQ_FIRST(&blobs->usage.idle_packs)) ||
                       (pack = LIST_FIRST(&blobs->partly_held));) {
        for (size_t i = 0; i < pack->count; i++)
            if (pack->entries[i] && !add_to_hold(blobs, hold, pack->entries[i]))
                return false;
        set_partly_held(blobs, pack, false);
    }
    return true;
}

void blob_index_release(blob_index_t *blobs, hold_t *hold)
{
    for (size_t i = 0; i < hold->count; i++) {
        entry_t *entry = hold->entries[i];
        if (--entry->holds == 0)
            count_held(blobs, entry->pack, false);
        free_entry_if_unused(blobs, entry);
    }
    free(hold->entries);
    *hold = (hold_t){.user = hold->user};
}

/* ---- Packs ---- */

static void remove_from_pack(blob_index_t *blobs, entry_t *entry)
{
    pack_t *pack = entry->pack;
    if (entry->holds)
        count_held(blobs, pack, false);
    pack->entries[entry->slot] = NULL;
    count_blobs(blobs, pack, -1);
    pack->user->sizes[size_class(entry->key.size)]--;
    entry->pack = NULL;
    entry->unreadable = false;
    free_entry_if_unused(blobs, entry);
}

/* The pack is idle. Its file stays. */
static void remove_pack(blob_index_t *blobs, pack_t *pack)
{
    for (size_t i = 0; i < pack->count; i++)
        if (pack->entries[i])
            remove_from_pack(blobs, pack->entries[i]);
    set_idle(blobs, pack, false);
    blob_index_refund(blobs, pack->user, pack->bytes);
    free(pack);
}

static void delete_if_empty(blob_index_t *blobs, pack_t *pack)
{
    if (pack->present)
        return;
    pack_delete(blobs->folder->packs, pack->number);
    remove_pack(blobs, pack);
}

static void drop_copy(blob_index_t *blobs, entry_t *entry)
{
    pack_t *pack = entry->pack;
    pack_erase_key(blobs->folder->packs, pack->number, entry->slot);
    remove_from_pack(blobs, entry);
    delete_if_empty(blobs, pack);
}

/* Whether a blob's second copy replaces its first. Two loads may store one blob at once, and others
 * then rely on the first. After a crash, the first may be damaged and its deletion lost. */
static bool should_replace(const blob_index_t *blobs, const entry_t *first, bool at_start)
{
    return at_start ? !pack_confirm(blobs->folder->packs, first->pack->number, first->offset,
                                    &first->key)
                    : first->unreadable;
}

static void add_blob(blob_index_t *blobs, pack_t *pack, size_t slot, uint64_t offset, hold_t *hold)
{
    const blob_key_t *key = &blobs->scratch.keys[slot];
    entry_t *entry = find_entry(blobs, pack->user, key);
    if (entry && entry->pack && entry->pack != pack && should_replace(blobs, entry, !hold))
        drop_copy(blobs, entry);
    if (!(entry = find_or_add_entry(blobs, pack->user, key)))
        return;
    if (!entry->pack) {
        pack->entries[slot] = entry;
        count_blobs(blobs, pack, 1);
        pack->user->sizes[size_class(key->size)]++;
        entry->pack = pack;
        entry->slot = (uint16_t)slot;
        entry->offset = offset;
        if (entry->holds)
            count_held(blobs, pack, true);
    } else if (entry->pack != pack) {
        pack_erase_key(blobs->folder->packs, pack->number, slot);
    }
    if (hold)
        add_to_hold(blobs, hold, entry);
}

static void warn_unreadable(const blob_index_t *blobs, uint64_t number, int error)
{
    log_line(LOG_WARNING, "cannot read %s/packs/%s: %s", blobs->folder->path,
             pack_file_name(number).text, strerror(error));
}

static uint64_t bytes_with_holes(const blob_index_t *blobs, const pack_t *pack)
{
    uint64_t allocated = pack_allocated_bytes(blobs->folder->packs, pack->number, pack->bytes);
    return DEV_MIN(pack->bytes, in_blocks(allocated));
}

/* `hold` is NULL at the start, when a pack that cannot be read may yet be a kept module's. */
static void add_pack(blob_index_t *blobs, uint64_t number, hold_t *hold)
{
    uint64_t size = 0;
    int error = pack_read_index(blobs->folder->packs, number, &blobs->scratch, &size);
    size_t count = error ? 0 : blobs->scratch.head.count;
    store_user_t *user = error ? NULL : blob_index_user(blobs, blobs->scratch.head.user);
    pack_t *pack = user ? calloc(1, sizeof *pack + count * sizeof *pack->entries) : NULL;
    if (!pack) {
        if (hold || error == ENODATA)
            pack_delete(blobs->folder->packs, number);
        else
            warn_unreadable(blobs, number, error ? error : ENOMEM);
        return;
    }
    *pack = (pack_t){.number = number,
                     .file_size = size,
                     .bytes = in_blocks(size),
                     .user = user,
                     .count = count};
    for (size_t i = 0; i < count; i++) {
        if (!key_has_hash(&blobs->scratch.keys[i])) {
            pack->bytes = bytes_with_holes(blobs, pack);
            break;
        }
    }
    blob_index_charge(blobs, user, pack->bytes);
    set_idle(blobs, pack, true);
    uint64_t offset = pack_index_bytes(count);
    for (size_t i = 0; i < count; offset += blobs->scratch.keys[i++].size)
        if (key_has_hash(&blobs->scratch.keys[i]))
            add_blob(blobs, pack, i, offset, hold);
    delete_if_empty(blobs, pack);
}

void blob_index_reject(blob_index_t *blobs, store_user_t *user, const blob_key_t *key,
                       uint64_t number, int error)
{
    entry_t *entry = find_entry(blobs, user, key);
    pack_t *pack = entry ? entry->pack : NULL;
    if (!pack || pack->number != number)
        return;
    if (error) {
        warn_unreadable(blobs, number, error);
        for (size_t i = 0; i < pack->count; i++) /* a failed sync may have lost any of them */
            if (pack->entries[i])
                pack->entries[i]->unreadable = true;
        return;
    }
    log_line(LOG_WARNING, "dropped a damaged blob of %s from %s/packs/%s",
             dev_size_text(key->size).text, blobs->folder->path, pack_file_name(number).text);
    blobs->damaged++;
    drop_copy(blobs, entry);
}

void blob_index_confirm(blob_index_t *blobs, store_user_t *user, const blob_key_t *key,
                        uint64_t number)
{
    entry_t *entry = find_entry(blobs, user, key);
    if (entry && entry->pack && entry->pack->number == number)
        entry->unreadable = false;
}

/* ---- Room ---- */

/* Returns 0 or an errno. */
static int evict(blob_index_t *blobs, disk_usage_t *usage, uint64_t most_bytes, uint64_t most_blobs)
{
    for (pack_t *pack = TAILQ_FIRST(&usage->idle_packs), *next;
         pack && (usage->used > most_bytes || usage->blobs > most_blobs); pack = next) {
        next = TAILQ_NEXT(pack, links[usage == &blobs->usage ? OF_ALL : OF_USER]);
        int error = pack_delete(blobs->folder->packs, pack->number);
        if (error)
            return error;
        blobs->evictions += pack->present;
        remove_pack(blobs, pack);
    }
    return 0;
}

/* Punches holes around the held blobs. That disturbs no reader, and needs no free space. */
static void shrink(blob_index_t *blobs, pack_t *pack)
{
    int directory = blobs->folder->packs;
    uint64_t hole = pack_index_bytes(pack->count);
    for (size_t i = 0; i < pack->count; i++) {
        entry_t *entry = pack->entries[i];
        if (entry && entry->holds) {
            pack_punch_hole(directory, pack->number, hole, entry->offset);
            hole = entry->offset + entry->key.size;
            continue;
        }
        pack_erase_key(directory, pack->number, i); /* a duplicate has no entry, but has a key */
        if (entry) {
            remove_from_pack(blobs, entry);
            blobs->evictions++;
        }
    }
    pack_punch_hole(directory, pack->number, hole, in_blocks(pack->file_size));
    uint64_t bytes = bytes_with_holes(blobs, pack);
    blob_index_refund(blobs, pack->user, pack->bytes - bytes);
    pack->bytes = bytes;
    set_partly_held(blobs, pack, false);
}

/* Evicts the unheld blobs of partly held packs: one user's, or with NULL everyone's. */
static void shrink_all(blob_index_t *blobs, const store_user_t *user)
{
    for (pack_t *pack = LIST_FIRST(&blobs->partly_held), *next; pack; pack = next) {
        next = LIST_NEXT(pack, partly_held_link);
        if (!user || pack->user == user)
            shrink(blobs, pack);
    }
}

bool blob_index_has_unused(const blob_index_t *blobs)
{
    return !TAILQ_EMPTY(&blobs->usage.idle_packs) || !LIST_EMPTY(&blobs->partly_held);
}

static uint64_t reserve_of(disk_t disk)
{
    return DEV_MIN(disk.capacity / RESERVE_SHARE, MAX_RESERVE);
}

/* The most that the store may have if the disk is to keep its reserve. A reservation is charged in
 * full, but the disk counts only what has been written of it. */
static uint64_t disk_limit(const blob_index_t *blobs, disk_t disk)
{
    if (!disk.capacity)
        return UINT64_MAX;
    uint64_t room = blobs->usage.used + disk.available, owed = reserve_of(disk);
    const reservation_t *each;
    LIST_FOREACH (each, &blobs->reservations, link) {
        uint64_t bytes = in_blocks(each->bytes);
        uint64_t written = pack_allocated_bytes(blobs->folder->packs, each->number, 0);
        owed += bytes - DEV_MIN(bytes, written);
    }
    return room - DEV_MIN(room, owed);
}

void blob_index_trim(blob_index_t *blobs)
{
    disk_t disk = folder_disk(blobs->folder);
    uint64_t limit = disk_limit(blobs, disk);
    limit = DEV_MIN(limit, blobs->limit);
    if (!disk.read_only && evict(blobs, &blobs->usage, limit, UINT64_MAX) == 0 &&
        blobs->usage.used > limit)
        shrink_all(blobs, NULL);
}

bool blob_index_evict(blob_index_t *blobs, uint64_t bytes)
{
    uint64_t before = blobs->usage.used;
    evict(blobs, &blobs->usage, before - DEV_MIN(before, bytes), UINT64_MAX);
    if (blobs->usage.used == before)
        shrink_all(blobs, NULL);
    return blobs->usage.used < before;
}

static uint64_t held_bytes(const disk_usage_t *usage)
{
    return usage->used - usage->idle;
}

/* Whether that many bytes are within a limit once all that is unused has gone: one user's, or with
 * NULL everyone's. */
static bool can_fit(blob_index_t *blobs, const store_user_t *user, uint64_t bytes, uint64_t limit)
{
    const disk_usage_t *usage = user ? &user->usage : &blobs->usage;
    if (held_bytes(usage) + bytes > limit)
        shrink_all(blobs, user);
    return held_bytes(usage) + bytes <= limit;
}

static dev_status_t refuse_limit(const disk_usage_t *usage, uint64_t bytes, uint64_t limit,
                                 const char *limit_name, dev_error_t *err)
{
    return dev_fail(
        err, DEV_ERR_LIMIT,
        "%s is %s, of which published modules and loads hold %s, and %s more is needed: "
        "drop a module, or raise the limit",
        limit_name, dev_size_text(limit).text, dev_size_text(held_bytes(usage)).text,
        dev_size_text(bytes).text);
}

static dev_status_t refuse_disk(const blob_index_t *blobs, uint64_t bytes, uint64_t limit,
                                disk_t disk, dev_error_t *err)
{
    uint64_t held = held_bytes(&blobs->usage);
    return dev_fail(
        err, DEV_ERR_SYSTEM,
        "cannot write in %.600s: %s. It needs %s more, and has room for %s beside the %s "
        "that it leaves free; published modules and loads hold %s: free the disk, or drop a module",
        blobs->folder->path, strerror(ENOSPC), dev_size_text(bytes).text,
        dev_size_text(limit - DEV_MIN(limit, held)).text, dev_size_text(reserve_of(disk)).text,
        dev_size_text(held).text);
}

dev_status_t blob_index_make_room(blob_index_t *blobs, store_user_t *user, uint64_t share,
                                  uint64_t bytes, dev_error_t *err)
{
    if (blobs->folder->packs < 0)
        return dev_error_pass(err, &blobs->folder->why_closed);
    disk_t disk = folder_disk(blobs->folder);
    if (disk.read_only)
        return folder_refuse(blobs->folder, "write in", EROFS, err);
    uint64_t on_disk = disk_limit(blobs, disk), limit = DEV_MIN(blobs->limit, on_disk);
    bytes = in_blocks(bytes);
    share = share ? share : UINT64_MAX;
    if (!can_fit(blobs, user, bytes, share))
        return refuse_limit(&user->usage, bytes, share, "the user's share of the store", err);
    if (!can_fit(blobs, NULL, bytes, limit))
        return limit == on_disk
                   ? refuse_disk(blobs, bytes, limit, disk, err)
                   : refuse_limit(&blobs->usage, bytes, limit, "devd's --store-size", err);
    int error = evict(blobs, &user->usage, share - bytes, blobs->user_blobs - 1);
    if (error || (error = evict(blobs, &blobs->usage, limit - bytes, UINT64_MAX)))
        return folder_refuse(blobs->folder, "evict from", error, err);
    if (user->usage.blobs >= blobs->user_blobs)
        shrink_all(blobs, user);
    return DEV_OK;
}

void blob_index_reserve(blob_index_t *blobs, store_user_t *user, uint64_t share, uint64_t bytes,
                        reservation_t *out_reservation)
{
    if (blob_index_make_room(blobs, user, share, bytes, &user->last_failure) != DEV_OK)
        return;
    if (user->usage.blobs >= blobs->user_blobs) {
        dev_error_set(&user->last_failure, DEV_ERR_LIMIT,
                      "the user's published modules and loads hold %" PRIu64
                      " tensors, the most that the store takes: drop a module",
                      blobs->user_blobs);
        return;
    }
    blob_index_charge(blobs, user, bytes);
    *out_reservation = (reservation_t){.number = ++blobs->last_number, .bytes = bytes};
    LIST_INSERT_HEAD(&blobs->reservations, out_reservation, link);
}

void blob_index_commit(blob_index_t *blobs, hold_t *hold, reservation_t *reservation, bool failed)
{
    if (!reservation->number)
        return;
    LIST_REMOVE(reservation, link);
    blob_index_refund(blobs, hold->user, reservation->bytes);
    if (failed)
        pack_delete(blobs->folder->packs, reservation->number);
    else
        add_pack(blobs, reservation->number, hold);
    *reservation = (reservation_t){.number = 0};
}

/* ---- The start and the end ---- */

int blob_index_open(blob_index_t *blobs)
{
    TAILQ_INIT(&blobs->usage.idle_packs);
    pack_list_t list = packs_list(blobs->folder->packs);
    blobs->last_number = list.last_number;
    for (size_t i = 0; i < list.count && !list.error; i++) {
        blobs->last_use_ns = list.packs[i].used_ns;
        add_pack(blobs, list.packs[i].number, NULL);
    }
    free(list.packs);
    return list.error;
}

void blob_index_close(blob_index_t *blobs)
{
    for (pack_t *pack = TAILQ_FIRST(&blobs->usage.idle_packs), *next; pack; pack = next) {
        next = TAILQ_NEXT(pack, links[OF_ALL]);
        remove_pack(blobs, pack);
    }
    for (store_user_t *user = LIST_FIRST(&blobs->users), *next; user; user = next) {
        next = LIST_NEXT(user, link);
        free(user);
    }
    dev_hash_map_clear(&blobs->entries);
}
