/* What a session has queued but not yet given to its stream: the open batch, and behind the window
 * a backlog of sealed batches and of large writes, which stay in the caller's memory until the
 * stream has credit for them. libzmq never holds the caller's memory. Nothing here blocks. */
#ifndef DEV_CLIENT_OUTBOX_H
#define DEV_CLIENT_OUTBOX_H

#include "proto/command.h"
#include "proto/stream.h"

/* A batch is full well below the wire's limit, so that the worker starts on one while the client
 * fills the next. */
#define DEV_BATCH_BODY (16 * DEV_KIB)
#define DEV_BATCH_BULK (64 * DEV_KIB)

typedef struct dev_parcel dev_parcel_t;

/* It points to itself, so it cannot be moved. */
typedef struct {
    /* So far. A lent write counts a command for each chunk that the wire will carry. */
    uint64_t commands, bytes_written;

    /* The rest is private. */
    dev_writer_t body;
    size_t bulk_size;
    STAILQ_HEAD(, dev_parcel) backlog;
    size_t backlog_count;
    char body_bytes[DEV_MAX_BODY];
    char bulk_bytes[DEV_BATCH_BULK];
} dev_outbox_t;

void dev_outbox_init(dev_outbox_t *outbox);
void dev_outbox_destroy(dev_outbox_t *outbox);

/* Whether the open batch has room for that many more bytes. An empty one takes any body that the
 * wire does. */
bool dev_outbox_fits(const dev_outbox_t *outbox, size_t body_size, size_t bulk_size);

/* Whether the open batch holds anything. */
bool dev_outbox_is_open(const dev_outbox_t *outbox);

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

/* Gives the stream the next message of a backlog that is not empty. */
dev_status_t dev_outbox_feed(dev_outbox_t *outbox, dev_stream_t *stream, dev_error_t *err);

/* Sealed batches and lent writes. */
size_t dev_outbox_backlog(const dev_outbox_t *outbox);

#endif
