#include "server/store/digest.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/crypto.h"
#include "proto/wire/wire.h"
#include "server/log.h"

#define HASHING        "compute SHA-256"
#define FINGERPRINTING "compute AES-GCM"

static void require(const char *what, bool succeeded)
{
    if (succeeded)
        return;
    dev_error_t err;
    (void)dev_crypto_fail(what, &err);
    log_line(LOG_ERROR, "%s", err.message);
    abort();
}

void digest_add(digest_t *digest, const void *data, size_t size)
{
    if (!digest->context) {
        digest->context = EVP_MD_CTX_new();
        require(HASHING, digest->context && EVP_DigestInit_ex(digest->context, EVP_sha256(), NULL));
    } else if (!digest->started) {
        /* Naming the algorithm again would look it up again, which costs more than a small blob. */
        require(HASHING, EVP_DigestInit_ex(digest->context, NULL, NULL));
    }
    digest->started = true;
    require(HASHING, EVP_DigestUpdate(digest->context, data, size));
}

static void digest_finish(digest_t *digest, uint8_t out_hash[BLOB_HASH_BYTES])
{
    digest_add(digest, "", 0);
    require(HASHING, EVP_DigestFinal_ex(digest->context, out_hash, NULL));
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
    require(HASHING, EVP_Digest(data, size, key.hash, NULL, EVP_sha256(), NULL));
    return key;
}

/* ---- Verifying ---- */

#define SMALLEST_BLOB (64 * DEV_KIB) /* smaller ones would crowd out those that take the time */
#define SLOTS         32768          /* a blob that loses its slot is only hashed again */

typedef struct {
    blob_key_t key;
    uint8_t fingerprint[FINGERPRINT_BYTES];
} slot_t;

static slot_t slots[SLOTS];
static pthread_mutex_t slots_mutex = PTHREAD_MUTEX_INITIALIZER;
static uint8_t secret[16];

static void choose_secret(void)
{
    require(FINGERPRINTING, RAND_bytes(secret, sizeof secret) == 1);
}

dev_status_t verifier_check_openssl(dev_error_t *err)
{
    DEV_TRY(dev_crypto_start(err));
    uint8_t key[sizeof secret];
    if (RAND_bytes(key, sizeof key) != 1)
        return dev_crypto_fail("make a random key", err);
    EVP_CIPHER_CTX *mac = EVP_CIPHER_CTX_new();
    bool works = mac && EVP_EncryptInit_ex(mac, EVP_aes_128_gcm(), NULL, key, NULL);
    EVP_CIPHER_CTX_free(mac);
    return works ? DEV_OK : dev_crypto_fail(FINGERPRINTING, err);
}

/* Each user has their own, so a read's speed tells nothing of what others have loaded. */
static slot_t *slot_of(const char *user, const blob_key_t *key)
{
    uint32_t at;
    memcpy(&at, key->hash, sizeof at);
    for (; *user; user++)
        at = 31 * at + (uint8_t)*user;
    return &slots[at % SLOTS];
}

static bool recall(const char *user, const blob_key_t *key,
                   uint8_t out_fingerprint[FINGERPRINT_BYTES])
{
    pthread_mutex_lock(&slots_mutex);
    slot_t slot = *slot_of(user, key);
    pthread_mutex_unlock(&slots_mutex);
    memcpy(out_fingerprint, slot.fingerprint, sizeof slot.fingerprint);
    return memcmp(&slot.key, key, sizeof *key) == 0;
}

/* One nonce serves for ever, since no tag is ever shown. */
static void start_fingerprint(verifier_t *verifier)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static const uint8_t nonce[12];
    pthread_once(&once, choose_secret);
    if (!verifier->mac) {
        verifier->mac = EVP_CIPHER_CTX_new();
        require(FINGERPRINTING,
                verifier->mac &&
                    EVP_EncryptInit_ex(verifier->mac, EVP_aes_128_gcm(), NULL, secret, NULL));
    }
    require(FINGERPRINTING, EVP_EncryptInit_ex(verifier->mac, NULL, NULL, NULL, nonce));
}

static void finish_fingerprint(verifier_t *verifier, uint8_t out_fingerprint[FINGERPRINT_BYTES])
{
    int none;
    require(FINGERPRINTING, EVP_EncryptFinal_ex(verifier->mac, out_fingerprint, &none) &&
                                EVP_CIPHER_CTX_ctrl(verifier->mac, EVP_CTRL_GCM_GET_TAG,
                                                    FINGERPRINT_BYTES, out_fingerprint));
}

/* The bytes are known to have the key's hash. */
static void remember(verifier_t *verifier, const blob_key_t *key)
{
    if (!verifier->fingerprinting)
        return;
    slot_t slot = {.key = *key};
    finish_fingerprint(verifier, slot.fingerprint);
    pthread_mutex_lock(&slots_mutex);
    *slot_of(verifier->user, key) = slot;
    pthread_mutex_unlock(&slots_mutex);
}

void verifier_start(verifier_t *verifier, const char *user, const blob_key_t *key, bool stored)
{
    if (verifier->digest.started)
        digest_destroy(&verifier->digest);
    verifier->user = user;
    verifier->fingerprinting = key->size >= SMALLEST_BLOB;
    verifier->hashing =
        !(stored && verifier->fingerprinting && recall(user, key, verifier->expected));
    if (verifier->fingerprinting)
        start_fingerprint(verifier);
}

void verifier_add(verifier_t *verifier, const void *data, size_t size)
{
    int taken;
    if (verifier->hashing)
        digest_add(&verifier->digest, data, size);
    if (verifier->fingerprinting && size)
        require(FINGERPRINTING, EVP_EncryptUpdate(verifier->mac, NULL, &taken, data, (int)size));
}

bool verifier_matches(verifier_t *verifier, const blob_key_t *key)
{
    if (!verifier->hashing) {
        uint8_t fingerprint[FINGERPRINT_BYTES];
        finish_fingerprint(verifier, fingerprint);
        return CRYPTO_memcmp(fingerprint, verifier->expected, sizeof fingerprint) == 0;
    }
    bool right = digest_matches(&verifier->digest, key);
    if (right)
        remember(verifier, key);
    return right;
}

void verifier_set_hash(verifier_t *verifier, blob_key_t *key)
{
    digest_finish(&verifier->digest, key->hash);
    remember(verifier, key);
}

void verifier_destroy(verifier_t *verifier)
{
    digest_destroy(&verifier->digest);
    EVP_CIPHER_CTX_free(verifier->mac);
    verifier->mac = NULL;
}
