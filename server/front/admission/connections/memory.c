/* Finds the connections that make libzmq hold memory: by an endless message, or unread answers. */
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/wire/wire.h"
#include "server/front/admission/connections/connections_private.h"

#define MAX_UNFINISHED DEV_MIB /* three times the largest message */

#define FRAME_OVERHEAD 42 /* at most, on the wire: ZMTP's 9 bytes and CURVE's 33 */

/* Connections are swept when the process has grown, which is cheap to look at, and now and then. */
#define LOOK_CPU_US  5000
#define VERDICT_NS   (2 * DEV_MS)
#define SWEEP_NS     DEV_S
#define GROWTH_BYTES DEV_MIB

/* The ROUTER serves its peers in turn, and learns of new input at least once in this many takes. */
#define COMMAND_TAKES 200

#define UNREAD_STEP  (256 * DEV_KIB) /* of answers, between looks at whether the socket has room */
#define UNREAD_STEPS 8
#define ANSWER_COST  256

void connections_memory_open(connections_t *connections)
{
    connections->memory_file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    connections->verdict_ns = connections->trim_ns = DEV_NEVER;
    setitimer(ITIMER_PROF, &(struct itimerval){{0, LOOK_CPU_US}, {0, LOOK_CPU_US}}, NULL);
}

void connections_memory_close(connections_t *connections)
{
    if (connections->memory_file >= 0)
        close(connections->memory_file);
}

static void expel(connections_t *connections, connection_t *connection, const char *why)
{
    dev_text_t peer = connections_peer(connection->descriptor);
    if (!connections_cut(connections, connection))
        return;
    connections->misbehaved++;
    connections->trim_ns = DEV_MIN(connections->trim_ns, connections->loop->now_ns + SWEEP_NS);
    loop_tick_by(connections->loop, connections->trim_ns);
    if (log_ration_take(&connections->log, "refused connections"))
        log_about((log_subject_t){.peer = peer.text}, LOG_WARNING, "cut off a client that %s", why);
}

void connections_memory_on_take(connections_t *connections, connection_t *connection,
                                const dev_sender_t *sender)
{
    /* With nothing waiting, every peer has had its turn. */
    connections->turns += sender ? 1 : connections->count + COMMAND_TAKES;
    if (!sender || !connection)
        return;
    connection->finished_bytes += sender->bytes + sender->frames * FRAME_OVERHEAD;
    connection->verdict_turn = 0;
}

void connections_on_answer(connections_t *connections, int descriptor, size_t bytes)
{
    connection_t *connection = connections_find(connections, descriptor);
    if (!connection || (connection->answered += bytes + ANSWER_COST) < UNREAD_STEP)
        return;
    connection->answered = 0;
    struct pollfd room = {.fd = descriptor, .events = POLLOUT};
    connection->full_steps = poll(&room, 1, 0) == 0 ? connection->full_steps + 1 : 0;
    if (connection->full_steps == UNREAD_STEPS)
        expel(connections, connection, "keeps asking and reads no answers");
}

/* libzmq shows nothing of a message until its last frame. But bytes that it has read, and that
 * became no message though the ROUTER gave their connection a turn, are all one unfinished one. */
static void examine(connections_t *connections, connection_t *connection)
{
    if (connections_forget_if_gone(connections, connection))
        return;
    /* Frames are credited with more than their overhead, which must not be saved up. */
    meter_reading_t bytes = meter_read(&connection->meter, connection->descriptor);
    connection->finished_bytes = DEV_MIN(connection->finished_bytes, bytes.most);
    if (bytes.least <= connection->finished_bytes + MAX_UNFINISHED)
        return;
    connections->verdict_ns = connections->loop->now_ns + VERDICT_NS;
    if (!connection->verdict_turn)
        connection->verdict_turn = connections->turns + 2 * (connections->count + COMMAND_TAKES);
    else if (connections->turns >= connection->verdict_turn)
        expel(connections, connection, "sent a message that passed 1 MiB without ending");
}

static void sweep(connections_t *connections)
{
    connections->verdict_ns = DEV_NEVER;
    for (size_t i = 0; i < connections->capacity; i++)
        if (connections->by_descriptor[i])
            examine(connections, connections->by_descriptor[i]);
    connections->sweep_ns = connections->loop->now_ns + SWEEP_NS;
    loop_tick_by(connections->loop, connections->verdict_ns);
}

/* Since the last time that it had, or since its low point. Without /proc, always. */
static bool process_has_grown(connections_t *connections)
{
    char text[128] = "";
    if (pread(connections->memory_file, text, sizeof text - 1, 0) <= 0)
        return true;
    uint64_t pages = strtoull(text + strcspn(text, " "), NULL, 10);
    bool grown = pages > connections->resident_pages + GROWTH_BYTES / (size_t)getpagesize();
    if (grown || pages < connections->resident_pages)
        connections->resident_pages = pages;
    return grown;
}

void connections_on_signal(connections_t *connections)
{
    if (process_has_grown(connections) || connections->loop->now_ns >= connections->sweep_ns)
        sweep(connections);
}

void connections_memory_on_tick(connections_t *connections)
{
    int64_t now = connections->loop->now_ns;
    if (now >= connections->trim_ns) {
        malloc_trim(0);
        connections->trim_ns = DEV_NEVER;
    }
    if (now >= connections->verdict_ns)
        sweep(connections);
    loop_tick_by(connections->loop, DEV_MIN(connections->verdict_ns, connections->trim_ns));
}
