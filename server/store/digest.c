#include "server/store/digest.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/crypto.h"
#include "server/log.h"

static void require(bool succeeded)
{
    if (succeeded)
        return;
    dev_error_t err;
    (void)dev_crypto_fail("compute SHA-256", &err);
    log_line(LOG_ERROR, "%s", err.message);
    abort();
}

void digest_add(digest_t *digest, const void *data, size_t size)
{
    if (!digest->context) {
        digest->context = EVP_MD_CTX_new();
        require(digest->context && EVP_DigestInit_ex(digest->context, EVP_sha256(), NULL));
    } else if (!digest->started) {
        /* Naming the algorithm again would look it up again, which costs more than a small blob. */
        require(EVP_DigestInit_ex(digest->context, NULL, NULL));
    }
    digest->started = true;
    require(EVP_DigestUpdate(digest->context, data, size));
}

void digest_finish(digest_t *digest, uint8_t out_hash[BLOB_HASH_BYTES])
{
    digest_add(digest, "", 0);
    require(EVP_DigestFinal_ex(digest->context, out_hash, NULL));
    digest->started = false;
}

void digest_destroy(digest_t *digest)
{
    EVP_MD_CTX_free(digest->context);
    *digest = (digest_t){NULL, false};
}

bool digest_matches(digest_t *digest, const blob_key_t *key)
{
    uint8_t hash[BLOB_HASH_BYTES];
    digest_finish(digest, hash);
    return memcmp(hash, key->hash, sizeof hash) == 0;
}

blob_key_t digest_key(const void *data, size_t size)
{
    blob_key_t key = {.size = size};
    require(EVP_Digest(data, size, key.hash, NULL, EVP_sha256(), NULL));
    return key;
}
