/* A list that a node sends a page at a time. */
#ifndef DEV_CLIENT_NODE_LIST_H
#define DEV_CLIENT_NODE_LIST_H

#include "client/lib/node/node.h"

typedef struct {
    const char *key;                              /* of the page in an answer, such as "sessions" */
    void *(*unpack)(const msgpack_object *entry); /* gives memory from malloc(), or NULL */
    msgpack_zone *zone;                           /* from dev_node_keep(); owns all of the list */
    void **entries;                               /* ends with NULL, once a page has been taken */
    size_t count;
} dev_node_list_t;

dev_status_t dev_node_list_take_page(dev_node_list_t *list, const msgpack_object *answer,
                                     dev_error_t *err);

/* Gives `entries` to the zone, or after a failure frees it. Returns the status of the whole. */
dev_status_t dev_node_list_finish(dev_node_list_t *list, dev_status_t status, dev_error_t *err);

#endif
