/* A session in its worker: the channel, the handles, the command in hand and the unsent replies. */
#ifndef DEV_SERVER_WORKER_SESSION_H
#define DEV_SERVER_WORKER_SESSION_H

#include "proto/transport/channel.h"
#include "proto/wire/wire.h"
#include "server/worker/exec/kernel_choice.h"
#include "server/worker/memory/handle_table.h"
#include "server/worker/worker.h"

/* Clock replies gather until there is another reply to send, or this many bytes of them. The buffer
 * has room beyond for a clock from each job in flight, and for one error. */
#define REPLIES_HELD    (8 * DEV_KIB)
#define MAX_KERNEL_NAME 63
#define REPLIES_BYTES                                                                              \
    (REPLIES_HELD + BACKEND_MAX_JOBS * (size_t)(32 + MAX_KERNEL_NAME) + DEV_MAX_REPLY_BYTES)

/* The reply to a command that is done, until the ring has had room for all of it. */
typedef struct {
    bool due;
    uint64_t id, value;
    fault_t *fault; /* NULL for a success */
    char *document;
    size_t document_size, document_sent;
} answer_t;

typedef struct session {
    dev_channel_t *channel; /* NULL once the session is closed */
    admission_t admission;
    account_t *account;
    table_t tensors;
    size_t failed_handles;
    unreported_t unreported;

    /* The batch in hand. Its body is a private copy; its bulk bytes stay in the ring. */
    bool has_batch;
    dev_reader_t reader;
    size_t prefetched; /* the offset in the body up to which operands have been asked for */
    const char *bulk;
    size_t bulk_size;

    /* The command in hand. */
    bool has_command, resumed; /* resumed: this is not the first attempt at it */
    dev_command_t command;
    uint64_t command_number;
    const char *payload;   /* its bulk bytes, which are still in the ring */
    size_t bytes_moved;    /* so far, by a long read or write */
    dev_error_t malformed; /* its status is set if the batch holds no command here */

    answer_t answer;

    fault_t *cancelled; /* one for all that the latest cancel dropped */
    uint64_t cancelled_up_to;
    bool recording; /* its ops go into a graph */

    /* Each command group's own, NULL until it needs them. */
    struct session_graphs *graphs;
    struct session_modules *modules;
    struct session_peer_copy *peer_copy;

    size_t jobs, clocks;   /* in flight or suspended; the clocks count among the jobs */
    size_t long_ops;       /* among those */
    struct job *suspended; /* oldest first */
    int64_t clock_ns;      /* device time since the last clock, and the last kernel in that time */
    const char *kernel;
    kernel_choice_t kernel_choice;

    /* The scheduler's. */
    int64_t progress_ns;
    watch_t bell;
    bool awake, trimmed;
    TAILQ_ENTRY(session) link, awake_link;

    dev_writer_t replies;
    char reply_bytes[REPLIES_BYTES];
    char body[DEV_MAX_BODY];
} session_t;

/* Takes the descriptors over, on failure too. */
dev_status_t session_create(device_t *device, const admission_t *admission,
                            const int fds[DEV_CHANNEL_FDS], session_t **out_session,
                            dev_error_t *err);

/* Drops the channel and every handle. Jobs in flight keep what they use. */
void session_close(session_t *session);

/* Takes a closed session with no job in flight. */
void session_destroy(session_t **session);

/* Takes the next command in hand, or notes that the batch is malformed there. False if the channel
 * has nothing more. An empty record gives no command: a client could send those without end. */
bool session_fetch(session_t *session);

/* A new fault of the command in hand, which the message calls `name`. */
fault_t *session_fault(session_t *session, const char *name, const dev_error_t *cause);

/* If the client has cancelled the command of that number and name, or has left, the fault for the
 * command's outputs; else NULL. */
fault_t *session_cancellation(session_t *session, uint64_t number, const char *name);

static inline bool session_has_cancelled(const session_t *session, uint64_t number)
{
    return !session->channel || number <= dev_channel_cancelled(session->channel);
}

/* Has an open session take turns again, as after STEP_AWAITING_WAKE. */
void worker_wake(session_t *session);

/* NULL if the handle is not in use. */
static inline tensor_t *session_find(const session_t *session, uint64_t handle)
{
    return table_find(&session->tensors, handle);
}

/* Checks that a handle can be given to a new tensor, within the limits. */
dev_status_t session_prepare_handle(session_t *session, uint64_t handle, dev_error_t *err);

/* Gives a prepared handle to the tensor, whose references it takes over even if it fails. */
dev_status_t session_bind(session_t *session, uint64_t handle, tensor_t tensor, dev_error_t *err);

/* Makes a handle stand for the failure of the command that was to bind it, if it is free. */
void session_bind_fault(session_t *session, uint64_t handle, fault_t *fault);
void session_unbind(session_t *session, uint64_t handle);

/* Reserves one record for the held replies, then `last` if it is not NULL, and `bulk_size` bytes.
 * False if the ring is full. The caller fills *out_bulk and commits, or else forgets it. */
bool session_reserve_reply(session_t *session, const dev_reply_t *last, size_t bulk_size,
                           char **out_bulk);
void session_commit_reply(session_t *session);

/* Both at once, with no bulk bytes. */
bool session_reply(session_t *session, const dev_reply_t *last);

/* Takes over `size` bytes from malloc() as the answer's document, in place of any other. They go
 * before the reply, and count as host memory until then. A handler that sets one then returns
 * answer() or an error. */
void session_set_document(session_t *session, void *document, size_t size);

/* Sends the next chunk of the answer's document, or else its reply. False if the ring is full. */
bool session_send_answer(session_t *session);

#endif
