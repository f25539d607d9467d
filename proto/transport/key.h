/* CURVE keys and their files. A public key is 40 characters of Z85, alone in its file. A secret one
 * is marked as such in its own, so that taking one for the other is an error with a name. No error
 * repeats a secret. */
#ifndef DEV_PROTO_TRANSPORT_KEY_H
#define DEV_PROTO_TRANSPORT_KEY_H

#include <limits.h>

#include "proto/base/error.h"

#define DEV_KEY_BYTES  32
#define DEV_SECRET_TAG "secret-key = "

typedef struct {
    char text[DEV_KEY_TEXT_BYTES];
} dev_key_t;

/* Wipe it with explicit_bzero() after use. */
typedef struct {
    dev_key_t public_key, secret_key;
    bool exposed; /* its file lets any user read or change it */
} dev_key_pair_t;

/* Whether all of `text` is a key. */
bool dev_key_parse(const char *text, dev_key_t *out_key);

/* Whether a line of a file is the one that holds a secret key. */
bool dev_key_is_secret_line(const char *line);

dev_status_t dev_key_read_secret(const char *path, dev_key_pair_t *out_pair, dev_error_t *err);

/* Takes a public key's file, or the key itself. */
dev_status_t dev_key_read_public(const char *path_or_key, dev_key_t *out_key, dev_error_t *err);

/* Lists of server keys and of endpoints have commas between their items. This copies the first key
 * as it is written, cut to fit, and moves *list to the next, or to NULL. */
void dev_key_list_next(const char **list, char out_item[PATH_MAX]);

/* The key at the place of `endpoint`. False if the lists differ in length, or it is not listed. */
bool dev_key_list_pick(const char *keys, const char *endpoints, const char *endpoint,
                       char out_item[PATH_MAX]);

/* Fails if libzmq was built without CURVE. */
dev_status_t dev_key_require_support(dev_error_t *err);

#endif
