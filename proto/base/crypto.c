#include "proto/base/crypto.h"

#include <openssl/conf.h>
#include <openssl/err.h>
#include <openssl/evp.h>

dev_status_t dev_crypto_start(dev_error_t *err)
{
#ifdef DEV_BUNDLED_OPENSSL
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
#endif
    unsigned char hash[EVP_MAX_MD_SIZE];
    if (!EVP_Digest("", 0, hash, NULL, EVP_sha256(), NULL))
        return dev_crypto_fail("compute SHA-256", err);
    return DEV_OK;
}

dev_status_t dev_crypto_fail(const char *what, dev_error_t *err)
{
    char reason[128];
    ERR_error_string_n(ERR_get_error(), reason, sizeof reason);
    ERR_clear_error();
    char *file = CONF_get1_default_config_file();
    dev_error_set(err, DEV_ERR_SYSTEM,
                  "OpenSSL cannot %s (%s): check the providers in %s, or set $OPENSSL_CONF to "
                  "another configuration",
                  what, reason, file ? file : "its configuration");
    OPENSSL_free(file);
    return DEV_ERR_SYSTEM;
}
