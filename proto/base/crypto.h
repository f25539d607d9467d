/* Starting OpenSSL, whose algorithms depend on the host's configuration. */
#ifndef DEV_PROTO_BASE_CRYPTO_H
#define DEV_PROTO_BASE_CRYPTO_H

#include "proto/base/error.h"

/* Call it before any other use of OpenSSL, from any thread. Fails unless SHA-256 works.
 *
 * The system's OpenSSL follows the host's configuration. The one that a release links in reads
 * none, because it cannot load the providers that the host's would name. */
dev_status_t dev_crypto_start(dev_error_t *err);

/* After an OpenSSL call has failed: says that it cannot do `what`, with its reason. */
dev_status_t dev_crypto_fail(const char *what, dev_error_t *err);

#endif
