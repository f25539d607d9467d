/* Finds the connections that libzmq will never close.
 *
 * Once a new connection has taken over a routing id, libzmq stops reading the old one at its next
 * message, and so never sees it end. Only closing its listener frees it. */
#include <poll.h>

#include "proto/base/clock.h"
#include "server/front/admission/connections/connections_private.h"

#define LOOK_NS        DEV_S
#define STRANDED_LOOKS 3
#define MOST_STRANDED  32 /* fewer than the spare descriptors */

void stranded_look_soon(connections_t *connections)
{
    connections->look_ns = DEV_MIN(connections->look_ns, connections->loop->now_ns + LOOK_NS);
    loop_tick_by(connections->loop, connections->look_ns);
}

/* A live connection's input, or its end, does not wait long without a message coming of it. */
static void look_at(connections_t *connections, connection_t *connection)
{
    struct pollfd input = {connection->descriptor, POLLIN, 0};
    if (connections_forget_if_gone(connections, connection))
        return;
    if (poll(&input, 1, 0) <= 0)
        connection->unread_looks = 0;
    else if (++connection->unread_looks < STRANDED_LOOKS)
        stranded_look_soon(connections);
    else if (connections_cut(connections, connection))
        connections->stranded++;
}

bool connections_want_new_listeners(connections_t *connections)
{
    if (connections->loop->now_ns < connections->look_ns) {
        loop_tick_by(connections->loop, connections->look_ns);
        return false;
    }
    connections->look_ns = DEV_NEVER;
    connections_on_events(connections);
    for (size_t i = 0; i < connections->capacity; i++)
        if (connections->by_descriptor[i])
            look_at(connections, connections->by_descriptor[i]);
    if (connections->stranded < (connections->count ? MOST_STRANDED : 1))
        return false;
    log_line(LOG_INFO, "listening afresh to free %zu dead connections; %zu others will reconnect",
             connections->stranded, connections->count);
    connections->stranded = 0;
    stranded_look_soon(connections);
    return true;
}
