/* The published names of this device. The store decides each change, and this follows its notices,
 * so every worker and the list on the disk agree. */
#ifndef DEV_SERVER_WORKER_MODULES_PUBLISHED_H
#define DEV_SERVER_WORKER_MODULES_PUBLISHED_H

#include "server/worker/modules/restore.h"

void published_open(jobs_t *jobs, blobs_t *blobs);
void published_close(void);

/* Acts on all that the store has decided. */
void published_take_notices(void);

/* Moves the restores and the requests on. False if there was nothing to do. Sets *ended if one is
 * over. */
bool published_step(bool *ended);

/* If that module's restore failed for a cause that may have passed, starts it afresh. */
void published_retry(const char *text);

/* Gives the module without a reference, or NULL while it is being restored. */
dev_status_t published_find(const char *text, module_t **out_module, uint64_t *out_version,
                            dev_error_t *err);

/* A request to publish, until its asker has heard the verdict or has left. */
typedef struct request request_t;

dev_status_t published_request(module_t *module, const char *name, const user_t *user,
                               const publish_options_t *options, request_t **out_request,
                               dev_error_t *err);

/* NULL until the store has decided; then its status is DEV_OK if the name is the module's. */
const dev_error_t *published_verdict(const request_t *request);

/* One that is not yet decided still takes effect. Accepts a NULL *request. */
void published_forget(request_t **request);

#endif
