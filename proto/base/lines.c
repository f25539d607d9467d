#include "proto/base/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define UTF8_MARK "\xef\xbb\xbf"
#define NO_BREAK  "\xc2\xa0"
#define BLANKS    " \t\f\v"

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

static dev_status_t check_encoding(const dev_lines_t *lines, dev_error_t *err)
{
    const char *text = lines->text;
    bool marked = strncmp(text, "\xff\xfe", 2) == 0 || strncmp(text, "\xfe\xff", 2) == 0;
    if (marked || (lines->size >= 4 && ((!text[1] && !text[3]) != (!text[0] && !text[2]))))
        return dev_fail(err, DEV_ERR_FORMAT, "%s is in UTF-16: save it as UTF-8", lines->path);
    if (strlen(text) != lines->size)
        return dev_fail(err, DEV_ERR_FORMAT, "%s is not text: byte %zu is zero", lines->path,
                        strlen(text));
    return DEV_OK;
}

/* Text that is copied from a web page has them. What they free is left as zeros. */
static void flatten_no_break_spaces(dev_lines_t *lines)
{
    char *to = lines->text;
    for (const char *from = to; *from; to++) {
        bool no_break = strncmp(from, NO_BREAK, strlen(NO_BREAK)) == 0;
        *to = (char)(no_break ? ' ' : *from);
        from += no_break ? strlen(NO_BREAK) : 1;
    }
    memset(to, 0, (size_t)(lines->text + lines->size - to));
}

dev_status_t dev_lines_open(dev_lines_t *lines, const char *path, dev_error_t *err)
{
    *lines = (dev_lines_t){.path = path};
    /* A FIFO that nobody writes to must not hold the caller up. */
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return cannot_read(lines, err);
    dev_status_t status = read_all(lines, fd, err);
    close(fd);
    if (status == DEV_OK)
        status = check_encoding(lines, err);
    if (status == DEV_OK)
        flatten_no_break_spaces(lines);
    else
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
    while (end > line && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
    /* On any line, since files get joined with cat. */
    if (strncmp(line, UTF8_MARK, strlen(UTF8_MARK)) == 0)
        line += strlen(UTF8_MARK);
    return line + strspn(line, BLANKS);
}

dev_status_t dev_lines_blame(const dev_lines_t *lines, dev_error_t *err)
{
    return dev_error_prefix(err, "%s:%u: ", lines->path, lines->number);
}
