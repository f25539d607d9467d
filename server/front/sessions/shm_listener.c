#include "server/front/sessions/shm_listener.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "server/log.h"

#define BACKLOG 1024

/* A connection that has made no claim for this long may be closed to make room for another.
 * Accepting also pauses this long when there is no room. */
#define CLAIM_WAIT_NS (250 * DEV_MS)

/* ---- Listening sockets ---- */

/* Nobody can connect before the listen, by when the permissions are in place. */
static bool listen_like(int fd, const dev_sockaddr_t *address, const listener_t *model,
                        listener_t *out_name)
{
    *out_name = (listener_t){.endpoint = dev_endpoint_of(address)};
    const char *path = out_name->endpoint.name;
    struct stat wanted, *file = &out_name->file;
    dev_error_t ignored; /* the bind then fails */
    if (model->has_file)
        listener_clear_path(address, DEV_SHM_SOCKET_TYPE, &ignored);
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

static dev_status_t open_socket(shm_listener_t *shm, const listener_t *model, dev_error_t *err)
{
    dev_sockaddr_t address;
    if (!dev_shm_address(&model->endpoint, &address))
        return dev_fail(err, DEV_ERR_LIMIT, "the path is too long");
    listener_t *name = &shm->sockets[shm->socket_count].name;
    int fd = socket(AF_UNIX, DEV_SHM_SOCKET_TYPE, 0);
    if (fd < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
    if (!listen_like(fd, &address, model, name)) {
        dev_error_set(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
        listener_close(name, false);
        close(fd);
        return DEV_ERR_SYSTEM;
    }
    shm->sockets[shm->socket_count++].fd = fd;
    return DEV_OK;
}

static void pause_accepting(shm_listener_t *shm)
{
    loop_t *loop = shm->relays->loop;
    for (size_t i = 0; i < shm->socket_count; i++)
        loop_forget(loop, shm->sockets[i].fd);
    shm->resume_ns = loop->now_ns + CLAIM_WAIT_NS;
    loop_tick_by(loop, shm->resume_ns);
}

static void resume_accepting(shm_listener_t *shm)
{
    dev_error_t ignored;
    shm->resume_ns = 0;
    for (size_t i = 0; i < shm->socket_count && !shm->resume_ns; i++)
        if (loop_watch(shm->relays->loop, shm->sockets[i].fd, (watch_t){WATCH_SHM, MAX_CALLERS + i},
                       &ignored) != DEV_OK)
            pause_accepting(shm);
}

void shm_listener_open(shm_listener_t *shm, relays_t *relays, const listener_t *listeners,
                       size_t count)
{
    dev_error_t err;
    shm->relays = relays;
    for (size_t i = 0; i < count; i++)
        if (listeners[i].endpoint.ipc && open_socket(shm, &listeners[i], &err) != DEV_OK)
            log_line(LOG_WARNING,
                     "clients get no shared memory, since the daemon cannot listen on %s%s: %s",
                     dev_endpoint_text(&listeners[i].endpoint).text, DEV_SHM_SOCKET_SUFFIX,
                     err.message);
    resume_accepting(shm);
}

void shm_listener_on_tick(shm_listener_t *shm)
{
    if (shm->resume_ns && shm->relays->loop->now_ns >= shm->resume_ns)
        resume_accepting(shm);
    if (shm->resume_ns)
        loop_tick_by(shm->relays->loop, shm->resume_ns);
}

/* ---- Connections ---- */

/* Frees the place, and returns the connection. */
static int take_caller(shm_listener_t *shm, size_t place)
{
    int fd = shm->callers[place].fd;
    loop_forget(shm->relays->loop, fd);
    shm->callers[place].fd = 0;
    shm->callers[place].since_ns = 0;
    return fd;
}

static void read_claim(shm_listener_t *shm, size_t place)
{
    static const dev_token_t zeros;
    dev_claim_t claim;
    ssize_t size = recv(shm->callers[place].fd, &claim, sizeof claim, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN)
        return;
    int fd = take_caller(shm, place);
    struct ucred peer;
    socklen_t peer_size = sizeof peer;
    if (size == sizeof claim && claim.layout == DEV_CHANNEL_LAYOUT &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) == 0) {
        if (memcmp(claim.first_half, zeros.bytes, DEV_HALF_TOKEN) == 0)
            dev_shm_grant(fd, &zeros, NULL);
        else if (relays_lend(shm->relays, &claim, peer.uid, fd))
            return;
    }
    close(fd);
}

static void accept_caller(shm_listener_t *shm, int listening)
{
    loop_t *loop = shm->relays->loop;
    size_t place = 0;
    for (size_t i = 1; i < MAX_CALLERS; i++)
        place = shm->callers[i].since_ns < shm->callers[place].since_ns ? i : place;
    if (shm->callers[place].fd && loop->now_ns - shm->callers[place].since_ns >= CLAIM_WAIT_NS)
        close(take_caller(shm, place));
    if (shm->callers[place].fd) {
        pause_accepting(shm);
        return;
    }
    int fd = accept4(listening, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED)
            pause_accepting(shm); /* for want of descriptors: it would be woken again at once */
        return;
    }
    dev_error_t ignored;
    if (loop_watch(loop, fd, (watch_t){WATCH_SHM, place}, &ignored) != DEV_OK) {
        close(fd);
        return;
    }
    shm->callers[place].fd = fd;
    shm->callers[place].since_ns = loop->now_ns;
}

void shm_listener_on_input(shm_listener_t *shm, size_t index)
{
    if (index >= MAX_CALLERS)
        accept_caller(shm, shm->sockets[index - MAX_CALLERS].fd);
    else if (shm->callers[index].fd)
        read_claim(shm, index);
}

void shm_listener_close(shm_listener_t *shm)
{
    for (size_t i = 0; i < MAX_CALLERS; i++)
        if (shm->callers[i].fd)
            close(take_caller(shm, i));
    for (size_t i = 0; i < shm->socket_count; i++) {
        listener_close(&shm->sockets[i].name, false);
        close(shm->sockets[i].fd);
    }
    shm->socket_count = 0;
}
