#include "server/worker/blobs/packer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/store/folder.h"

/* Up to this, a file of its own would be mostly overhead. */
#define SMALL_BLOB (BLOBS_MAX_PIECE / 4)

packer_t *packer_create(line_t *line)
{
    packer_t *packer = malloc(sizeof *packer);
    if (!packer)
        return NULL;
    memset(packer, 0, offsetof(packer_t, index));
    packer->line = line;
    packer->file = -1;
    return packer;
}

/* After a call that gave that errno: whether the store has made room for another try. */
static bool made_room(packer_t *packer, int error)
{
    return disk_is_full(error) && line_run(packer->line, ERRAND_EVICT, 0)->number;
}

static void write_at(packer_t *packer, const void *data, size_t size, uint64_t offset)
{
    if (!packer->reserved || packer->error)
        return;
    do
        packer->error = dev_file_write(packer->file, data, size, offset);
    while (made_room(packer, packer->error));
}

static void write_to_pack(packer_t *packer, const void *data, size_t size)
{
    write_at(packer, data, size, packer->written);
    packer->written += size;
}

static void start_pack(packer_t *packer, const blob_key_t *keys, size_t count, uint64_t bytes)
{
    line_t *line = packer->line;
    line->errand.number = pack_index_bytes(count) + DEV_MIN(bytes, INT64_MAX);
    uint64_t number = line_run(line, ERRAND_RESERVE, 0)->number;
    packer->reserved = number != 0;
    if (!packer->reserved)
        return;
    packer->written = 0;
    do {
        packer->file =
            file_open(line->packs, pack_file_name(number).text, O_WRONLY | O_CREAT | O_EXCL, NULL);
        packer->error = packer->file < 0 ? errno : 0;
    } while (made_room(packer, packer->error));
    /* Only a hint: it spares the file system some work for each write. The file stays short. */
    if (packer->file >= 0 && bytes > PACKER_SHARED_BYTES)
        fallocate(packer->file, FALLOC_FL_KEEP_SIZE, 0, (off_t)line->errand.number);
    pack_head_t head = pack_head_make(line->user, count);
    write_to_pack(packer, &head, sizeof head);
    write_to_pack(packer, keys, count * sizeof *keys);
}

/* The store deletes a pack that is short of what its index promises. */
static void end_pack(packer_t *packer)
{
    if (!packer->reserved)
        return;
    /* NFS reports a full disk only here. The room is then for the publication's second try. */
    if (packer->file >= 0 && close(packer->file) != 0 && !packer->error) {
        packer->error = errno;
        made_room(packer, packer->error);
    }
    packer->line->errand.error = packer->error;
    line_run(packer->line, ERRAND_COMMIT, 0);
    packer->reserved = false;
    packer->file = -1;
}

void packer_flush(packer_t *packer)
{
    if (!packer->count || packer->taken)
        return;
    start_pack(packer, packer->index.keys, packer->count, packer->size);
    write_to_pack(packer, packer->shared, packer->size);
    end_pack(packer);
    packer->count = packer->size = 0;
}

static void add_small(packer_t *packer, const blob_key_t *key, const void *data, size_t size)
{
    if (packer->count == PACK_MAX_BLOBS || packer->size + key->size > sizeof packer->shared)
        packer_flush(packer);
    memcpy(packer->shared + packer->size + packer->taken, data, size);
}

static bool add(packer_t *packer, blob_key_t *key, bool hashed, const void *data, size_t size)
{
    bool small = key->size <= SMALL_BLOB, last = size == key->size - packer->taken;
    if (size > key->size - packer->taken) {
        packer_abandon(packer);
        return false;
    }
    if (!packer->taken)
        verifier_start(&packer->verifier, packer->line->user, key, false);
    verifier_add(&packer->verifier, data, size);
    if (last && !hashed) {
        verifier_name(&packer->verifier, key);
        /* Until now the pack had zeros there, which strike a blob out. */
        write_at(packer, key->hash, sizeof key->hash, pack_index_bytes(0));
    }
    /* Before the last write, so that a pack of wrong bytes is never whole. */
    bool right = !last || !hashed || verifier_matches(&packer->verifier, key);
    if (right && small) {
        add_small(packer, key, data, size);
    } else if (right && size) {
        if (!packer->taken)
            start_pack(packer, key, 1, key->size);
        write_to_pack(packer, data, size);
    }
    packer->taken = last ? 0 : packer->taken + size;
    if (last && right && small && key->size) {
        packer->index.keys[packer->count++] = *key;
        packer->size += key->size;
    }
    if (last)
        end_pack(packer);
    return right;
}

bool packer_add(packer_t *packer, const blob_key_t *key, const void *data, size_t size)
{
    blob_key_t copy = *key;
    return add(packer, &copy, true, data, size);
}

bool packer_add_unhashed(packer_t *packer, blob_key_t *key, const void *data, size_t size)
{
    return add(packer, key, false, data, size);
}

void packer_abandon(packer_t *packer)
{
    verifier_destroy(&packer->verifier);
    packer->taken = 0;
    end_pack(packer);
}

void packer_destroy(packer_t **packer)
{
    if (!*packer)
        return;
    packer_abandon(*packer);
    packer_flush(*packer);
    free(*packer);
    *packer = NULL;
}
