/* A load, which load.c plans with the help of match.c, and sender.c sends. */
#ifndef DEV_CLIENT_MODULE_LOAD_H
#define DEV_CLIENT_MODULE_LOAD_H

#include "client/lib/module/module.h"
#include "client/lib/module/progress.h"

typedef struct {
    dev_manifest_t manifest;
    const dev_state_entry_t **sources; /* of each entry of the manifest */
    dev_module_t handle;               /* reserved for it */
    dev_module_t base;                 /* the module that gets its values; zero for a new one */
} dev_load_t;

/* Sends the manifest, each entry's hash, and the bytes that the store lacks. Returns once the
 * worker has committed it. After a failure the caller discards its handle. */
dev_status_t dev_load_send(const dev_load_t *load, dev_reporter_t *reporter, dev_error_t *err);

/* Fills `out_sources`, which starts as NULLs, with the source of each of the module's entries that
 * is not tied and that the state has under any of its names. Otherwise it fails the thread's call
 * with a list of every entry that does not fit. Floats also fit entries of type `quantize`. */
dev_status_t dev_match_state(const dev_remote_t *remote, const dev_state_t *state, bool strict,
                             dev_dtype_t quantize, const dev_state_entry_t **out_sources);

#endif
