#include "server/front/connections.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
#include <zmq.h>

#include "proto/clock.h"
#include "proto/endpoint.h"
#include "proto/wire.h"
#include "server/front/meter.h"

/* libzmq stops accepting once the front is 1,001 events behind, so with this many descriptors to
 * spare no burst can exhaust them. */
#define SPARE_DESCRIPTORS 1200
#define OWN_DESCRIPTORS   32
#define LOBBY             16 /* connections past the limit, which can be told so */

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

struct connection {
    TAILQ_ENTRY(connection) link;
    int descriptor;
    ino_t inode; /* tells it from the descriptor's next use */
    bool known;
    meter_t meter;
    uint64_t finished_bytes; /* how much of the meter its messages account for */
    uint64_t verdict_turn;   /* a suspect that has delivered nothing by then is guilty; else 0 */
    size_t answered;
    unsigned full_steps;
};

void connections_open(connections_t *connections, dev_socket_t *router, relays_t *relays,
                      uint64_t max_connections)
{
    /* A connection takes one descriptor, and its session another. */
    long files = sysconf(_SC_OPEN_MAX);
    long left = files - DEV_MIN(files / 4, SPARE_DESCRIPTORS) - OWN_DESCRIPTORS;
    uint64_t room = (uint64_t)DEV_MAX(left / 2, 1);
    *connections = (connections_t){
        .limit = DEV_MIN(max_connections, room),
        .limited_by =
            room < max_connections ? "its limit of open files ('ulimit -Hn')" : "--max-connections",
        .router = router,
        .relays = relays,
        .loop = relays->loop,
        .memory_file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC),
        .verdict_ns = DEV_NEVER,
        .trim_ns = DEV_NEVER,
    };
    TAILQ_INIT(&connections->strangers);
    TAILQ_INIT(&connections->known);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, LOOK_CPU_US}, {0, LOOK_CPU_US}}, NULL);
}

/* ---- The table ---- */

static connection_t *find(const connections_t *connections, int descriptor)
{
    return (size_t)descriptor < connections->capacity ? connections->by_descriptor[descriptor]
                                                      : NULL;
}

static void forget(connections_t *connections, connection_t *connection)
{
    if (!connection)
        return;
    TAILQ_REMOVE(connection->known ? &connections->known : &connections->strangers, connection,
                 link);
    connections->by_descriptor[connection->descriptor] = NULL;
    connections->known_count -= connection->known;
    connections->count--;
    free(connection);
}

void connections_close(connections_t *connections)
{
    for (size_t i = 0; i < connections->capacity; i++)
        forget(connections, connections->by_descriptor[i]);
    free(connections->by_descriptor);
    if (connections->loop && connections->memory_file >= 0)
        close(connections->memory_file);
}

static bool make_room(connections_t *connections, size_t index)
{
    size_t old = connections->capacity, capacity = 2 * index + 64;
    if (index < old)
        return true;
    connection_t **grown = realloc(connections->by_descriptor, capacity * sizeof *grown);
    if (!grown)
        return false;
    memset(grown + old, 0, (capacity - old) * sizeof *grown);
    connections->by_descriptor = grown;
    connections->capacity = capacity;
    return true;
}

