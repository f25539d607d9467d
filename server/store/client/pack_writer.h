/* Checks blobs against their keys, and writes them. Nothing here waits for the disk to have them.
 *
 * A large blob has a pack of its own. Small ones gather in memory and share one, since a file for
 * each would take many times as long to write and to read, and a whole disk block. */
#ifndef DEV_SERVER_STORE_CLIENT_PACK_WRITER_H
#define DEV_SERVER_STORE_CLIENT_PACK_WRITER_H

#include "proto/wire/wire.h"
#include "server/store/client/connection.h"
#include "server/store/digest.h"

/* Zeroed but for `connection`, it is ready. */
typedef struct {
    connection_t *connection;
    verifier_t verifier;
    uint64_t taken; /* bytes of the current blob */

    bool has_pack; /* the store has reserved one, which the next three are about */
    int file, error;
    uint64_t written;

    size_t small_count, small_size;
    blob_key_t small_keys[PACK_MAX_BLOBS];
    char small_bytes[DEV_MIB];
} pack_writer_t;

/* Takes a blob's next piece. False if that ends it, and its bytes do not have its hash. A key whose
 * hash is zeros gets the hash with the last piece. */
bool pack_writer_add(pack_writer_t *writer, blob_key_t *key, const void *data, size_t size);

/* Forgets a blob that will get no more pieces, if there is one, and frees what the writer has. */
void pack_writer_abandon(pack_writer_t *writer);

/* Stores the small blobs that have gathered, unless a blob is unfinished. */
void pack_writer_flush(pack_writer_t *writer);

#endif
