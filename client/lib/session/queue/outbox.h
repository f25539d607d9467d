/* What a session has queued but not yet given to its path: the open batch, and while the path is
 * full a backlog of sealed batches and of large writes, which stay in the caller's memory until
 * there is room for them. Nothing here blocks. */
#ifndef DEV_CLIENT_SESSION_QUEUE_OUTBOX_H
#define DEV_CLIENT_SESSION_QUEUE_OUTBOX_H

#include <sys/queue.h>

#include "proto/transport/channel.h"
#include "proto/wire/command.h"
#include "proto/wire/wire.h"

/* A batch is full well below the wire's limit, so that the worker starts on one while the client
 * fills the next. */
#define DEV_BATCH_BODY (16 * DEV_KIB)
#define DEV_BATCH_BULK (64 * DEV_KIB)

typedef struct dev_entry dev_entry_t;

/* It points to itself, so it cannot be moved. */
typedef struct {
    /* So far. A lent write counts a command for each chunk that the wire will carry. */
    uint64_t commands, bytes_written;
    uint64_t highest_code; /* of the commands that have been added, for a trace to read and clear */
    size_t backlog_count;  /* sealed batches and lent writes */

    /* The rest is private. */
    dev_writer_t body;
    size_t bulk_size;
    STAILQ_HEAD(, dev_entry) backlog;
    char chunk_command[DEV_MAX_COMMAND_BYTES];
    char body_bytes[DEV_MAX_BODY];
    char bulk_bytes[DEV_BATCH_BULK];
} dev_outbox_t;

void dev_outbox_init(dev_outbox_t *outbox);
void dev_outbox_destroy(dev_outbox_t *outbox);

/* Whether the open batch has room for that many more bytes. An empty one takes any body that the
 * wire does. */
bool dev_outbox_fits(const dev_outbox_t *outbox, size_t body_size, size_t bulk_size);

/* Adds a command that fits, and copies its bulk bytes. */
void dev_outbox_add(dev_outbox_t *outbox, const dev_command_t *command, const void *bulk,
                    size_t bulk_size);

/* Moves the open batch, if it holds anything, to the backlog. */
dev_status_t dev_outbox_seal(dev_outbox_t *outbox, dev_error_t *err);

/* Queues a write of any size, and borrows `data` until the backlog has passed it. */
dev_status_t dev_outbox_lend(dev_outbox_t *outbox, uint32_t handle, size_t offset, const void *data,
                             size_t size, dev_error_t *err);

/* Drops what is left of the write that was lent last, which nothing may have followed. */
void dev_outbox_take_back(dev_outbox_t *outbox);

/* Gives the next piece to send, if there is one: from the backlog, or after it and if `open_too`,
 * the open batch. It is valid until the next call. The second drops it. */
bool dev_outbox_peek(dev_outbox_t *outbox, bool open_too, dev_record_t *out_piece);
void dev_outbox_pop(dev_outbox_t *outbox);

#endif
