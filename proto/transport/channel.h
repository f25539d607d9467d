/* A channel joins a session's client side to its worker: a size-sealed memfd with a ring of records
 * each way, and a socket pair that is both doorbell and death notice.
 *
 * Each end treats the shared memory as hostile. It keeps its own positions privately and checks
 * the peer's, so a record always lies inside the ring; but the peer may still change a record's
 * bytes, so copy a body out before decoding it. One thread owns an end. Nothing here blocks. */
#ifndef DEV_PROTO_TRANSPORT_CHANNEL_H
#define DEV_PROTO_TRANSPORT_CHANNEL_H

#include "proto/base/error.h"

typedef struct dev_channel dev_channel_t;

/* The body and the bulk of one message, in a ring or in someone else's memory. */
typedef struct {
    char *body, *bulk;
    size_t body_size, bulk_size;
} dev_record_t;

/* Of the shared memory. A client and a daemon that differ in it keep to ZeroMQ. */
#define DEV_CHANNEL_LAYOUT 1

enum { DEV_CHANNEL_MEMORY, DEV_CHANNEL_BELL, DEV_CHANNEL_FDS };

/* Makes one end. The caller passes `out_peer_fds` to the other process, then closes them. */
dev_status_t dev_channel_create(dev_channel_t **out_channel, int out_peer_fds[DEV_CHANNEL_FDS],
                                dev_error_t *err);

/* Makes the other end. Takes the descriptors over, on failure too. */
dev_status_t dev_channel_attach(const int fds[DEV_CHANNEL_FDS], dev_channel_t **out_channel,
                                dev_error_t *err);

/* The end that made a channel may lend itself, unused, to a third process, which borrows it as
 * another would attach. The lender keeps the descriptors, and then neither sends nor receives. It
 * holds one of them only for this, so it says when the chance has passed. */
bool dev_channel_lendable(const dev_channel_t *channel, int out_fds[DEV_CHANNEL_FDS]);
void dev_channel_end_lending(dev_channel_t *channel);
dev_status_t dev_channel_borrow(const int fds[DEV_CHANNEL_FDS], dev_channel_t **out_channel,
                                dev_error_t *err);

/* Breaks the channel for everyone who holds an end. Destroying an end does that too. The child of a
 * fork() has no mapping, and may only close the bell. */
void dev_channel_hang_up(dev_channel_t *channel);
void dev_channel_destroy(dev_channel_t **channel);

/* Finds room for a record within the wire's limits, or returns false. The caller fills it and
 * commits it, or else forgets it. */
bool dev_channel_reserve(dev_channel_t *channel, size_t body_size, size_t bulk_size,
                         dev_record_t *out_record);
void dev_channel_commit(dev_channel_t *channel);

/* The oldest record, if there is one. It stays in the ring until it is released. */
bool dev_channel_peek(dev_channel_t *channel, dev_record_t *out_record);
void dev_channel_release(dev_channel_t *channel);

/* Asks the peer, past all the records that wait, to drop the ops that it has not started among the
 * commands up to that number. The second gives the peer's latest such number, or 0. */
void dev_channel_cancel(dev_channel_t *channel, uint64_t last_command);
uint64_t dev_channel_cancelled(const dev_channel_t *channel);

/* Asks the peer to start nothing more for now, or to go on. The second gives the peer's wish. */
void dev_channel_pause(dev_channel_t *channel, bool paused);
bool dev_channel_paused(dev_channel_t *channel);

/* Whether the peer has gone or has damaged the rings. */
bool dev_channel_broken(const dev_channel_t *channel);

/* Whether the latest peek or reserve that failed may now succeed. */
bool dev_channel_has_news(const dev_channel_t *channel);

/* Asks for the bell to ring on such news. False if there is some already: try again instead of
 * sleeping. */
bool dev_channel_arm(dev_channel_t *channel);

/* The descriptor to sleep on, and what to call when it is readable. */
int dev_channel_bell(const dev_channel_t *channel);
void dev_channel_answer_bell(dev_channel_t *channel);

/* Gives back the pages of each ring that is empty. Returns whether the outgoing one was. */
bool dev_channel_trim(dev_channel_t *channel);

#endif
