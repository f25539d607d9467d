/* One thread's connection to the store, for one user. Every call may block. If the store has gone,
 * it finds nothing and stores nothing. */
#ifndef DEV_SERVER_STORE_CLIENT_CONNECTION_H
#define DEV_SERVER_STORE_CLIENT_CONNECTION_H

#include "server/store/protocol.h"

typedef struct {
    int worker_socket, socket;
    int packs; /* the directory */
    char user[MAX_USER_NAME + 1];
    blob_request_t request;
    blob_reply_t reply;
    int file; /* the pack that was last read */
    uint64_t file_number;
} connection_t;

void connection_open(connection_t *connection, int worker_socket, const user_t *user);
void connection_close(connection_t *connection);

/* Sends `request` with `count` of its keys. If the store has gone, the reply is zeros and an error.
 */
const blob_reply_t *connection_call(connection_t *connection, request_kind_t kind, size_t count);

/* Holds any number of blobs, and says where they are. False if one that is not empty is absent. */
bool connection_find(connection_t *connection, find_purpose_t purpose, const blob_key_t *keys,
                     size_t count, place_t *out_places);

/* Returns 0 or an errno. */
int connection_read(connection_t *connection, place_t place, uint64_t offset, void *data,
                    size_t size);

/* Tells the store that a blob's bytes are wrong, or else of the `error` that reading them gave. */
void connection_reject(connection_t *connection, const blob_key_t *key, place_t place, int error);

/* Tells the store, if it was in doubt, that all of a blob was read and is right. */
void connection_confirm(connection_t *connection, const blob_key_t *key, place_t place);

/* Waits until a pack is on the disk. Returns 0 or an errno. After an error, the pack's next read
 * comes from the disk and not from the page cache. */
int connection_sync(connection_t *connection, place_t place);

#endif
