#include "server/store/client/connection.h"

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

void connection_open(connection_t *connection, int worker_socket, const user_t *user)
{
    *connection =
        (connection_t){.worker_socket = worker_socket, .socket = -1, .packs = -1, .file = -1};
    memcpy(connection->user, user->name, sizeof connection->user);
    int pair[2];
    report_t report = {.kind = REPORT_CONNECT, .user = *user};
    if (dev_fd_socket_pair(pair, &connection->reply.error) != DEV_OK)
        return;
    dev_fd_send(worker_socket, &report, sizeof report, &pair[1], 1, 0);
    close(pair[1]);
    connection->socket = pair[0];
    dev_fd_receive(pair[0], &connection->reply, sizeof connection->reply, &connection->packs, 1, 0);
}

void connection_close(connection_t *connection)
{
    close_if_open(&connection->file);
    close_if_open(&connection->packs);
    close_if_open(&connection->socket);
}

const blob_reply_t *connection_call(connection_t *connection, request_kind_t kind, size_t count)
{
    blob_reply_t *reply = &connection->reply;
    connection->request.kind = kind;
    connection->request.count = count;
    size_t size = offsetof(blob_request_t, keys) + count * sizeof(blob_key_t);
    if (dev_fd_send(connection->socket, &connection->request, size, NULL, 0, 0) <= 0 ||
        dev_fd_receive(connection->socket, reply, sizeof *reply, NULL, 0, 0) <= 0) {
        memset(reply, 0, sizeof *reply);
        dev_error_set(&reply->error, DEV_ERR_SYSTEM,
                      "the worker cannot reach the store: the daemon is stopping, or has run out "
                      "of descriptors");
    }
    return reply;
}

bool connection_find(connection_t *connection, find_purpose_t purpose, const blob_key_t *keys,
                     size_t count, place_t *out_places)
{
    connection->request.purpose = purpose;
    for (size_t first = 0; first < count; first += REQUEST_MAX_KEYS) {
        size_t batch = DEV_MIN(count - first, REQUEST_MAX_KEYS);
        memcpy(connection->request.keys, &keys[first], batch * sizeof *keys);
        memcpy(&out_places[first], connection_call(connection, REQUEST_FIND, batch)->places,
               batch * sizeof *out_places);
    }
    for (size_t i = 0; i < count; i++)
        if (keys[i].size && !out_places[i].pack)
            return false;
    return true;
}

static int open_pack(connection_t *connection, uint64_t number)
{
    if (connection->file >= 0 && connection->file_number == number)
        return 0;
    close_if_open(&connection->file);
    connection->file = file_open(connection->packs, pack_file_name(number).text, O_RDONLY, NULL);
    if (connection->file < 0)
        return errno;
    connection->file_number = number;
    posix_fadvise(connection->file, 0, 0, POSIX_FADV_SEQUENTIAL);
    return 0;
}

int connection_read(connection_t *connection, place_t place, uint64_t offset, void *data,
                    size_t size)
{
    int error = open_pack(connection, place.pack);
    return error ? error : dev_file_read_at(connection->file, data, size, place.offset + offset);
}

/* A pack that is gone or short is damaged. Any other error may pass. */
void connection_reject(connection_t *connection, const blob_key_t *key, place_t place, int error)
{
    connection->request.keys[0] = *key;
    connection->request.number = place.pack;
    connection->request.error = error == ENOENT || error == ENODATA ? 0 : error;
    connection_call(connection, REQUEST_REJECT, 1);
}

void connection_confirm(connection_t *connection, const blob_key_t *key, place_t place)
{
    connection->request.keys[0] = *key;
    connection->request.number = place.pack;
    if (place.unconfirmed)
        connection_call(connection, REQUEST_CONFIRM, 1);
}

int connection_sync(connection_t *connection, place_t place)
{
    close_if_open(&connection->file); /* so that a pack that has been deleted is noticed */
    int error = open_pack(connection, place.pack);
    if (!error && fsync(connection->file) != 0) {
        error = errno;
        posix_fadvise(connection->file, 0, 0, POSIX_FADV_DONTNEED);
    }
    return error;
}
