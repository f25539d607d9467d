/* Hashing and verifying blobs, through OpenSSL. If that fails, which takes a host with no memory,
 * the process ends. */
#ifndef DEV_SERVER_STORE_DIGEST_H
#define DEV_SERVER_STORE_DIGEST_H

#include "server/store/format.h"

/* Zeroed, it is ready. One serves for any number of hashes in turn. */
typedef struct {
    struct evp_md_ctx_st *context;
    bool started;
} digest_t;

void digest_add(digest_t *digest, const void *data, size_t size);
void digest_destroy(digest_t *digest);

/* Finishes, and compares. */
bool digest_matches(digest_t *digest, const blob_key_t *key);

blob_key_t digest_key(const void *data, size_t size);

/* ---- Verifying ---- */

/* Verifies blobs: by SHA-256, or by a fingerprint once this worker has seen that hash be right.
 *
 * A fingerprint is a GMAC under a random key. Neither the key nor any fingerprint leaves the
 * worker's memory, so nobody can make other bytes that have the same one. It takes a fifth of
 * SHA-256's time, which makes a repeated load a fifth faster. For any thread. */
#define FINGERPRINT_BYTES 16

/* Checks one blob after another against its key. Zeroed, it is ready. The fields are private. */
typedef struct {
    digest_t digest;
    struct evp_cipher_ctx_st *mac;
    bool hashing, fingerprinting;
    uint8_t expected[FINGERPRINT_BYTES]; /* unless it is hashing */
    const char *user;
} verifier_t;

/* Tries all that the daemon needs of OpenSSL. A process calls it before it serves. */
dev_status_t verifier_check_openssl(dev_error_t *err);

/* Starts on a blob of that user's, whose name it borrows. Bytes from the store may be judged by
 * their fingerprint; a client's are always hashed. */
void verifier_start(verifier_t *verifier, const char *user, const blob_key_t *key, bool stored);
void verifier_add(verifier_t *verifier, const void *data, size_t size);

/* Whether the bytes are the key's. */
bool verifier_matches(verifier_t *verifier, const blob_key_t *key);

/* Ends a client's blob by giving the key its hash. */
void verifier_set_hash(verifier_t *verifier, blob_key_t *key);

void verifier_destroy(verifier_t *verifier);

#endif
