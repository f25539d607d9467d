/* Paths, and reading and writing files. */
#ifndef DEV_PROTO_BASE_FILE_H
#define DEV_PROTO_BASE_FILE_H

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>

#include "proto/base/error.h"

#define DEV_FILE_PATH_MOST_SHOWN 300

/* Room for one byte more than the system takes, so that it refuses a path that was cut. */
typedef struct {
    char text[PATH_MAX + 1];
} dev_file_path_t;

/* A NULL or empty folder is the current one. */
dev_file_path_t dev_file_path_join(const char *folder, const char *name);

dev_file_path_t dev_file_path_folder(const char *path);

/* As much of the end of a path as leaves room in a message for the cause. */
const char *dev_file_path_shown(const char *path);

/* A draft is a file that takes its name only once it is whole. Until then it has no name at all,
 * where the file system allows that, so not even SIGKILL leaves anything behind.
 *
 * The caller sets the first five fields, and zeroes the rest. Strings are borrowed. */
typedef struct {
    int folder; /* what relative paths start from: a descriptor, or AT_FDCWD */
    const char *path;
    const char *draft_path; /* NULL, or a fixed name for the draft if the caller holds a lock */
    mode_t mode;            /* of a new file; one that is replaced keeps its own */
    bool durable;           /* whether committing waits for the disk */

    FILE *stream;
    dev_file_path_t temporary; /* "" while it has no name */
    bool renamed;              /* the file has been replaced, even if the commit then failed */
} dev_draft_t;

/* These return 0 or an errno. Call dev_draft_close() whether or not the opening succeeds. A commit
 * replaces a link rather than following it. */
int dev_draft_open(dev_draft_t *draft);
int dev_draft_commit(dev_draft_t *draft);

/* Removes a draft that was not committed. */
void dev_draft_close(dev_draft_t *draft);

/* Opens, writes, commits and closes. Returns 0 or an errno. */
int dev_file_replace(dev_draft_t *draft, const void *data, size_t size);

/* All of `size` bytes. Each returns 0 or an errno, which is ENODATA if the file is too short. */
int dev_file_read_at(int file, void *data, size_t size, uint64_t offset);
int dev_file_write(int file, const void *data, size_t size, uint64_t offset);

/* Makes the missing folders above a file. Returns 0 or an errno. */
int dev_file_make_folders(const char *path, mode_t mode);

/* Fails if the path names something that must not be replaced: a folder, a device, /dev/stdout. */
dev_status_t dev_file_check_replaceable(const char *path, dev_error_t *err);

#endif
