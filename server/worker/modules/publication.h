/* A request to give a module a name, until the store has decided it.
 *
 * A module that is only loaded holds no blobs, so some may be gone by the time that it is
 * published. Those are stored again from the device, and the store is asked once more. */
#ifndef DEV_SERVER_WORKER_MODULES_PUBLICATION_H
#define DEV_SERVER_WORKER_MODULES_PUBLICATION_H

#include "server/store/client/transfer.h"
#include "server/worker/modules/module.h"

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

#endif
