#include "server/front/sessions/shm_listener.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "server/log.h"

#define BACKLOG 1024

/* A caller may be put out for another after this long, and the doors rest as long when full. */
#define PATIENCE_NS (250 * DEV_MS)

/* ---- Doors ---- */

/* This daemon has the socket beside it, so one that refuses a connection was a killed daemon's. */
static void clear_path(const dev_sockaddr_t *address)
{
    struct stat file;
    const char *path = address->as.ipc.sun_path;
    int fd = socket(AF_UNIX, DEV_SHM_SOCKET_TYPE, 0);
    if (fd < 0)
        return;
    if (lstat(path, &file) == 0 && S_ISSOCK(file.st_mode) &&
        connect(fd, &address->as.any, address->size) != 0 && errno == ECONNREFUSED)
        unlink(path);
    close(fd);
}

/* Nobody can connect before the listen, by when the permissions are in place. */
static bool listen_like(int fd, const dev_sockaddr_t *address, const listener_t *model,
                        listener_t *out_name)
{
    *out_name = (listener_t){.endpoint = dev_endpoint_of(address)};
    const char *path = out_name->endpoint.name;
    struct stat wanted, *file = &out_name->file;
    if (model->has_file)
        clear_path(address);
    if (bind(fd, &address->as.any, address->size) != 0)
        return false;
    out_name->has_file = model->has_file && lstat(path, file) == 0;
    if (out_name->has_file &&
        (stat(model->endpoint.name, &wanted) != 0 ||
         (file->st_gid != wanted.st_gid && lchown(path, (uid_t)-1, wanted.st_gid) != 0) ||
         (file->st_mode != wanted.st_mode && chmod(path, wanted.st_mode & ACCESSPERMS) != 0)))
        return false;
    return listen(fd, BACKLOG) == 0;
}

static dev_status_t open_door(shm_listener_t *locals, const listener_t *model, dev_error_t *err)
{
    dev_sockaddr_t address;
    if (!dev_shm_address(&model->endpoint, &address))
        return dev_fail(err, DEV_ERR_LIMIT, "the path is too long");
    listener_t *name = &locals->doors[locals->door_count].name;
    int fd = socket(AF_UNIX, DEV_SHM_SOCKET_TYPE, 0);
    if (fd < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
    if (!listen_like(fd, &address, model, name)) {
        dev_error_set(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
        listener_close(name, false);
        close(fd);
        return DEV_ERR_SYSTEM;
    }
    locals->doors[locals->door_count++].fd = fd;
    return DEV_OK;
}

static void rest_doors(shm_listener_t *locals)
{
    loop_t *loop = locals->relays->loop;
    for (size_t i = 0; i < locals->door_count; i++)
        loop_forget(loop, locals->doors[i].fd);
    locals->reopen_ns = loop->now_ns + PATIENCE_NS;
    loop_tick_by(loop, locals->reopen_ns);
}

static void watch_doors(shm_listener_t *locals)
{
    dev_error_t ignored;
    locals->reopen_ns = 0;
    for (size_t i = 0; i < locals->door_count && !locals->reopen_ns; i++)
        if (loop_watch(locals->relays->loop, locals->doors[i].fd,
                       (watch_t){WATCH_SHM, MAX_CALLERS + i}, &ignored) != DEV_OK)
            rest_doors(locals);
}

void shm_listener_open(shm_listener_t *locals, relays_t *relays, const listener_t *listeners,
                       size_t count)
{
    dev_error_t err;
    locals->relays = relays;
    for (size_t i = 0; i < count; i++)
        if (listeners[i].endpoint.ipc && open_door(locals, &listeners[i], &err) != DEV_OK)
            log_line(LOG_WARNING,
                     "clients get no shared memory, since the daemon cannot listen on %s%s: %s",
                     dev_endpoint_text(&listeners[i].endpoint).text, DEV_SHM_SOCKET_SUFFIX,
                     err.message);
    watch_doors(locals);
}

void shm_listener_on_tick(shm_listener_t *locals)
{
    if (locals->reopen_ns && locals->relays->loop->now_ns >= locals->reopen_ns)
        watch_doors(locals);
    if (locals->reopen_ns)
        loop_tick_by(locals->relays->loop, locals->reopen_ns);
}

/* ---- Callers ---- */

/* Frees the place, and returns the connection. */
static int take_caller(shm_listener_t *locals, size_t place)
{
    int fd = locals->callers[place].fd;
    loop_forget(locals->relays->loop, fd);
    locals->callers[place].fd = 0;
    locals->callers[place].since_ns = 0;
    return fd;
}

static void hear_caller(shm_listener_t *locals, size_t place)
{
    static const dev_token_t zeros;
    dev_claim_t claim;
    ssize_t size = recv(locals->callers[place].fd, &claim, sizeof claim, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN)
        return;
    int fd = take_caller(locals, place);
    struct ucred peer;
    socklen_t peer_size = sizeof peer;
    if (size == sizeof claim && claim.layout == DEV_CHANNEL_LAYOUT &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) == 0) {
        if (memcmp(claim.first_half, zeros.bytes, DEV_HALF_TOKEN) == 0)
            dev_shm_grant(fd, &zeros, NULL);
        else if (relays_lend(locals->relays, &claim, peer.uid, fd))
            return;
    }
    close(fd);
}

static void answer_door(shm_listener_t *locals, int door)
{
    loop_t *loop = locals->relays->loop;
    size_t place = 0;
    for (size_t i = 1; i < MAX_CALLERS; i++)
        place = locals->callers[i].since_ns < locals->callers[place].since_ns ? i : place;
    if (locals->callers[place].fd && loop->now_ns - locals->callers[place].since_ns >= PATIENCE_NS)
        close(take_caller(locals, place));
    if (locals->callers[place].fd) {
        rest_doors(locals);
        return;
    }
    int fd = accept4(door, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED)
            rest_doors(locals); /* for want of descriptors: it would be woken again at once */
        return;
    }
    dev_error_t ignored;
    if (loop_watch(loop, fd, (watch_t){WATCH_SHM, place}, &ignored) != DEV_OK) {
        close(fd);
        return;
    }
    locals->callers[place].fd = fd;
    locals->callers[place].since_ns = loop->now_ns;
}

void shm_listener_on_input(shm_listener_t *locals, size_t index)
{
    if (index >= MAX_CALLERS)
        answer_door(locals, locals->doors[index - MAX_CALLERS].fd);
    else if (locals->callers[index].fd)
        hear_caller(locals, index);
}

void shm_listener_close(shm_listener_t *locals)
{
    for (size_t i = 0; i < MAX_CALLERS; i++)
        if (locals->callers[i].fd)
            close(take_caller(locals, i));
    for (size_t i = 0; i < locals->door_count; i++) {
        listener_close(&locals->doors[i].name, false);
        close(locals->doors[i].fd);
    }
    locals->door_count = 0;
}
