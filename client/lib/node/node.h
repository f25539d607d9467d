/* A node's connection, for the calls in other files that ask the daemon something. */
#ifndef DEV_CLIENT_NODE_NODE_H
#define DEV_CLIENT_NODE_NODE_H

#include "client/lib/call.h"
#include "client/lib/connect/link.h"

/* An answer that stays valid until the next of its kind. */
typedef enum {
    DEV_KEPT_DIAGNOSIS,
    DEV_KEPT_KERNELS,
    DEV_KEPT_MODULES,
    DEV_KEPT_SESSIONS,
    DEV_KEPT_COUNT
} dev_kept_t;

struct dev_node {
    dev_link_t link;
    bool no_shared_memory;
    dev_node_info_t info;
    char version[64], user[64];
    dev_device_info_t **devices;
    dev_message_t *answer; /* the latest */
    msgpack_zone *kept[DEV_KEPT_COUNT];
};

/* Every public call on a node runs between these two. The second returns `status`. */
dev_status_t dev_node_enter(dev_node_t *node);
dev_status_t dev_node_leave(dev_node_t *node, dev_status_t status);

/* Makes a request. `body` may be NULL, and so may `out_map`, which is valid until the next. */
dev_status_t dev_node_ask(dev_node_t *node, dev_message_kind_t kind, const dev_writer_t *body,
                          msgpack_object *out_map, dev_error_t *err);

/* The same for a body of one key and a number. */
dev_status_t dev_node_ask_number(dev_node_t *node, dev_message_kind_t kind, const char *key,
                                 uint64_t value, msgpack_object *out_map, dev_error_t *err);

/* Frees the earlier answer of that kind, and gives an empty zone for the new one, which the node
 * owns. NULL if the host is out of memory. */
msgpack_zone *dev_node_keep(dev_node_t *node, dev_kept_t kind);

#endif
