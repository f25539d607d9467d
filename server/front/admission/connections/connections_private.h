/* What the files behind connections.h share. */
#ifndef DEV_SERVER_FRONT_ADMISSION_CONNECTIONS_CONNECTIONS_PRIVATE_H
#define DEV_SERVER_FRONT_ADMISSION_CONNECTIONS_CONNECTIONS_PRIVATE_H

#include "server/front/admission/connections/connections.h"
#include "server/front/admission/connections/meter.h"

struct connection {
    TAILQ_ENTRY(connection) link;
    int descriptor;
    ino_t inode; /* tells it from the descriptor's next use */
    bool known;
    dev_identity_t identity; /* "" until it speaks */
    user_t user;
    int64_t dismiss_ns; /* when it ends, if its user is not admitted */

    meter_t meter;
    uint64_t finished_bytes; /* how much of the meter its messages account for */
    uint64_t verdict_turn;   /* a suspect that has delivered nothing by then is guilty; else 0 */
    size_t answered;
    unsigned full_steps;
    unsigned unread_looks; /* in a row, since its last message */
};

/* NULL if there is none. */
connection_t *connections_find(const connections_t *connections, int descriptor);

/* A connection that another with its routing id replaces leaves no event. Returns whether this one
 * was such, and is now freed. */
bool connections_forget_if_gone(connections_t *connections, connection_t *connection);

/* Frees the connection, and returns whether it was still there to end. */
bool connections_cut(connections_t *connections, connection_t *connection);

void stranded_look_soon(connections_t *connections);

void connections_memory_open(connections_t *connections);
void connections_memory_close(connections_t *connections);
void connections_memory_on_tick(connections_t *connections);

/* `sender` is NULL if no message was waiting, and `connection` also if the sender's has gone. */
void connections_memory_on_take(connections_t *connections, connection_t *connection,
                                const dev_sender_t *sender);

#endif
