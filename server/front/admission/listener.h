/* One endpoint that the front listens on. The socket is bound here and handed to libzmq, whose own
 * bind takes no host name, and on ipc deletes whatever is at the path. */
#ifndef DEV_SERVER_FRONT_ADMISSION_LISTENER_H
#define DEV_SERVER_FRONT_ADMISSION_LISTENER_H

#include <sys/stat.h>

#include "proto/transport/endpoint.h"
#include "proto/transport/socket.h"
#include "server/options.h"

typedef struct {
    dev_endpoint_t endpoint; /* with the real address and port */
    int fd;                  /* libzmq's */
    char bound_as[128];      /* libzmq's name for it */
    bool has_file;
    struct stat file; /* the ipc socket's, to tell it from a successor's */
} listener_t;

/* Refuses an address beyond loopback, unless there are keys or --insecure. Binds nothing. */
dev_status_t listener_check(const dev_endpoint_t *wanted, const options_t *options,
                            dev_error_t *err);

/* Checks the same, and listens. On failure there is nothing to close. */
dev_status_t listener_open(listener_t *listener, const dev_endpoint_t *wanted,
                           const options_t *options, dev_socket_t *router, dev_error_t *err);

/* Has libzmq close every connection that came through it. The socket stays open throughout. */
dev_status_t listener_renew(listener_t *listener, dev_socket_t *router, dev_error_t *err);

/* Removes the socket's file, and with `folder_too` its folder if that is then empty. */
void listener_close(listener_t *listener, bool folder_too);

/* Removes a socket of that type that a killed daemon left at the path, and nothing else. */
dev_status_t listener_clear_path(const dev_sockaddr_t *address, int type, dev_error_t *err);

#endif