static ino_t inode_of(int descriptor)
{
    struct stat file;
    return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

static void add(connections_t *connections, int descriptor)
{
    connection_t *connection = calloc(1, sizeof *connection);
    if (!connection || !make_room(connections, (size_t)descriptor) ||
        !meter_start(&connection->meter, descriptor)) {
        free(connection);
        return;
    }
    connection->descriptor = descriptor;
    connection->inode = inode_of(descriptor);
    connections->by_descriptor[descriptor] = connection;
    TAILQ_INSERT_TAIL(&connections->strangers, connection, link);
    connections->count++;
}

/* A reset, where TCP has one: after a mere shutdown libzmq would still read all that has arrived,
 * and a peer that is waiting for room to send would not be told. */
static bool break_off(int descriptor)
{
    struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    return connect(descriptor, &nowhere, sizeof nowhere) == 0 ||
           shutdown(descriptor, SHUT_RDWR) == 0;
}

/* Forgets the connection, and returns whether it was still there to end. libzmq may close its
 * descriptor at any moment, so the check and the shutdown are made on a copy if one can be had. */
static bool shut_down(connections_t *connections, connection_t *connection)
{
    int copy = fcntl(connection->descriptor, F_DUPFD_CLOEXEC, 0);
    int descriptor = copy >= 0 ? copy : connection->descriptor;
    bool there = inode_of(descriptor) == connection->inode && break_off(descriptor);
    if (copy >= 0)
        close(copy);
    forget(connections, connection);
    return there;
}

/* ---- Their number ---- */

static dev_status_t refuse(connections_t *connections, dev_error_t *err)
{
    dev_error_set(
        err, DEV_ERR_LIMIT,
        "the daemon has all the %zu connections that %s allows: close some, or raise that",
        connections->limit, connections->limited_by);
    connections->refused++;
    if (log_ration_take(&connections->log, "refused connections"))
        log_line(LOG_WARNING, "refused a connection: %s", err->message);
    return DEV_ERR_LIMIT;
}

/* The oldest stranger gives way, so that a crowd that never speaks keeps no real client out. */
static void enforce_limit(connections_t *connections)
{
    dev_error_t unsent;
    while (connections->count > connections->limit + LOBBY)
        if (shut_down(connections, TAILQ_FIRST(&connections->strangers)))
            refuse(connections, &unsent);
}

dev_status_t connections_admit(connections_t *connections, int descriptor, dev_error_t *err)
{
    const connection_t *connection = find(connections, descriptor);
    return !connection || connection->known ? DEV_OK : refuse(connections, err);
}

void connections_on_events(connections_t *connections)
{
    dev_socket_event_t event;
    for (unsigned i = 1; dev_socket_next_event(connections->router, &event); i++) {
        forget(connections, find(connections, event.value));
        if (event.kind == ZMQ_EVENT_ACCEPTED)
            add(connections, event.value);
        else
            relays_on_disconnection(connections->relays, event.value);
        if (i % LOBBY == 0)
            enforce_limit(connections);
    }
    enforce_limit(connections);
}

/* ---- What they hold ---- */

dev_text_t connections_peer(int descriptor)
{
    dev_text_t out = {"an unknown address"};
    dev_sockaddr_t address = {.size = sizeof address.as};
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getpeername(descriptor, &address.as.any, &address.size) != 0)
        return out;
    if (address.as.any.sa_family != AF_UNIX) {
        dev_endpoint_t endpoint = dev_endpoint_of(&address);
        snprintf(out.text, sizeof out.text, "%.100s",
                 dev_endpoint_text(&endpoint).text + strlen("tcp://"));
    } else if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
        snprintf(out.text, sizeof out.text, "uid %u, pid %d", peer.uid, peer.pid);
    }
    return out;
}

static void expel(connections_t *connections, connection_t *connection, const char *why)
{
    dev_text_t peer = connections_peer(connection->descriptor);
    if (!shut_down(connections, connection))
        return;
    connections->expelled++;
    connections->trim_ns = DEV_MIN(connections->trim_ns, connections->loop->now_ns + SWEEP_NS);
    loop_tick_by(connections->loop, connections->trim_ns);
    if (log_ration_take(&connections->log, "refused connections"))
        log_about((log_subject_t){.peer = peer.text}, LOG_WARNING, "cut off a client that %s", why);
}

void connections_on_take(connections_t *connections, const dev_sender_t *sender)
{
    /* With nothing waiting, every peer has had its turn. */
    connections->turns += sender ? 1 : connections->count + COMMAND_TAKES;
    if (!sender)
        return;
    connection_t *connection = find(connections, sender->descriptor);
    if (!connection || !connection->known)
        connections_on_events(connections); /* the message may have overtaken some */
    if (!(connection = find(connections, sender->descriptor)))
        return;
    connection->finished_bytes += sender->bytes + sender->frames * FRAME_OVERHEAD;
    connection->verdict_turn = 0;
    if (connection->known || connections->known_count == connections->limit)
        return;
    TAILQ_REMOVE(&connections->strangers, connection, link);
    TAILQ_INSERT_TAIL(&connections->known, connection, link);
    connection->known = true;
    connections->known_count++;
}

void connections_on_answer(connections_t *connections, int descriptor, size_t bytes)
{
    connection_t *connection = find(connections, descriptor);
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
    if (inode_of(connection->descriptor) != connection->inode) {
        forget(connections, connection); /* one that was replaced by its own id leaves no event */
        return;
    }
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

void connections_on_tick(connections_t *connections)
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
