#include "server/front/admission/connections.h"

#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>
#include <zmq.h>

#include "proto/base/array.h"
#include "proto/base/clock.h"
#include "proto/transport/endpoint.h"
#include "proto/wire/wire.h"
#include "server/front/admission/meter.h"

/* libzmq stops accepting once the front is 1,001 events behind, so with this many descriptors to
 * spare no burst can exhaust them. */
#define SPARE_DESCRIPTORS 1200
#define OWN_DESCRIPTORS   32
#define EXTRA_CONNECTIONS 16 /* connections past the limit, which can be told so */

/* The pause between searches for dead connections, for each one looked at, so that refusals cannot
 * keep the front busy. */
#define PURGE_REST_NS 10000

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
    uint64_t deadline_turn;  /* it is closed if it has completed no message by this turn; else 0 */
    size_t answered;
    unsigned full_steps;
    unsigned unread_looks; /* in a row, since its last message */
};

/* ---- The table ---- */

/* NULL if there is none. */
static connection_t *find(const connections_t *connections, int descriptor)
{
    return (size_t)descriptor < connections->capacity ? connections->by_descriptor[descriptor]
                                                      : NULL;
}

static void forget(connections_t *connections, connection_t *connection)
{
    if (!connection)
        return;
    TAILQ_REMOVE(connection->known ? &connections->known : &connections->pending, connection, link);
    connections->by_descriptor[connection->descriptor] = NULL;
    connections->known_count -= connection->known;
    connections->count--;
    free(connection);
}

static bool make_room(connections_t *connections, size_t index)
{
    size_t old = connections->capacity;
    if (!DEV_ARRAY_RESERVE(connections->by_descriptor, connections->capacity, index + 1))
        return false;
    memset(connections->by_descriptor + old, 0, (connections->capacity - old) * sizeof(void *));
    return true;
}

/* A connection that another with its routing id replaces leaves no event. Returns whether this one
 * was such, and is now freed. */
