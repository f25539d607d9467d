/* What joins the front to a worker, or to a prober: a status page in shared memory, and a control
 * socket.
 *
 * The front sends the page with the store's and the tickets' sockets and the memory budget, then
 * each new session's admission and channel. The worker answers once, when its device is ready, with
 * its epoll descriptor, and stops when the socket closes. Both are one build, so nothing is
 * versioned.
 */
#ifndef DEV_SERVER_CONTROL_H
#define DEV_SERVER_CONTROL_H

#include <stdatomic.h>

#include "proto/base/clock.h"
#include "proto/base/fd_socket.h"
#include "proto/transport/message.h"
#include "server/backends/backend.h"
#include "server/backends/common/crash_guard.h"
#include "server/backends/common/probe.h"
#include "server/user.h"

#define WORKER_FLAG     "--worker"
#define CONTROL_MAX_FDS 4

/* The front reads this without asking, so a worker that hangs cannot hold up `info`. */
typedef struct {
    /* From the front, before the worker starts. */
    backend_options_t backend;
    char state_dir[PATH_MAX];
    bool allow_sent_kernels;
    size_t budget_slot;
    crash_guard_t crash_guard; /* the worker notes the fast path that it is trying */

    /* From the worker, before it says that it is ready. */
    backend_info_t info;

    /* From the worker, as it runs. */
    _Atomic uint64_t memory_used;
    _Atomic int64_t
        busy_since_ns; /* when it last got on with its work; 0 while it sleeps with none */
    _Atomic uint64_t sleeps;
    _Atomic uint64_t running_op; /* the code of the oldest unfinished op, or 0 */
    usage_t total, sessions[MAX_SESSIONS];
    _Atomic size_t kernel_count;
    backend_kernel_t kernels[BACKEND_MAX_KERNELS];

    /* From the worker, before it exits on an error. */
    char last_words[sizeof(dev_error_t)];
} status_page_t;

/* A prober is a process that runs one back end's probe, and ends. The front sends it a page over
 * the control socket, and reads that page once the prober has ended or has run out of time. */
#define PROBER_FLAG "--probe"

typedef struct {
    probe_report_t report;
    bool finished; /* the exit status cannot say so: a vendor's library may call exit(0) */
} prober_page_t;

/* Zeros to share with a child, or NULL. The caller sends *out_fd and closes it. */
void *shared_page_create(size_t size, int *out_fd, dev_error_t *err);

/* Closes `fd`. NULL on failure. */
void *shared_page_attach(int fd, size_t size);

/* Accepts NULL. */
void shared_page_destroy(void *page, size_t size);

/* Sends one message with `count` descriptors, which may be none, and an admission, which may be
 * NULL. Never blocks. */
dev_status_t control_send(int socket, const int *fds, size_t count, const admission_t *admission,
                          dev_error_t *err);

/* Waits for one message. Returns how many descriptors came with it, or -1 once the peer has gone.
 * `out_admission` may be NULL. */
int control_receive(int socket, int out_fds[CONTROL_MAX_FDS], admission_t *out_admission);

/* ---- What a worker sends on its ticket socket ---- */

#define TICKET_LIFE_NS (60 * DEV_S)

typedef struct {
    enum {
        TICKET_OFFER, /* with a channel's descriptors. Closing its other end withdraws the offer */
        TICKET_CLAIM, /* with a socket, which gets a byte and those descriptors, or nothing */
    } kind;
    dev_token_t ticket;
    char user[MAX_USER_NAME + 1];
} ticket_note_t;

/* Never blocks. The caller keeps its descriptors. */
static inline dev_status_t ticket_post(int socket, const ticket_note_t *note, const int *fds,
                                       size_t fd_count, dev_error_t *err)
{
    if (dev_fd_send(socket, note, sizeof *note, fds, fd_count, MSG_DONTWAIT) > 0)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_LIMIT,
                    "the daemon has too many tickets in hand: try again shortly");
}

#endif
