/* What a worker sends on its ticket socket, and what comes back for a claim. */
#ifndef DEV_SERVER_TICKET_H
#define DEV_SERVER_TICKET_H

#include "proto/base/clock.h"
#include "proto/base/fd_socket.h"
#include "proto/transport/message.h"
#include "server/user.h"

#define TICKET_LIFE_NS (60 * DEV_S)

typedef struct {
    enum {
        TICKET_OFFER, /* with a channel's descriptors. Closing its other end withdraws the offer */
        TICKET_CLAIM, /* with a socket, which gets a byte and those descriptors, or is just closed
                       */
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
