/* Gives the store the blobs of a module that it lacks, from the device's own copy. A module that is
 * only loaded protects none, so they may be gone by the time that it is published. */
#ifndef DEV_SERVER_WORKER_MODULES_RESUPPLY_H
#define DEV_SERVER_WORKER_MODULES_RESUPPLY_H

#include "server/worker/blobs/blobs.h"
#include "server/worker/modules/module.h"

typedef struct resupply resupply_t;

/* Borrows the module. The device does not have the floats of an entry that it quantised: with
 * `may_change_sources` the quantised bytes become that entry's source, and otherwise it is left
 * out. */
dev_status_t resupply_start(device_t *device, blobs_t *blobs, const user_t *owner, module_t *module,
                            bool may_change_sources, resupply_t **out_resupply, dev_error_t *err);

/* Sets *moved if it got on, and *out_done once the store has all that it will take. */
dev_status_t resupply_step(resupply_t *resupply, bool *moved, bool *out_done, dev_error_t *err);

/* Until then, none of the module's blobs is evicted. Accepts a NULL *resupply. */
void resupply_destroy(resupply_t **resupply);

#endif
