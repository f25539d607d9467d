/* The store's directory: its version, its lock, and writes that survive a power cut. */
#ifndef DEV_SERVER_STORE_FOLDER_H
#define DEV_SERVER_STORE_FOLDER_H

#include <limits.h>
#include <sys/types.h>

#include "proto/base/file.h"

typedef struct {
    char path[PATH_MAX + 8];
    int root, lock, packs, modules; /* -1 while it is closed */
    dev_error_t why_closed;         /* the caller sets it */
} folder_t;

#define FOLDER_CLOSED ((folder_t){.root = -1, .lock = -1, .packs = -1, .modules = -1})

/* Makes `store` in the state directory if need be, and locks it. On failure the folder is closed,
 * and DEV_ERR_DENIED says that another daemon has it. */
dev_status_t folder_open(folder_t *folder, const char *state_dir, dev_error_t *err);
void folder_close(folder_t *folder);

/* Fails with "cannot VERB PATH", and the errno's text. */
dev_status_t folder_refuse(const folder_t *folder, const char *verb, int error, dev_error_t *err);

/* Its file system, as it is now. The capacity is 0 for one that does not give its size. */
typedef struct {
    uint64_t capacity, available; /* bytes */
    bool read_only;
} disk_t;

disk_t folder_disk(const folder_t *folder);

/* Whether deleting files may cure that errno. */
bool disk_is_full(int error);

/* Calls `visit` with each name in a directory but "." and "..". Returns 0 or an errno. */
int folder_list(int directory, void (*visit)(void *context, const char *name), void *context);

/* Each returns 0 or an errno. After a crash, or an error, the file is as it was before or
 * as it is after; it can be the latter only if *out_renamed is set. */
int folder_replace(int directory, const char *name, const void *data, size_t size,
                   bool *out_renamed);
int folder_remove(int directory, const char *name);

bool folder_has(int directory, const char *name);

/* What folder_replace() writes first, and a crash may leave. */
#define FOLDER_DRAFT "draft"

/* A regular file and its size, or -1. It follows no link, and waits for no pipe. */
int file_open(int directory, const char *name, int flags, uint64_t *out_size);

#endif
