/* The published names of this device, and the restoring of their modules. The store decides each
 * change, and this follows its events, so every worker and the records on the disk agree. */
#ifndef DEV_SERVER_WORKER_MODULES_PUBLISHED_H
#define DEV_SERVER_WORKER_MODULES_PUBLISHED_H

#include "server/store/client/transfer.h"
#include "server/worker/modules/loading.h"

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
