/* The part of the worker that serves the commands of modules. */
#ifndef DEV_SERVER_WORKER_MODULES_MODULES_H
#define DEV_SERVER_WORKER_MODULES_MODULES_H

#include "server/worker/modules/loading.h"

extern const command_group_t modules_group;

/* The module behind one of a session's handles, without a reference. */
dev_status_t modules_find(const session_t *session, uint64_t handle, module_t **out_module,
                          dev_error_t *err);

/* Takes a reference of its own. `version` is that of the name that was attached, or else 0. */
dev_status_t modules_bind(session_t *session, uint64_t handle, module_t *module, uint64_t version,
                          dev_error_t *err);

/* ---- Publishing ---- */

/* A request to give a module a name, until the store has decided it.
 *
 * A module that is only loaded holds no blobs, so some may be gone by the time that it is
 * published. Those are stored again from the device, and the store is asked once more. */
typedef struct publication {
    publish_request_t request;
    module_t *module;
    void *requester; /* for the caller's use, as is `link` */
    LIST_ENTRY(publication) link;

    /* Private. */
    transfer_t *transfer;
    struct supply *supply; /* while missing blobs are being stored */
} publication_t;

dev_status_t publication_start(store_client_t *store, module_t *module, const char *name,
                               const user_t *user, const publish_options_t *options,
                               publication_t **out_publication, dev_error_t *err);

/* Does a turn's worth, and sets *moved if there was any. It fails if the store refuses. Success is
 * an EVENT_PUBLISHED with the request's tag. */
dev_status_t publication_step(publication_t *publication, device_t *device, bool *moved,
                              dev_error_t *err);

void publication_destroy(publication_t *publication);

/* The published names of this device, and the restoring of their modules. The store decides each
 * change, and this follows its events, so every worker and the records on the disk agree. */
void published_open(jobs_t *jobs, store_client_t *store);
void published_close(void);

/* Takes an event about a name. `module` is that of an EVENT_PUBLISHED, and else NULL. */
void published_apply(const store_event_t *event, module_t *module);

/* Does a turn's worth of restoring. Sets *moved if there was any, and *ended if a restore is over.
 */
void published_step(bool *moved, bool *ended);

/* If that module's restore failed for a cause that may have passed, starts it afresh. */
void published_retry(const char *text);

/* Gives the module without a reference, or NULL while it is being restored. */
dev_status_t published_find(const char *text, module_t **out_module, uint64_t *out_version,
                            dev_error_t *err);

#endif