static bool forget_if_gone(connections_t *connections, connection_t *connection)
{
    bool gone = dev_socket_inode(connection->descriptor) != connection->inode;
    if (gone)
        forget(connections, connection);
    return gone;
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
    connection->dismiss_ns = DEV_NEVER;
    connection->inode = dev_socket_inode(descriptor);
    connections->by_descriptor[descriptor] = connection;
    TAILQ_INSERT_TAIL(&connections->pending, connection, link);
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

/* Frees the connection, and returns whether it was still there to end. libzmq may close the
 * descriptor at any moment, so the check and the shutdown are made on a copy if one can be had. */
static bool cut(connections_t *connections, connection_t *connection)
{
    int copy = fcntl(connection->descriptor, F_DUPFD_CLOEXEC, 0);
    int descriptor = copy >= 0 ? copy : connection->descriptor;
    bool there = dev_socket_inode(descriptor) == connection->inode && break_off(descriptor);
    if (copy >= 0)
        close(copy);
    forget(connections, connection);
    return there;
}

/* ---- Stranded connections ---- */

/* Finds the connections that libzmq will never close.
 *
 * Once a new connection has taken over a routing id, libzmq stops reading the old one at its next
 * message, and so never sees it end. Only closing its listener frees it. */

#define LOOK_NS        DEV_S
#define STRANDED_LOOKS 3
#define MOST_STRANDED  32 /* fewer than the spare descriptors */

static void stranded_look_soon(connections_t *connections)
{
    connections->look_ns = DEV_MIN(connections->look_ns, connections->loop->now_ns + LOOK_NS);
    loop_tick_by(connections->loop, connections->look_ns);
}

/* A live connection's input, or its end, does not wait long without a message coming of it. */
static void look_at(connections_t *connections, connection_t *connection)
{
    struct pollfd input = {connection->descriptor, POLLIN, 0};
    if (forget_if_gone(connections, connection))
        return;
    if (poll(&input, 1, 0) <= 0)
        connection->unread_looks = 0;
    else if (++connection->unread_looks < STRANDED_LOOKS)
        stranded_look_soon(connections);
    else if (cut(connections, connection))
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

/* ---- Memory ---- */

/* Finds the connections that make libzmq hold memory: by an endless message, or unread answers. */

#define MAX_UNFINISHED DEV_MIB /* three times the largest message */

#define FRAME_OVERHEAD 42 /* at most, on the wire: ZMTP's 9 bytes and CURVE's 33 */

/* Connections are swept when the process has grown, which is cheap to look at, and now and then. */
#define LOOK_CPU_US  5000
#define RECHECK_NS   (2 * DEV_MS)
#define SWEEP_NS     DEV_S
#define GROWTH_BYTES DEV_MIB

/* The ROUTER serves its peers in turn, and learns of new input at least once in this many takes. */
#define COMMAND_TAKES 200

#define UNREAD_STEP  (256 * DEV_KIB) /* of answers, between looks at whether the socket has room */
#define UNREAD_STEPS 8
#define ANSWER_COST  256

static void cut_for_misuse(connections_t *connections, connection_t *connection, const char *why)
{
    dev_text_t peer = connections_peer(connection->descriptor);
    if (!cut(connections, connection))
        return;
    connections->misbehaved++;
    connections->trim_ns = DEV_MIN(connections->trim_ns, connections->loop->now_ns + SWEEP_NS);
    loop_tick_by(connections->loop, connections->trim_ns);
    if (log_ration_take(&connections->log, "refused connections"))
        log_about((log_subject_t){.peer = peer.text}, LOG_WARNING, "cut off a client that %s", why);
}

/* `sender` is NULL if no message was waiting, and `connection` also if the sender's has gone. */
static void count_take(connections_t *connections, connection_t *connection,
                       const dev_sender_t *sender)
{
    /* With nothing waiting, every peer has had its turn. */
    connections->turns += sender ? 1 : connections->count + COMMAND_TAKES;
    if (!sender || !connection)
        return;
    connection->finished_bytes += sender->bytes + sender->frames * FRAME_OVERHEAD;
    connection->deadline_turn = 0;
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
        cut_for_misuse(connections, connection, "keeps asking and reads no answers");
}

/* libzmq shows nothing of a message until its last frame. But bytes that it has read, and that
 * became no message though the ROUTER gave their connection a turn, are all one unfinished one. */
static void examine(connections_t *connections, connection_t *connection)
{
    if (forget_if_gone(connections, connection))
        return;
    /* Frames are credited with more than their overhead, which must not be saved up. */
    meter_reading_t bytes = meter_read(&connection->meter, connection->descriptor);
    connection->finished_bytes = DEV_MIN(connection->finished_bytes, bytes.most);
    if (bytes.least <= connection->finished_bytes + MAX_UNFINISHED)
        return;
    connections->recheck_ns = connections->loop->now_ns + RECHECK_NS;
    if (!connection->deadline_turn)
        connection->deadline_turn = connections->turns + 2 * (connections->count + COMMAND_TAKES);
    else if (connections->turns >= connection->deadline_turn)
        cut_for_misuse(connections, connection, "sent a message that passed 1 MiB without ending");
}

static void sweep(connections_t *connections)
{
    connections->recheck_ns = DEV_NEVER;
    for (size_t i = 0; i < connections->capacity; i++)
        if (connections->by_descriptor[i])
            examine(connections, connections->by_descriptor[i]);
    connections->sweep_ns = connections->loop->now_ns + SWEEP_NS;
    loop_tick_by(connections->loop, connections->recheck_ns);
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

static void check_memory(connections_t *connections)
{
    int64_t now = connections->loop->now_ns;
    if (now >= connections->trim_ns) {
        malloc_trim(0);
        connections->trim_ns = DEV_NEVER;
    }
    if (now >= connections->recheck_ns)
        sweep(connections);
    loop_tick_by(connections->loop, DEV_MIN(connections->recheck_ns, connections->trim_ns));
}

/* ---- Whose they are ---- */

static void set_known(connections_t *connections, connection_t *connection, bool known)
{
    if (connection->known == known)
        return;
    TAILQ_REMOVE(known ? &connections->pending : &connections->known, connection, link);
    TAILQ_INSERT_TAIL(known ? &connections->known : &connections->pending, connection, link);
    connection->known = known;
    connections->known_count = known ? connections->known_count + 1 : connections->known_count - 1;
}

/* One whose user is not admitted stays for a lease, in which its client can be told so. */
static void identify(connections_t *connections, connection_t *connection)
{
    dev_sender_t sender = {.identity = connection->identity};
    dev_error_t ignored;
    if (gate_identify(connections->gate, &sender, &connection->user, &ignored) == DEV_OK) {
        connection->dismiss_ns = DEV_NEVER;
        return;
    }
    set_known(connections, connection, false);
    connection->dismiss_ns =
        DEV_MIN(connection->dismiss_ns, connections->loop->now_ns + connections->relays->lease_ns);
    connections->dismiss_ns = DEV_MIN(connections->dismiss_ns, connection->dismiss_ns);
    loop_tick_by(connections->loop, connections->dismiss_ns);
}

void connections_review(connections_t *connections)
{
    for (size_t i = 0; i < connections->capacity; i++)
        if (connections->by_descriptor[i] && *connections->by_descriptor[i]->identity.text)
            identify(connections, connections->by_descriptor[i]);
}

static void dismiss(connections_t *connections)
{
    connections->dismiss_ns = DEV_NEVER;
    for (connection_t *at = TAILQ_FIRST(&connections->pending), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        if (connections->loop->now_ns >= at->dismiss_ns)
            cut(connections, at);
        else
            connections->dismiss_ns = DEV_MIN(connections->dismiss_ns, at->dismiss_ns);
    }
}

void connections_on_tick(connections_t *connections)
{
    if (connections->loop->now_ns >= connections->dismiss_ns)
        dismiss(connections);
    loop_tick_by(connections->loop, connections->dismiss_ns);
    check_memory(connections);
}

/* ---- Their number ---- */

static dev_status_t say_full(const connections_t *connections, dev_error_t *err)
{
    return dev_fail(
        err, DEV_ERR_LIMIT,
        "the daemon has all the %zu connections that %s allows: close some, or raise that",
        connections->limit, connections->limited_by);
}

static dev_status_t check_room(const connections_t *connections, const user_t *user,
                               dev_error_t *err)
{
    uint64_t limit = user->limits.user_connections, count = 0;
    for (connection_t *at = TAILQ_FIRST(&connections->known); at && limit;
         at = TAILQ_NEXT(at, link))
        count += strcmp(at->user.name, user->name) == 0;
    if (limit && count >= limit)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "%s has %" PRIu64 " connections, and the limit is %" PRIu64
                        " (--user-connections): close one",
                        user->name, count, limit);
    return connections->known_count < connections->limit ? DEV_OK : say_full(connections, err);
}

/* Connections that their own reconnects replaced must not keep anyone out. */
static bool find_room(connections_t *connections, const user_t *user)
{
    dev_error_t ignored;
    int64_t now = connections->loop->now_ns;
    bool room = check_room(connections, user, &ignored) == DEV_OK;
    if (room || now < connections->purge_ns)
        return room;
    connections->purge_ns = now + (int64_t)connections->known_count * PURGE_REST_NS;
    for (connection_t *at = TAILQ_FIRST(&connections->known), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        forget_if_gone(connections, at);
    }
    return check_room(connections, user, &ignored) == DEV_OK;
}

static void note_refusal(connections_t *connections, const dev_error_t *why)
{
    connections->refused++;
    if (log_ration_take(&connections->log, "refused connections"))
        log_line(LOG_WARNING, "refused a connection: %s", why->message);
}

/* The oldest connection that has sent nothing is closed, so that silent ones keep no real client
 * out. */
static void enforce_limit(connections_t *connections)
{
    dev_error_t why;
    while (connections->count > connections->limit + EXTRA_CONNECTIONS) {
        say_full(connections, &why);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a cut one leaves the list */
        if (cut(connections, TAILQ_FIRST(&connections->pending)))
            note_refusal(connections, &why);
    }
}

dev_status_t connections_admit(connections_t *connections, int descriptor, dev_error_t *err)
{
    const connection_t *connection = find(connections, descriptor);
    if (!connection || connection->known)
        return DEV_OK;
    dev_status_t status = check_room(connections, &connection->user, err);
    if (status != DEV_OK)
        note_refusal(connections, err);
    return status;
}

void connections_on_events(connections_t *connections)
{
    dev_socket_event_t event;
    for (unsigned i = 1; dev_socket_next_event(connections->router, &event); i++) {
        forget(connections, find(connections, event.value));
        if (event.kind == ZMQ_EVENT_ACCEPTED) {
            gate_on_accept(connections->gate, event.value);
            add(connections, event.value);
        } else {
            relays_on_disconnection(connections->relays, event.value);
        }
        stranded_look_soon(connections);
        if (i % EXTRA_CONNECTIONS == 0)
            enforce_limit(connections);
    }
    enforce_limit(connections);
}

void connections_on_take(connections_t *connections, const dev_sender_t *sender)
{
    connection_t *connection = sender ? find(connections, sender->descriptor) : NULL;
    if (sender && (!connection || !connection->known)) {
        connections_on_events(connections); /* the message may have overtaken some */
        connection = find(connections, sender->descriptor);
    }
    count_take(connections, connection, sender);
    if (connection)
        connection->unread_looks = 0;
}

void connections_on_sender(connections_t *connections, const dev_sender_t *sender)
{
    connection_t *connection = find(connections, sender->descriptor);
    if (!connection)
        return;
    /* Not only once: what came first may have been left by the descriptor's last use. */
    if (strcmp(connection->identity.text, sender->identity.text) != 0) {
        connection->identity = sender->identity;
        set_known(connections, connection, false);
        identify(connections, connection);
    }
    if (!connection->known && connection->dismiss_ns == DEV_NEVER)
        set_known(connections, connection, find_room(connections, &connection->user));
}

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

/* ---- The start and the end ---- */

void connections_open(connections_t *connections, dev_socket_t *router, relays_t *relays,
                      gate_t *gate, uint64_t max_connections)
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
        .gate = gate,
        .dismiss_ns = DEV_NEVER,
        .look_ns = DEV_NEVER,
        .recheck_ns = DEV_NEVER,
        .trim_ns = DEV_NEVER,
        .memory_file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC),
    };
    TAILQ_INIT(&connections->pending);
    TAILQ_INIT(&connections->known);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, LOOK_CPU_US}, {0, LOOK_CPU_US}}, NULL);
}

void connections_close(connections_t *connections)
{
    for (size_t i = 0; i < connections->capacity; i++)
        forget(connections, connections->by_descriptor[i]);
    free(connections->by_descriptor);
    if (connections->loop && connections->memory_file >= 0)
        close(connections->memory_file);
}
