/* Whole files, with errors that name the path. */
#ifndef DEVCTL_CLI_FILE_H
#define DEVCTL_CLI_FILE_H

#include "proto/base/error.h"
#include "proto/base/file.h"

/* Fails with DEV_ERR_SHAPE, giving both sizes, unless `path` is a file of exactly `size` bytes. */
dev_status_t ctl_file_expect(const char *path, size_t size, dev_error_t *err);

/* Reads a file of exactly `size` bytes. */
dev_status_t ctl_file_read(const char *path, void *data, size_t size, dev_error_t *err);

/* Reads a file of 1 to `most` bytes. The caller frees *out_data. */
dev_status_t ctl_file_load(const char *path, size_t most, void **out_data, size_t *out_size,
                           dev_error_t *err);

/* Replaces the file in one step, so that nobody sees a part of it, and makes missing folders. */
dev_status_t ctl_file_write(const char *path, const void *data, size_t size, dev_error_t *err);

/* Whether ctl_file_write() is likely to succeed, asked before long work. Makes missing folders. */
dev_status_t ctl_file_check_writable(const char *path, dev_error_t *err);

/* Accepts a file that is not there. */
dev_status_t ctl_file_remove(const char *path, dev_error_t *err);

#endif
