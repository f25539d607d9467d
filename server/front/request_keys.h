/* The keys of each request's map, and their types. A value of the wrong type must not pass for an
 * absent one: a drop without its "device" is a drop on every device. */
#ifndef DEV_SERVER_FRONT_REQUEST_KEYS_H
#define DEV_SERVER_FRONT_REQUEST_KEYS_H

#include "proto/transport/message.h"

/* Fails, naming the key, if one that this kind of request knows has a value of another type than
 * its own or nil. Makes a str of each bin, key or value, since some languages send text so. */
dev_status_t request_keys_check(uint64_t kind, msgpack_object *map, dev_error_t *err);

#endif
