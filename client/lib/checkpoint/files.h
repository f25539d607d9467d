/* The files of a checkpoint. They are read and never mapped, so one that shrinks is an error and
 * not a signal. Only a few stay open, however many there are. Any thread may read. */
#ifndef DEV_CLIENT_CHECKPOINT_FILES_H
#define DEV_CLIENT_CHECKPOINT_FILES_H

#include <sys/stat.h>

#include "proto/base/error.h"
#include "proto/base/file.h"

#define DEV_MAX_JSON_BYTES 100000000 /* of a header, as in the reference reader, or of a file */

bool dev_starts_with(const char *text, const char *start);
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

/* `count` runs of `run` bytes, each `stride` after the one before. */
typedef struct {
    uint64_t offset, stride;
    size_t run, count;
} dev_region_t;

static inline dev_region_t dev_region_run(uint64_t offset, size_t size)
{
    return (dev_region_t){offset, size, size, 1};
}

/* The same bytes as one run, if they have no gaps. */
static inline dev_region_t dev_region_merged(dev_region_t region)
{
    return region.run == region.stride ? dev_region_run(region.offset, region.run * region.count)
                                       : region;
}

/* Opens a regular file, which `files` then owns. */
dev_status_t dev_files_open(dev_files_t *files, const char *path, const dev_file_t **out_file,
                            dev_error_t *err);

void dev_files_close(dev_files_t *files);

/* Reads all of a range that was inside the file when it was opened. Fails if it has changed. */
dev_status_t dev_file_read(const dev_file_t *file, uint64_t offset, void *data, size_t size,
                           dev_error_t *err);

/* The same for several runs, which it puts end to end. */
dev_status_t dev_file_read_region(const dev_file_t *file, dev_region_t region, void *data,
                                  dev_error_t *err);

/* Each says why `path` cannot be opened, or written, given the errno. */
dev_status_t dev_file_refusal(const char *path, int error, dev_error_t *err);
dev_status_t dev_file_cannot_write(const char *path, int error, dev_error_t *err);

/* Says that `file` is damaged, for the cause in `err`, unless the fault is the host's. */
dev_status_t dev_file_damaged(const dev_file_t *file, dev_error_t *err);

/* Fails, saying what the file is and what to do, if it is empty or starts as a kind of file that
 * people mistake for a checkpoint. Some safetensors files start as a pickle does, so ask only about
 * one that is not plausible. */
dev_status_t dev_refuse_wrong_format(const dev_file_t *file, dev_error_t *err);

/* ---- A model's folder, as Hugging Face lays it out ---- */

/* The file or the index to open in `folder`. A models--* folder of the cache stands for its current
 * snapshot. If there are only weights of another format it gives those, for the reader to name. */
dev_status_t dev_folder_find(const char *folder, dev_file_path_t *out_path, dev_error_t *err);

/* The first name in the folder that matches a shell pattern. False if none does. */
bool dev_folder_first(const char *folder, const char *pattern, dev_file_path_t *out_path);

#endif
