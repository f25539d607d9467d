/* The files of a checkpoint. They are read and never mapped, so one that shrinks is an error and
 * not a signal. Only a few stay open, however many there are. Any thread may read. */
#ifndef DEV_CLIENT_CHECKPOINT_FILES_H
#define DEV_CLIENT_CHECKPOINT_FILES_H

#include <sys/stat.h>

#include "proto/base/error.h"
#include "proto/base/file_path.h"

bool dev_ends_with(const char *text, const char *end);

typedef struct dev_file {
    struct dev_file *next;
    int descriptor;     /* -1: it is opened for each read */
    struct stat opened; /* to notice a change */
    char *real_path;    /* good from any working directory */
    const char *shown;  /* for messages */
    char path[];
} dev_file_t;

/* All zeros is none. */
typedef struct {
    dev_file_t *newest;
    size_t count;
} dev_files_t;

typedef struct {
    const dev_file_t *file;
    uint64_t offset, size;
} dev_extent_t;

/* Opens a regular file, which `files` then owns. */
dev_status_t dev_files_open(dev_files_t *files, const char *path, const dev_file_t **out_file,
                            dev_error_t *err);

void dev_files_close(dev_files_t *files);

/* Reads all of a range that was inside the file when it was opened. Fails if it has changed. */
dev_status_t dev_file_read(const dev_file_t *file, uint64_t offset, void *data, size_t size,
                           dev_error_t *err);

/* Says why `path` cannot be opened, given the errno. */
dev_status_t dev_file_refusal(const char *path, int error, dev_error_t *err);

#endif
