/* Loads a published module again from the store, a little in each round: first its manifest, then
 * its entries, which are converted as they were the first time. */
#ifndef DEV_SERVER_WORKER_MODULES_RESTORE_H
#define DEV_SERVER_WORKER_MODULES_RESTORE_H

#include "server/worker/modules/loading.h"

typedef struct restore restore_t;

dev_status_t restore_start(jobs_t *jobs, blobs_t *blobs, const char *owner,
                           const blob_key_t *manifest, restore_t **out_restore, dev_error_t *err);
void restore_destroy(restore_t **restore);

/* Does a turn's worth, and sets *moved if there was anything to do. It is over once it fails, or
 * gives a reference in *out_module. */
dev_status_t restore_step(restore_t *restore, bool *moved, module_t **out_module, dev_error_t *err);

#endif
