/* A load, which load.c plans and sender.c sends. */
#ifndef DEV_CLIENT_MODULE_LOAD_H
#define DEV_CLIENT_MODULE_LOAD_H

#include "client/lib/module/module.h"

typedef struct {
    dev_manifest_t manifest;
    const dev_state_entry_t **sources; /* of each entry of the manifest */
    dev_module_t handle;               /* reserved for it */
    dev_module_t base;                 /* the module that gets its values; zero for a new one */
} dev_load_t;

/* Sends the manifest, each entry's hash, and the bytes that the store lacks. Returns once the
 * worker has committed it. After a failure the caller discards its handle. */
dev_status_t dev_load_send(const dev_load_t *load, dev_reporter_t *reporter, dev_error_t *err);

#endif
