#include "server/store/client/pack_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "server/store/folder.h"

#define SMALL_BLOB (64 * DEV_KIB)

/* After a call that gave that errno: whether the store has made room for another try. */
static bool made_room(pack_writer_t *writer, int error)
{
    return disk_is_full(error) && connection_call(writer->connection, REQUEST_EVICT, 0)->number;
}

static void write_at(pack_writer_t *writer, const void *data, size_t size, uint64_t offset)
{
    if (!writer->has_pack || writer->error)
        return;
    do
        writer->error = dev_file_write(writer->file, data, size, offset);
    while (made_room(writer, writer->error));
}

static void append(pack_writer_t *writer, const void *data, size_t size)
{
    write_at(writer, data, size, writer->written);
    writer->written += size;
}

static void start_pack(pack_writer_t *writer, const blob_key_t *keys, size_t count, uint64_t bytes)
{
    connection_t *connection = writer->connection;
    connection->request.number = pack_index_bytes(count) + DEV_MIN(bytes, INT64_MAX);
    uint64_t number = connection_call(connection, REQUEST_RESERVE, 0)->number;
    writer->has_pack = number != 0;
    if (!writer->has_pack)
        return;
    writer->written = 0;
    do {
        writer->file = file_open(connection->packs, pack_file_name(number).text,
                                 O_WRONLY | O_CREAT | O_EXCL, NULL);
        writer->error = writer->file < 0 ? errno : 0;
    } while (made_room(writer, writer->error));
    /* Only a hint: it spares the file system some work for each write. The file stays short. */
    if (writer->file >= 0 && bytes > sizeof writer->small_bytes)
        fallocate(writer->file, FALLOC_FL_KEEP_SIZE, 0, (off_t)connection->request.number);
    pack_head_t head = pack_head_make(connection->user, count);
    append(writer, &head, sizeof head);
    append(writer, keys, count * sizeof *keys);
}

/* The store deletes a pack that is shorter than its keys say. */
static void end_pack(pack_writer_t *writer)
{
    if (!writer->has_pack)
        return;
    /* NFS reports a full disk only here. The room is then for a publication's second try. */
    if (writer->file >= 0 && close(writer->file) != 0 && !writer->error) {
        writer->error = errno;
        made_room(writer, writer->error);
    }
    writer->connection->request.error = writer->error;
    connection_call(writer->connection, REQUEST_COMMIT, 0);
    writer->has_pack = false;
}

void pack_writer_flush(pack_writer_t *writer)
{
    if (!writer->small_count || writer->taken)
        return;
    start_pack(writer, writer->small_keys, writer->small_count, writer->small_size);
    append(writer, writer->small_bytes, writer->small_size);
    end_pack(writer);
    writer->small_count = writer->small_size = 0;
}

static void add_small(pack_writer_t *writer, const blob_key_t *key, const void *data, size_t size)
{
    if (writer->small_count == PACK_MAX_BLOBS ||
        writer->small_size + key->size > sizeof writer->small_bytes)
        pack_writer_flush(writer);
    memcpy(writer->small_bytes + writer->small_size + writer->taken, data, size);
    if (writer->taken + size == key->size) {
        writer->small_keys[writer->small_count++] = *key;
        writer->small_size += key->size;
    }
}

bool pack_writer_add(pack_writer_t *writer, blob_key_t *key, const void *data, size_t size)
{
    bool last = writer->taken + size == key->size;
    if (!writer->taken)
        verifier_start(&writer->verifier, writer->connection->user, key, false);
    verifier_add(&writer->verifier, data, size);
    /* Before the last write, so that a pack with wrong bytes or with no hash is never whole. */
    if (last && !key_has_hash(key)) {
        verifier_set_hash(&writer->verifier, key);
        write_at(writer, key->hash, sizeof key->hash, pack_index_bytes(0));
    } else if (last && !verifier_matches(&writer->verifier, key)) {
        pack_writer_abandon(writer);
        return false;
    }
    if (key->size <= SMALL_BLOB) {
        add_small(writer, key, data, size);
    } else {
        if (!writer->taken)
            start_pack(writer, key, 1, key->size);
        append(writer, data, size);
    }
    writer->taken = last ? 0 : writer->taken + size;
    if (last)
        end_pack(writer);
    return true;
}

void pack_writer_abandon(pack_writer_t *writer)
{
    verifier_destroy(&writer->verifier);
    writer->taken = 0;
    end_pack(writer);
}
