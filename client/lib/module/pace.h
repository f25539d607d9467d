/* Keeps the caller of a long transfer informed, and in control. */
#ifndef DEV_CLIENT_MODULE_PACE_H
#define DEV_CLIENT_MODULE_PACE_H

#include "client/lib/session/session.h"

/* Zeroed but for `session`, the caller's function and the total, it is at the start. */
typedef struct {
    dev_session_t *session;
    void (*report)(void *context, const dev_progress_t *progress);
    void *context;
    dev_progress_t progress;
    uint64_t reported;
    int64_t due_ns;
} dev_pace_t;

/* After each part of the work: gives the next a whole timeout, and every so often reports progress
 * and asks whether to go on. Work that keeps moving never waits long enough to ask otherwise. */
dev_status_t dev_pace_step(dev_pace_t *pace, dev_error_t *err);

/* Reports that all is done. */
void dev_pace_finish(dev_pace_t *pace);

#endif
