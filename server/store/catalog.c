#include "server/store/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/units.h"
#include "server/log.h"
#include "server/store/census.h"

#define DISK_BLOCK UINT64_C(4096) /* a file is charged in these */

enum { OF_ALL, OF_USER, TALLIES };

struct pack {
    uint64_t number, bytes;
    shelf_t *shelf;
    size_t present, held; /* of its entries. It is idle while none is held */
    TAILQ_ENTRY(pack) links[TALLIES];
    size_t count;
    entry_t *entries[]; /* NULL for one that is struck out */
};

/* ---- Tallies ---- */

static uint64_t in_blocks(uint64_t bytes)
{
    return (DEV_MIN(bytes, INT64_MAX) + DISK_BLOCK - 1) / DISK_BLOCK * DISK_BLOCK;
}

static void charge(catalog_t *catalog, shelf_t *shelf, int64_t bytes)
{
    shelf->tally.used += bytes;
    catalog->bytes = catalog->tally.used += bytes;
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
    int64_t ns = DEV_MAX(now.tv_sec * DEV_S + now.tv_nsec, catalog->last_use_ns + DEV_US);
    catalog->last_use_ns = ns;
    const struct timespec times[] = {{0, UTIME_OMIT}, {ns / DEV_S, ns % DEV_S}};
    utimensat(catalog->folder->packs, pack_file_name(pack->number).text, times,
              AT_SYMLINK_NOFOLLOW);
}

