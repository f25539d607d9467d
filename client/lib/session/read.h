/* Reads that do not block, and the descriptor that says when to ask about them again. */
#ifndef DEV_CLIENT_SESSION_READ_H
#define DEV_CLIENT_SESSION_READ_H

#include <devclient.h>

#include "proto/base/error.h"

typedef struct dev_reads dev_reads_t;

/* For the end of each call that has used the path, which may have swallowed what would have made
 * the descriptor readable. */
void dev_reads_keep_watch(dev_session_t *session);

/* Accepts a NULL *reads. */
void dev_reads_destroy(dev_reads_t **reads);

#endif
