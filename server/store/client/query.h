/* What a transfer's thread asks the store: where some blobs are, or to publish a module of them. */
#ifndef DEV_SERVER_STORE_CLIENT_QUERY_H
#define DEV_SERVER_STORE_CLIENT_QUERY_H

#include <sys/queue.h>

#include "server/store/client/pack_writer.h"

typedef struct query {
    find_purpose_t purpose;
    size_t first_tag; /* of the first key's pieces, if the blobs are read. The others count up */

    /* Only with FIND_TO_PUBLISH. The store checks the name, and fills in its owner. */
    publish_request_t publish;
    char *manifest; /* from malloc(): the bytes whose size `publish.module.manifest` has */
    char blob_owner[MAX_USER_NAME + 1]; /* blobs that the name's owner lacks are copied from here */
    dev_error_t error;                  /* the answer. With neither of these, an event follows */
    bool needs_blobs;

    STAILQ_ENTRY(query) link;
    size_t count;
    place_t *places;   /* the answer for each key */
    blob_key_t keys[]; /* they may repeat. One of size 0 stands for no blob */
} query_t;

/* Zeroed but for those two. NULL if the host is out of memory. */
query_t *query_create(find_purpose_t purpose, size_t count);
void query_destroy(query_t **query);

static inline bool query_lacks(const query_t *query, size_t index)
{
    return query->keys[index].size && !query->places[index].pack;
}

/* Fills in the answer, on behalf of `user`. It may block. */
void query_run(query_t *query, const user_t *user, pack_writer_t *writer);

#endif
