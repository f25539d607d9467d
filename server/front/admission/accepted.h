/* The identity of each accepted connection, for listeners whose handshake cannot give one: libzmq's
 * authentication request names neither the peer's port nor the descriptor.
 *
 * A message does name its descriptor, but by the time that it is read, that may be another user's.
 * So connections are numbered, and a handshake is given the count so far, which its messages then
 * carry. The sender is the last connection on that descriptor whose number is within that count:
 * the sender was counted before its handshake ended, and any successor was accepted after. */
#ifndef DEV_SERVER_FRONT_ADMISSION_ACCEPTED_H
#define DEV_SERVER_FRONT_ADMISSION_ACCEPTED_H

#include "proto/transport/message.h"

#define ACCEPTED_KEPT 1024 /* closed connections whose last messages can still be identified */

typedef struct {
    uint64_t number; /* from 1 */
    int descriptor;
    dev_identity_t identity; /* "" until its owner sets it */
} accepted_entry_t;

/* Zeroed, it is empty. */
typedef struct {
    uint64_t count;

    /* The rest is private. */
    accepted_entry_t *by_descriptor;
    size_t capacity;
    accepted_entry_t replaced[ACCEPTED_KEPT];
} accepted_t;

/* Entries stay in place until the next add. NULL if the host is out of memory. */
accepted_entry_t *accepted_add(accepted_t *accepted, int descriptor);

/* The connection that had the descriptor when the count was `count`. NULL if it is forgotten. */
accepted_entry_t *accepted_find(accepted_t *accepted, int descriptor, uint64_t count);

void accepted_destroy(accepted_t *accepted);

#endif