static void count_held(catalog_t *catalog, pack_t *pack, bool more)
{
    if (!pack || (more ? pack->held++ : --pack->held))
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

/* ---- Holds ---- */

size_t catalog_settle(catalog_t *catalog, hold_t *hold)
{
    size_t distinct = 0, absent = 0;
    catalog->last_mark++;
    for (size_t i = 0; i < hold->count; i++) {
        entry_t *entry = hold->entries[i];
        if (entry->mark == catalog->last_mark) {
            entry->holds--;
            continue;
        }
        entry->mark = catalog->last_mark;
        hold->entries[distinct++] = entry;
        absent += !entry->pack;
    }
    hold->count = distinct;
    return absent;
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

place_t catalog_find(catalog_t *catalog, hold_t *hold, const blob_key_t *key)
{
    entry_t *entry = entries_find(&catalog->entries, hold->shelf, key);
    if (!entry || !entry->pack || !add_to_hold(catalog, hold, entry))
        return (place_t){0, 0};
    return (place_t){entry->pack->number, entry->offset};
}

bool catalog_pin(catalog_t *catalog, hold_t *hold, const blob_key_t *key)
{
    entry_t *entry = entries_obtain(&catalog->entries, hold->shelf, key);
    return entry && add_to_hold(catalog, hold, entry);
}

void catalog_release(catalog_t *catalog, hold_t *hold)
{
    for (size_t i = 0; i < hold->count; i++) {
        entry_t *entry = hold->entries[i];
        if (--entry->holds == 0)
            count_held(catalog, entry->pack, false);
        entries_tidy(&catalog->entries, entry);
    }
    free(hold->entries);
    *hold = (hold_t){.shelf = hold->shelf};
}

/* ---- Packs ---- */

static int delete_file(const catalog_t *catalog, uint64_t number)
{
    return unlinkat(catalog->folder->packs, pack_file_name(number).text, 0) == 0 || errno == ENOENT
               ? 0
               : errno;
}

/* If this fails, the blob is only found wanting again after a restart. */
static void strike_out(const catalog_t *catalog, const pack_t *pack, size_t slot)
{
    static const uint8_t zeros[BLOB_HASH_BYTES];
    int file = file_open(catalog->folder->packs, pack_file_name(pack->number).text, O_WRONLY, NULL);
    if (file < 0)
        return;
    if (lseek(file, (off_t)pack_index_bytes(slot), SEEK_SET) >= 0)
        file_write(file, zeros, sizeof zeros);
    close(file);
}

static void detach(catalog_t *catalog, entry_t *entry)
{
    pack_t *pack = entry->pack;
    if (entry->holds)
        count_held(catalog, pack, false);
    pack->entries[entry->slot] = NULL;
    pack->present--;
    catalog->blobs--;
    entry->pack = NULL;
    entries_tidy(&catalog->entries, entry);
}

/* Takes an idle pack, and leaves its file alone. */
static void forget(catalog_t *catalog, pack_t *pack)
{
    for (size_t i = 0; i < pack->count; i++)
        if (pack->entries[i])
            detach(catalog, pack->entries[i]);
    set_idle(catalog, pack, false);
    charge(catalog, pack->shelf, -(int64_t)pack->bytes);
    free(pack);
}

static void delete_if_empty(catalog_t *catalog, pack_t *pack)
{
    if (pack->present)
        return;
    delete_file(catalog, pack->number);
    forget(catalog, pack);
}

/* Two loads may have stored one blob at once. The first copy is the one that others rely on. */
static void enter_blobs(catalog_t *catalog, pack_t *pack, hold_t *hold)
{
    uint64_t offset = pack_index_bytes(pack->count);
    for (uint32_t i = 0; i < pack->count; offset += catalog->index.keys[i++].size) {
        const blob_key_t *key = &catalog->index.keys[i];
        entry_t *entry =
            pack_key_struck(key) ? NULL : entries_obtain(&catalog->entries, pack->shelf, key);
        if (entry && !entry->pack) {
            pack->entries[i] = entry;
            pack->present++;
            catalog->blobs++;
            entry->pack = pack;
            entry->slot = i;
            entry->offset = offset;
            if (entry->holds)
                count_held(catalog, pack, true);
        } else if (entry && entry->pack != pack) {
            strike_out(catalog, pack, i);
        }
        if (entry && hold)
            add_to_hold(catalog, hold, entry);
    }
}

/* Returns 0 or an errno, which is ENODATA for a file that is no whole pack. */
static int read_index(catalog_t *catalog, uint64_t number, uint64_t *out_file_size)
{
    int file =
        file_open(catalog->folder->packs, pack_file_name(number).text, O_RDONLY, out_file_size);
    if (file < 0)
        return errno;
    pack_index_t *index = &catalog->index;
    int error = file_read(file, &index->head, sizeof index->head, 0);
    size_t size = pack_index_bytes(DEV_MIN(index->head.count, PACK_MAX_BLOBS));
    if (!error)
        error = file_read(file, index, size, 0);
    close(file);
    return error ? error : pack_index_valid(index, size, *out_file_size) ? 0 : ENODATA;
}

/* `hold` is NULL at the start, when a pack that cannot be read may yet be a kept module's. */
static void adopt(catalog_t *catalog, uint64_t number, hold_t *hold)
{
    uint64_t size = 0;
    int error = read_index(catalog, number, &size);
    size_t count = error ? 0 : catalog->index.head.count;
    shelf_t *shelf = error ? NULL : catalog_shelf(catalog, catalog->index.head.user);
    pack_t *pack = shelf ? calloc(1, sizeof *pack + count * sizeof *pack->entries) : NULL;
    if (!pack) {
        if (hold || error == ENODATA)
            delete_file(catalog, number);
        else
            log_line(LOG_WARNING, "cannot read %s/packs/%s: %s", catalog->folder->path,
                     pack_file_name(number).text, strerror(error ? error : ENOMEM));
        return;
    }
    *pack = (pack_t){.number = number, .bytes = in_blocks(size), .shelf = shelf, .count = count};
    charge(catalog, shelf, (int64_t)pack->bytes);
    set_idle(catalog, pack, true);
    enter_blobs(catalog, pack, hold);
    delete_if_empty(catalog, pack);
}

void catalog_condemn(catalog_t *catalog, shelf_t *shelf, const blob_key_t *key, uint64_t number)
{
    entry_t *entry = entries_find(&catalog->entries, shelf, key);
    pack_t *pack = entry ? entry->pack : NULL;
    if (!pack || pack->number != number)
        return;
    log_line(LOG_WARNING, "dropped a damaged blob of %s from %s/packs/%s",
             dev_size_text(key->size).text, catalog->folder->path, pack_file_name(number).text);
    catalog->damaged++;
    strike_out(catalog, pack, entry->slot);
    detach(catalog, entry);
    delete_if_empty(catalog, pack);
}

/* ---- Room ---- */

/* Returns 0 or an errno. */
static int evict(catalog_t *catalog, tally_t *tally, uint64_t bytes, uint64_t limit)
{
    for (pack_t *pack = TAILQ_FIRST(&tally->idle_packs), *next; pack && tally->used + bytes > limit;
         pack = next) {
        next = TAILQ_NEXT(pack, links[tally == &catalog->tally ? OF_ALL : OF_USER]);
        int error = delete_file(catalog, pack->number);
        if (error)
            return error;
        catalog->evictions += pack->present;
        forget(catalog, pack);
    }
    return 0;
}

void catalog_trim(catalog_t *catalog)
{
    evict(catalog, &catalog->tally, 0, catalog->limit);
}

static dev_status_t require_room(const tally_t *tally, uint64_t bytes, uint64_t limit,
                                 const char *limit_name, dev_error_t *err)
{
    uint64_t held = tally->used - tally->idle;
    if (held + bytes <= limit)
        return DEV_OK;
    return dev_fail(
        err, DEV_ERR_LIMIT,
        "%s is %s, of which published modules and loads hold %s, and %s more is needed: "
        "drop a module, or raise the limit",
        limit_name, dev_size_text(limit).text, dev_size_text(held).text, dev_size_text(bytes).text);
}

static dev_status_t make_room(catalog_t *catalog, shelf_t *shelf, uint64_t bytes, dev_error_t *err)
{
    if (catalog->folder->packs < 0) {
        *err = catalog->folder->why_closed;
        return err->status;
    }
    uint64_t user_limit = shelf->limit ? shelf->limit : UINT64_MAX;
    DEV_TRY(require_room(&shelf->tally, bytes, user_limit, "the user's share of the store", err));
    DEV_TRY(require_room(&catalog->tally, bytes, catalog->limit, "devd's --store-size", err));
    int error = evict(catalog, &shelf->tally, bytes, user_limit);
    if (error || (error = evict(catalog, &catalog->tally, bytes, catalog->limit)))
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot evict from %.700s: %s", catalog->folder->path,
                        strerror(error));
    return DEV_OK;
}

bool catalog_reserve(catalog_t *catalog, shelf_t *shelf, uint64_t bytes,
                     reservation_t *out_reservation)
{
    bytes = in_blocks(bytes);
    if (make_room(catalog, shelf, bytes, &shelf->trouble) != DEV_OK)
        return false;
    charge(catalog, shelf, (int64_t)bytes);
    *out_reservation = (reservation_t){++catalog->last_number, bytes};
    return true;
}

void catalog_commit(catalog_t *catalog, hold_t *hold, reservation_t *reservation)
{
    if (!reservation->number)
        return;
    charge(catalog, hold->shelf, -(int64_t)reservation->bytes);
    adopt(catalog, reservation->number, hold);
    *reservation = (reservation_t){0, 0};
}

/* ---- The start and the end ---- */

void catalog_open(catalog_t *catalog, const folder_t *folder, uint64_t limit)
{
    catalog->folder = folder;
    catalog->limit = limit;
    TAILQ_INIT(&catalog->tally.idle_packs);
    census_t census = census_take(folder->packs);
    catalog->last_number = census.last_number;
    for (size_t i = 0; i < census.count; i++) {
        catalog->last_use_ns = census.packs[i].used_ns;
        adopt(catalog, census.packs[i].number, NULL);
    }
    free(census.packs);
}

void catalog_close(catalog_t *catalog)
{
    for (pack_t *pack = TAILQ_FIRST(&catalog->tally.idle_packs), *next; pack; pack = next) {
        next = TAILQ_NEXT(pack, links[OF_ALL]);
        free(pack);
    }
    for (shelf_t *shelf = SLIST_FIRST(&catalog->shelves), *next; shelf; shelf = next) {
        next = SLIST_NEXT(shelf, link);
        free(shelf);
    }
    entries_destroy(&catalog->entries);
}
