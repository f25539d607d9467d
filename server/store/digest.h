/* SHA-256, through OpenSSL. If that fails, which takes a host with no memory, the process ends. */
#ifndef DEV_SERVER_STORE_DIGEST_H
#define DEV_SERVER_STORE_DIGEST_H

#include "server/store/format.h"

/* Zeroed, it is ready. One serves for any number of hashes in turn. */
typedef struct {
    struct evp_md_ctx_st *context;
    bool started;
} digest_t;

void digest_add(digest_t *digest, const void *data, size_t size);
void digest_finish(digest_t *digest, uint8_t out_hash[BLOB_HASH_BYTES]);
void digest_destroy(digest_t *digest);

/* Finishes, and compares. */
bool digest_matches(digest_t *digest, const blob_key_t *key);

blob_key_t digest_key(const void *data, size_t size);

#endif
