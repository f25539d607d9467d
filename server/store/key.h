/* A blob is the source bytes of one tensor, or a module's manifest. */
#ifndef DEV_SERVER_STORE_KEY_H
#define DEV_SERVER_STORE_KEY_H

#include <stdint.h>

#define BLOB_HASH_BYTES 32
#define MAX_MODULE_NAME 255 /* bytes */
#define MAX_DEVICE_NAME 31

/* Names a blob among its user's. It has no padding, so memcmp() compares two. */
typedef struct {
    uint8_t hash[BLOB_HASH_BYTES]; /* SHA-256 */
    uint64_t size;
} blob_key_t;

#endif
