/* A page of the answer to MODULES. */
#ifndef DEV_SERVER_STORE_LISTING_H
#define DEV_SERVER_STORE_LISTING_H

#include "proto/wire/codec.h"
#include "server/store/names.h"
#include "server/store/store.h"

/* `answer` has room for DEV_MAX_BODY bytes. */
void listing_pack(const names_t *names, const store_cursor_t *after, dev_writer_t *answer);

#endif
