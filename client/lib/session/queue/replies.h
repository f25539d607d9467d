/* The replies that a session awaits, oldest first, and what it has learned from those that came. */
#ifndef DEV_CLIENT_SESSION_QUEUE_REPLIES_H
#define DEV_CLIENT_SESSION_QUEUE_REPLIES_H

#include <devclient.h>

#include "client/lib/session/queue/outbox.h"

/* The session's device time at one point of its queue. */
typedef struct {
    uint64_t device_ns;
    uint64_t busy_spans; /* how many spans between clocks have held an op */
    char kernel[sizeof((dev_timing_t *)0)->kernel];
} dev_clock_reading_t;

/* An answer of any size, gathered from its chunks. Zeroed, it is empty. One that would pass the
 * limit, or the host's memory, fails its question and is left empty. */
typedef struct {
    char *data;
    size_t size, capacity;
} dev_document_t;

/* Above a module's most entries at their longest. */
#define DEV_MAX_DOCUMENT_BYTES (2048 * DEV_MIB)

/* Leaves it empty. */
void dev_document_destroy(dev_document_t *document);

/* Whatever it points to must stay in place until the reply is settled or abandoned. */
typedef struct {
    dev_command_code_t code;
    char *data;  /* a read's next byte; NULL discards the rest */
    size_t size; /* the bytes that a read still awaits */
    /* Any answer but a read's or a clock's goes to these two; NULL discards it. */
    dev_document_t *document;
    uint64_t *value;
    /* A clock's reading goes here. */
    dev_clock_reading_t *reading;
    /* A failure goes here while a call is waiting for it, and otherwise to the next wait. */
    dev_error_t *failure;
} dev_awaited_t;

/* Zeroed, it is empty. */
typedef struct {
    uint64_t bytes_read; /* so far */
    uint64_t issued;     /* the latest id */

    /* The rest is private. */
    dev_awaited_t *ring; /* by id, modulo the capacity */
    uint64_t capacity, settled;
    dev_clock_reading_t clock;
    dev_error_t unreported;
    uint64_t unreported_command;
} dev_replies_t;

void dev_replies_destroy(dev_replies_t *replies);

/* Gives the id for the command that is queued next. */
dev_status_t dev_replies_expect(dev_replies_t *replies, dev_awaited_t awaited, uint64_t *out_id,
                                dev_error_t *err);
bool dev_replies_settled(const dev_replies_t *replies, uint64_t id);

/* Nothing will be stored through that entry's pointers any more. */
void dev_replies_abandon(dev_replies_t *replies, uint64_t id);

/* Takes in one message. A failure means that the daemon broke the protocol. */
dev_status_t dev_replies_deliver(dev_replies_t *replies, const dev_record_t *piece,
                                 dev_reader_t *reader, dev_error_t *err);

/* The earliest failure that no call was waiting for, once; else DEV_OK. */
dev_status_t dev_replies_report(dev_replies_t *replies, dev_error_t *err);

#endif
