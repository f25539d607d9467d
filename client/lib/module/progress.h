/* Reports the progress of a long transfer to its caller, who may interrupt it. */
#ifndef DEV_CLIENT_MODULE_PROGRESS_H
#define DEV_CLIENT_MODULE_PROGRESS_H

#include "client/lib/session/session.h"

/* Zeroed but for `session`, the caller's function and the total, it is at the start. */
typedef struct {
    dev_session_t *session;
    void (*report)(void *context, const dev_progress_t *progress);
    void *context;
    dev_progress_t progress;
    uint64_t reported;
    int64_t due_ns;
} dev_reporter_t;

/* Call it after each part of the work. It restarts the timeout, and every so often reports progress
 * and checks for an interruption, which otherwise only a long wait would do. */
dev_status_t dev_reporter_step(dev_reporter_t *reporter, dev_error_t *err);

/* Reports that all is done. */
void dev_reporter_finish(dev_reporter_t *reporter);

#endif
