/* A connection's routing id. */
#ifndef DEV_SERVER_FRONT_SESSIONS_ADDRESS_H
#define DEV_SERVER_FRONT_SESSIONS_ADDRESS_H

#include <string.h>

#include "proto/transport/message.h"

static inline bool address_is_same(const dev_address_t *a, const dev_address_t *b)
{
    return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

#endif
