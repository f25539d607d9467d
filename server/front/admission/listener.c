#include "server/front/admission/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <zmq.h>

#include "proto/base/file.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)
#define BACKLOG     1024

static bool is_local(const dev_sockaddr_t *address)
{
    const struct in6_addr *ipv6 = &address->as.ipv6.sin6_addr;
    switch (address->as.any.sa_family) {
    case AF_INET:
        return ntohl(address->as.ipv4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    case AF_INET6:
        return IN6_IS_ADDR_LOOPBACK(ipv6) ||
               (IN6_IS_ADDR_V4MAPPED(ipv6) && ipv6->s6_addr[12] == IN_LOOPBACKNET);
    default:
        return true;
    }
}

static dev_status_t bind_and_listen(int fd, const dev_sockaddr_t *address, dev_error_t *err)
{
    int on = 1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(fd, &address->as.any, address->size) == 0 && listen(fd, BACKLOG) == 0)
        return DEV_OK;
    if (errno == EADDRINUSE)
        return dev_fail(err, DEV_ERR_SYSTEM,
                        "the address is already in use, perhaps by another devd; stop that, or "
                        "choose another with --listen");
    if (errno == ENOENT)
        return dev_fail(err, DEV_ERR_SYSTEM, "its folder does not exist: make that first");
    if (errno == EADDRNOTAVAIL)
        return dev_fail(err, DEV_ERR_SYSTEM,
                        "this host has no such address: give one of its own, or * for all");
    return dev_fail(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
}

dev_status_t listener_clear_path(const dev_sockaddr_t *address, int type, dev_error_t *err)
{
    const char *path = address->as.ipc.sun_path;
    struct stat file;
    if (lstat(path, &file) != 0)
        return DEV_OK;
    if (!S_ISSOCK(file.st_mode))
        return dev_fail(err, DEV_ERR_SYSTEM,
                        "the path is in use by something that is not a socket; choose another");
    int fd = socket(AF_UNIX, type, 0);
    if (fd < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
    if (connect(fd, &address->as.any, address->size) != 0 && errno == ECONNREFUSED)
        unlink(path);
    close(fd);
    return DEV_OK;
}

/* Two daemons that start together must not both find the path stale, so they take turns under a
 * lock on the folder. That leaves no lock file behind; a folder that cannot be locked goes without.
 */
static dev_status_t listen_at_path(listener_t *listener, int fd, const dev_sockaddr_t *address,
                                   dev_error_t *err)
{
    int folder = open(dev_file_path_folder(listener->endpoint.name).text,
                      O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int tries = 0;
         tries < 100 && flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; tries++)
        poll(NULL, 0, 10);
    dev_status_t status = listener_clear_path(address, SOCKET_TYPE, err);
    if (status == DEV_OK)
        status = bind_and_listen(fd, address, err);
    listener->has_file = status == DEV_OK && lstat(listener->endpoint.name, &listener->file) == 0;
    if (folder >= 0)
        close(folder);
    return status;
}

static dev_status_t hand_over(listener_t *listener, int fd, dev_socket_t *router, dev_error_t *err)
{
    DEV_TRY(dev_socket_set(router, &(dev_socket_option_t){ZMQ_USE_FD, fd}, 1, err));
    if (TEMP_FAILURE_RETRY(zmq_bind(router->handle, dev_endpoint_text(&listener->endpoint).text)) !=
        0)
        return dev_fail(err, DEV_ERR_SYSTEM, "libzmq: %s", zmq_strerror(errno));
    listener->fd = fd;
    size_t size = sizeof listener->bound_as;
    zmq_getsockopt(router->handle, ZMQ_LAST_ENDPOINT, listener->bound_as, &size);
    return DEV_OK;
}

static dev_status_t resolve(const dev_endpoint_t *wanted, const options_t *options,
                            dev_sockaddr_t *out_address, dev_error_t *err)
{
    DEV_TRY(dev_endpoint_address(wanted, out_address, err));
    if (is_local(out_address) || *options->key || options->insecure)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID,
                    "it is beyond loopback, where anyone could use the devices and read the "
                    "traffic; give --key and --clients (see 'devctl keygen --help'), or add "
                    "--insecure on a network that you trust");
}

static dev_status_t blame(const dev_endpoint_t *wanted, dev_error_t *err)
{
    return dev_error_prefix(err, "cannot listen on %s: ", dev_endpoint_text(wanted).text);
}

dev_status_t listener_check(const dev_endpoint_t *wanted, const options_t *options,
                            dev_error_t *err)
{
    dev_sockaddr_t address;
    return resolve(wanted, options, &address, err) == DEV_OK ? DEV_OK : blame(wanted, err);
}

static dev_status_t open_socket(listener_t *listener, const options_t *options,
                                dev_socket_t *router, dev_error_t *err)
{
    dev_sockaddr_t address;
    DEV_TRY(resolve(&listener->endpoint, options, &address, err));
    int fd = socket(address.as.any.sa_family, SOCKET_TYPE, 0);
    if (fd < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
    bool ipc = listener->endpoint.ipc;
    dev_status_t status = ipc && listener->endpoint.name[0] != '@'
                              ? listen_at_path(listener, fd, &address, err)
                              : bind_and_listen(fd, &address, err);
    if (status == DEV_OK && !ipc && getsockname(fd, &address.as.any, &address.size) == 0)
        listener->endpoint = dev_endpoint_of(&address);
    if (status == DEV_OK)
        status = hand_over(listener, fd, router, err);
    if (status != DEV_OK)
        close(fd);
    return status;
}

dev_status_t listener_open(listener_t *listener, const dev_endpoint_t *wanted,
                           const options_t *options, dev_socket_t *router, dev_error_t *err)
{
    *listener = (listener_t){.endpoint = *wanted};
    if (open_socket(listener, options, router, err) == DEV_OK)
        return DEV_OK;
    listener_close(listener, false);
    return blame(wanted, err);
}

dev_status_t listener_renew(listener_t *listener, dev_socket_t *router, dev_error_t *err)
{
    int copy = fcntl(listener->fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
    if (TEMP_FAILURE_RETRY(zmq_unbind(router->handle, listener->bound_as)) != 0) {
        dev_error_set(err, DEV_ERR_SYSTEM, "libzmq: %s", zmq_strerror(errno));
        close(copy);
        return err->status;
    }
    listener->fd = -1;
    dev_status_t status = hand_over(listener, copy, router, err);
    if (status != DEV_OK)
        close(copy);
    return status;
}

void listener_close(listener_t *listener, bool folder_too)
{
    struct stat file;
    char *path = listener->endpoint.name;
    if (!listener->has_file || lstat(path, &file) != 0 || file.st_dev != listener->file.st_dev ||
        file.st_ino != listener->file.st_ino)
        return;
    unlink(path);
    if (folder_too)
        rmdir(dev_file_path_folder(path).text);
}
