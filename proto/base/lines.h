/* A small UTF-8 file that people edit, a line at a time. A byte order mark, any kind of line end
 * and a missing last one are all fine. No error repeats what the file holds, which may be a secret.
 */
#ifndef DEV_PROTO_BASE_LINES_H
#define DEV_PROTO_BASE_LINES_H

#include <stdio.h>
#include <sys/types.h>

#include "proto/base/error.h"

#define DEV_MAX_TEXT_FILE (4 << 20)

typedef struct {
    const char *path;
    mode_t mode;
    unsigned number; /* of the line last given, from 1 */
    char *text, *next;
    size_t size;
} dev_lines_t;

/* Reads the whole file, and borrows `path`. NULL is standard input. On failure there is nothing to
 * close. */
dev_status_t dev_lines_open(dev_lines_t *lines, const char *path, dev_error_t *err);

/* Wipes the text before freeing it. */
void dev_lines_close(dev_lines_t *lines);

/* The next line without the blanks around it, which the caller may change; NULL after the last. */
char *dev_lines_next(dev_lines_t *lines);

/* Cuts the blanks from both ends, in place. */
char *dev_lines_trim(char *text);

/* Puts "PATH:LINE: " before the message, and returns its status. */
dev_status_t dev_lines_blame(const dev_lines_t *lines, dev_error_t *err);

/* Prints words from `column` on, each after a space, then ends the line. Lines break at `width`,
 * and go on after `margin` spaces. */
void dev_lines_print_wrapped(FILE *file, int column, int margin, int width, const char *text);

#endif
