/* Checks blobs against their keys, and writes them. Small ones gather in memory and share a pack; a
 * large one has its own. Nothing here waits for the disk to have the bytes. */
#ifndef DEV_SERVER_WORKER_BLOBS_PACKER_H
#define DEV_SERVER_WORKER_BLOBS_PACKER_H

#include "server/worker/blobs/line.h"
#include "server/worker/blobs/verifier.h"

#define PACKER_SHARED_BYTES (4 * BLOBS_MAX_PIECE)

typedef struct {
    line_t *line;
    verifier_t verifier;
    uint64_t taken; /* of the blob in hand */

    bool reserved;
    int file, error;
    uint64_t written; /* of the pack in hand */

    size_t count, size;
    pack_index_t index;
    char shared[PACKER_SHARED_BYTES];
} packer_t;

/* NULL if the host is out of memory. */
packer_t *packer_create(line_t *line);

/* Stores the blobs that are whole. Accepts NULL. */
void packer_destroy(packer_t **packer);

/* Takes a blob's next piece. False if that ends it, and its bytes do not have its hash. */
bool packer_add(packer_t *packer, const blob_key_t *key, const void *data, size_t size);

/* The same for a blob whose hash nobody has claimed. The key has zeros, and gets the hash with the
 * last piece. */
bool packer_add_unhashed(packer_t *packer, blob_key_t *key, const void *data, size_t size);

/* Forgets a blob that will get no more pieces. */
void packer_abandon(packer_t *packer);

/* Stores the small blobs that have gathered, unless another blob is in hand. */
void packer_flush(packer_t *packer);

#endif
