#include "server/worker/blobs/line.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/fd_socket.h"
#include "server/store/folder.h"

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void line_open(line_t *line, const blobs_t *blobs, const user_t *user)
{
    line->socket = line->packs = line->file = -1;
    line->file_number = 0;
    memcpy(line->user, user->name, sizeof line->user);
    memset(&line->errand, 0, offsetof(errand_t, keys));
    int pair[2];
    report_t report = {.kind = REPORT_LINE, .user = *user};
    if (dev_fd_socket_pair(pair, &line->outcome.error) != DEV_OK)
        return;
    dev_fd_send(blobs_socket(blobs), &report, sizeof report, &pair[1], 1, 0);
    close(pair[1]);
    line->socket = pair[0];
    line_run(line, ERRAND_FOLDER, 0);
}

void line_close(line_t *line)
{
    close_if_open(&line->file);
    close_if_open(&line->packs);
    close_if_open(&line->socket);
}

const outcome_t *line_run(line_t *line, errand_kind_t kind, size_t count)
{
    outcome_t *outcome = &line->outcome;
    line->errand.kind = kind;
    line->errand.count = count;
    size_t size = offsetof(errand_t, keys) + count * sizeof(blob_key_t);
    if (dev_fd_send(line->socket, &line->errand, size, NULL, 0, 0) <= 0 ||
        dev_fd_receive(line->socket, outcome, sizeof *outcome, &line->packs, kind == ERRAND_FOLDER,
                       0) <= 0) {
        memset(outcome, 0, sizeof *outcome);
        dev_error_set(
            &outcome->error, DEV_ERR_SYSTEM,
            "the worker cannot reach the store: the daemon is stopping, or has run out of "
            "descriptors");
    }
    return outcome;
}

const place_t *line_find(line_t *line, errand_kind_t kind, const blob_key_t *keys, size_t count)
{
    memcpy(line->errand.keys, keys, count * sizeof *keys);
    return line_run(line, kind, count)->places;
}

int line_read(line_t *line, place_t place, uint64_t offset, void *data, size_t size)
{
    if (!place.pack)
        return ENOENT;
    if (line->file < 0 || line->file_number != place.pack) {
        close_if_open(&line->file);
        line->file = file_open(line->packs, pack_file_name(place.pack).text, O_RDONLY, NULL);
        if (line->file < 0)
            return errno;
        line->file_number = place.pack;
        posix_fadvise(line->file, 0, 0, POSIX_FADV_SEQUENTIAL);
    }
    return file_read(line->file, data, size, place.offset + offset);
}

/* A pack that is gone or short is damaged. Any other error may pass. */
void line_complain(line_t *line, const blob_key_t *key, uint64_t pack, int error)
{
    line->errand.keys[0] = *key;
    line->errand.number = pack;
    line->errand.error = error == ENOENT || error == ENODATA ? 0 : error;
    line_run(line, ERRAND_COMPLAIN, 1);
}

int line_sync(const line_t *line, uint64_t pack)
{
    int file =
        pack ? file_open(line->packs, pack_file_name(pack).text, O_RDONLY, NULL) : line->packs;
    int error = file >= 0 && fsync(file) == 0 ? 0 : errno;
    if (pack && error)
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    if (pack)
        close_if_open(&file);
    return error;
}
