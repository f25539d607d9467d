#include "proto/base/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static dev_status_t cannot_read(const dev_lines_t *lines, dev_error_t *err)
{
    int cause = errno;
    return dev_fail(err, cause == ENOENT ? DEV_ERR_NOT_FOUND : DEV_ERR_SYSTEM, "cannot read %s: %s",
                    lines->path, strerror(cause));
}

static dev_status_t read_all(dev_lines_t *lines, int fd, dev_error_t *err)
{
    struct stat file;
    if (fstat(fd, &file) != 0 || fcntl(fd, F_SETFL, 0) != 0)
        return cannot_read(lines, err);
    lines->mode = file.st_mode;
    /* Only the pages that the text touches cost anything, and a pipe has no size to ask for. */
    lines->text = malloc(DEV_MAX_TEXT_FILE + 1);
    if (!lines->text)
        return dev_out_of_memory(err);
    for (ssize_t got = 1; got != 0; lines->size += got > 0 ? (size_t)got : 0) {
        if (lines->size > DEV_MAX_TEXT_FILE)
            return dev_fail(err, DEV_ERR_LIMIT, "%s is larger than the limit of %d MiB",
                            lines->path, DEV_MAX_TEXT_FILE >> 20);
        got = read(fd, lines->text + lines->size, DEV_MAX_TEXT_FILE + 1 - lines->size);
        if (got < 0 && errno != EINTR)
            return cannot_read(lines, err);
    }
    lines->text[lines->size] = '\0';
    return DEV_OK;
}

dev_status_t dev_lines_open(dev_lines_t *lines, const char *path, dev_error_t *err)
{
    *lines = (dev_lines_t){.path = path ? path : "standard input"};
    /* A FIFO that nobody writes to must not hold the caller up. */
    int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : STDIN_FILENO;
    if (fd < 0)
        return cannot_read(lines, err);
    dev_status_t status = read_all(lines, fd, err);
    if (path)
        close(fd);
    const char *text = lines->text;
    if (status == DEV_OK && dev_text_read_utf8(&text, &(size_t){lines->size}, err) != DEV_OK)
        status = dev_error_prefix(err, "%s: ", lines->path);
    if (status != DEV_OK)
        dev_lines_close(lines);
    lines->next = lines->text;
    return status;
}

void dev_lines_close(dev_lines_t *lines)
{
    if (lines->text)
        explicit_bzero(lines->text, lines->size);
    free(lines->text);
    lines->text = lines->next = NULL;
}

char *dev_lines_next(dev_lines_t *lines)
{
    char *line = lines->next;
    if (!*line)
        return NULL;
    char *end = line + strcspn(line, "\r\n");
    lines->next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    lines->number++;
    *end = '\0';
    return dev_lines_trim(line);
}

/* The length of the blank at `text`, or 0. A byte order mark counts, on any line, since files get
 * joined with cat. */
static size_t blank_size(const char *text)
{
    static const char *const blanks[] = {" ", "\t", "\f", "\v", "\u00A0", DEV_BYTE_ORDER_MARK};
    for (size_t i = 0; i < DEV_COUNT(blanks); i++)
        if (strncmp(text, blanks[i], strlen(blanks[i])) == 0)
            return strlen(blanks[i]);
    return 0;
}

char *dev_lines_trim(char *text)
{
    while (blank_size(text))
        text += blank_size(text);
    char *end = text;
    for (char *at = text; *at;) {
        size_t blank = blank_size(at);
        at += DEV_MAX(blank, 1);
        end = blank ? end : at;
    }
    *end = '\0';
    return text;
}

dev_status_t dev_lines_blame(const dev_lines_t *lines, dev_error_t *err)
{
    return dev_error_prefix(err, "%s:%u: ", lines->path, lines->number);
}

void dev_lines_print_wrapped(FILE *file, int column, int margin, int width, const char *text)
{
    for (int size; *text; text += size + (text[size] == ' ')) {
        size = (int)strcspn(text, " ");
        if (column > margin && column + 1 + size > width)
            column = fprintf(file, "\n%*s", margin, "") - 1;
        column += fprintf(file, " %.*s", size, text);
    }
    fputc('\n', file);
}
