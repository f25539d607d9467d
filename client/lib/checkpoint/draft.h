/* A file that takes its name only once it is whole and on the disk. Until then it has no name at
 * all, where the file system allows that, so not even SIGKILL leaves anything behind. */
#ifndef DEV_CLIENT_CHECKPOINT_DRAFT_H
#define DEV_CLIENT_CHECKPOINT_DRAFT_H

#include "client/lib/checkpoint/files.h"

#include <stdio.h>

typedef struct {
    FILE *stream;
    const char *path;          /* borrowed */
    dev_file_path_t temporary; /* "" while it has no name */
} dev_draft_t;

/* Call dev_draft_close() afterwards, whether or not this succeeds. */
dev_status_t dev_draft_open(dev_draft_t *draft, const char *path, dev_error_t *err);

/* Fails if a write to the stream has. Call it before anything else can change errno. */
dev_status_t dev_draft_check(const dev_draft_t *draft, dev_error_t *err);

/* Replaces whatever had the name, be it a link, and keeps the mode that it had. */
dev_status_t dev_draft_commit(dev_draft_t *draft, dev_error_t *err);

/* Removes a draft that was not committed. */
void dev_draft_close(dev_draft_t *draft);

#endif
