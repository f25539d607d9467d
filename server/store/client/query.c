/* A publication gathers the module's blobs under the name's owner, stores the manifest, and for a
 * kept module waits for the disk. Only then does the store write the record, so a record never
 * names a blob that a power cut could lose. */
#include "server/store/client/query.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COPY_BYTES (64 * DEV_KIB)

/* There is room for one more key, the manifest's. */
query_t *query_create(find_purpose_t purpose, size_t count)
{
    query_t *query =
        calloc(1, sizeof *query + (count + 1) * (sizeof(blob_key_t) + sizeof(place_t)));
    if (!query)
        return NULL;
    query->purpose = purpose;
    query->count = count;
    query->places = (place_t *)&query->keys[count + 1];
    return query;
}

void query_destroy(query_t **query)
{
    if (*query)
        free((*query)->manifest);
    free(*query);
    *query = NULL;
}

static bool find_all(query_t *query, connection_t *connection)
{
    return connection_find(connection, query->purpose, query->keys, query->count, query->places);
}

static void copy_blob(connection_t *source, blob_key_t *key, place_t place, pack_writer_t *writer)
{
    char piece[COPY_BYTES];
    for (uint64_t done = 0; done < key->size; done += sizeof piece) {
        size_t size = DEV_MIN(key->size - done, sizeof piece);
        int error = connection_read(source, place, done, piece, size);
        if (error || !pack_writer_add(writer, key, piece, size)) {
            pack_writer_abandon(writer);
            connection_reject(source, key, place, error);
            return;
        }
    }
}

/* Copies what the name's owner lacks from another user's blobs. True if the owner then has all. */
static bool copy_missing(query_t *query, const char *from, pack_writer_t *writer)
{
    if (!from[0] || strcmp(from, writer->connection->user) == 0)
        return false;
    user_t user = {.admin = false};
    snprintf(user.name, sizeof user.name, "%s", from);
    connection_t source;
    connection_open(&source, writer->connection->worker_socket, &user);
    for (size_t first = 0; first < query->count; first += REQUEST_MAX_KEYS) {
        place_t theirs[REQUEST_MAX_KEYS];
        size_t batch = DEV_MIN(query->count - first, REQUEST_MAX_KEYS);
        connection_find(&source, FIND_TO_PUBLISH, &query->keys[first], batch, theirs);
        for (size_t i = 0; i < batch; i++)
            if (query_lacks(query, first + i) && theirs[i].pack)
                copy_blob(&source, &query->keys[first + i], theirs[i], writer);
    }
    connection_close(&source);
    pack_writer_flush(writer);
    return find_all(query, writer->connection);
}

static bool has_bytes(connection_t *connection, const blob_key_t *key, place_t place,
                      const char *bytes)
{
    char piece[COPY_BYTES];
    for (uint64_t done = 0; done < key->size; done += sizeof piece) {
        size_t size = DEV_MIN(key->size - done, sizeof piece);
        int error = connection_read(connection, place, done, piece, size);
        if (error || memcmp(piece, bytes + done, size) != 0) {
            connection_reject(connection, key, place, error);
            return false;
        }
    }
    connection_confirm(connection, key, place);
    return true;
}

/* A copy that is already there is read first: no load has verified it, as one has the others. */
static bool store_manifest(query_t *query, pack_writer_t *writer)
{
    blob_key_t *key = &query->keys[query->count];
    place_t *place = &query->places[query->count];
    *key = query->publish.module.manifest;
    if (connection_find(writer->connection, FIND_TO_READ, key, 1, place) &&
        has_bytes(writer->connection, key, *place, query->manifest))
        return true;
    pack_writer_add(writer, key, query->manifest, key->size);
    pack_writer_flush(writer);
    return connection_find(writer->connection, FIND_TO_PUBLISH, key, 1, place);
}

/* Returns 0 or an errno. A pack's blobs are usually close together, so each is synced about once.
 */
static int sync_packs(const query_t *query, connection_t *connection)
{
    uint64_t synced[256] = {0};
    for (size_t i = 0; i <= query->count; i++) {
        place_t place = query->places[i];
        uint64_t *seen = &synced[place.pack % DEV_COUNT(synced)];
        int error = !place.pack || place.pack == *seen ? 0 : connection_sync(connection, place);
        if (error) { /* a second sync would succeed, whether or not the disk has the bytes */
            connection_reject(connection, &query->keys[i], place, error);
            return error;
        }
        *seen = place.pack;
    }
    return fsync(connection->packs) == 0 ? 0 : errno;
}

static const blob_reply_t *publish(query_t *query, const user_t *user, pack_writer_t *writer)
{
    connection_t *connection = writer->connection;
    blob_request_t *request = &connection->request;
    blob_key_t *manifest = &query->publish.module.manifest;
    *manifest = digest_key(query->manifest, manifest->size);
    request->publish = query->publish;
    const blob_reply_t *reply = connection_call(connection, REQUEST_CLAIM, 0);
    if (reply->error.status != DEV_OK)
        return reply;
    memcpy(connection->user, reply->owner, sizeof connection->user);
    bool has_entries = find_all(query, connection) || copy_missing(query, user->name, writer) ||
                       copy_missing(query, query->blob_owner, writer);
    request->incomplete = !has_entries || !store_manifest(query, writer);
    for (bool *keep = &request->publish.options.keep;; *keep = true) {
        request->error = *keep && !request->incomplete ? sync_packs(query, connection) : 0;
        reply = connection_call(connection, REQUEST_PUBLISH, 0);
        if (!reply->must_keep)
            return reply;
    }
}

void query_run(query_t *query, const user_t *user, pack_writer_t *writer)
{
    if (query->purpose != FIND_TO_PUBLISH) {
        find_all(query, writer->connection);
        return;
    }
    const blob_reply_t *reply = publish(query, user, writer);
    query->error = reply->error;
    query->needs_blobs = reply->needs_blobs;
}
