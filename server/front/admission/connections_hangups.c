/* Keeps a client's new connection from replacing one that libzmq has yet to find broken.
 *
 * libzmq stops reading a replaced connection, and never closes or frees one that breaks while it is
 * not reading it. Every handshake passes the gate, so it can wait there until the old one has gone.
 */
#include <poll.h>

#include "proto/clock.h"
#include "server/front/admission/connections_private.h"

#define PATIENCE_NS DEV_S /* well within a handshake's time */
#define AT_ONCE     64

/* Looks at the next few, and moves *next past them. */
static bool any_has_hung_up(connections_t *connections, connection_t **next, bool give_up)
{
    connection_t *group[AT_ONCE];
    struct pollfd polls[AT_ONCE];
    size_t count = 0;
    for (; *next && count < AT_ONCE; *next = TAILQ_NEXT(*next, link), count++) {
        group[count] = *next;
        polls[count] = (struct pollfd){(*next)->descriptor, POLLRDHUP, 0};
    }
    bool any = false;
    poll(polls, count, 0);
    for (size_t i = 0; i < count; i++) {
        if (!polls[i].revents || group[i]->given_up ||
            connections_forget_if_gone(connections, group[i]))
            continue;
        group[i]->given_up = give_up;
        any = true;
    }
    return any;
}

bool connections_hold_handshakes(connections_t *connections)
{
    int64_t now = connections->loop->now_ns;
    if (!connections->hold_end_ns)
        connections->hold_end_ns = now + PATIENCE_NS;
    bool give_up = now >= connections->hold_end_ns, any = false;
    for (connection_t *next = TAILQ_FIRST(&connections->known); next;)
        any |= any_has_hung_up(connections, &next, give_up);
    if (any && !give_up) {
        loop_tick_by(connections->loop, now + DEV_MS);
        return true;
    }
    connections->hold_end_ns = 0;
    return false;
}
