/* The table of connections, and the limits on their number. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "proto/base/array.h"
#include "proto/base/clock.h"
#include "proto/transport/endpoint.h"
#include "server/front/admission/connections/connections_private.h"

/* libzmq stops accepting once the front is 1,001 events behind, so with this many descriptors to
 * spare no burst can exhaust them. */
#define SPARE_DESCRIPTORS 1200
#define OWN_DESCRIPTORS   32
#define LOBBY             16 /* connections past the limit, which can be told so */

#define PURGE_REST_NS                                                                              \
    10000 /* for each connection looked at, so refusals cannot keep the front busy */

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
    };
    TAILQ_INIT(&connections->strangers);
    TAILQ_INIT(&connections->known);
    connections_memory_open(connections);
}

/* ---- The table ---- */

connection_t *connections_find(const connections_t *connections, int descriptor)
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
    if (connections->loop)
        connections_memory_close(connections);
}

static bool make_room(connections_t *connections, size_t index)
{
    size_t old = connections->capacity;
    if (!DEV_ARRAY_RESERVE(connections->by_descriptor, connections->capacity, index + 1))
        return false;
    memset(connections->by_descriptor + old, 0, (connections->capacity - old) * sizeof(void *));
    return true;
}

static ino_t inode_of(int descriptor)
{
    struct stat file;
    return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

bool connections_forget_if_gone(connections_t *connections, connection_t *connection)
{
    bool gone = inode_of(connection->descriptor) != connection->inode;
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

/* libzmq may close the descriptor at any moment, so the check and the shutdown are made on a copy
 * if one can be had. */
bool connections_cut(connections_t *connections, connection_t *connection)
{
    int copy = fcntl(connection->descriptor, F_DUPFD_CLOEXEC, 0);
    int descriptor = copy >= 0 ? copy : connection->descriptor;
    bool there = inode_of(descriptor) == connection->inode && break_off(descriptor);
    if (copy >= 0)
        close(copy);
    forget(connections, connection);
    return there;
}

/* ---- Whose they are ---- */

static void set_known(connections_t *connections, connection_t *connection, bool known)
{
    if (connection->known == known)
        return;
    TAILQ_REMOVE(known ? &connections->strangers : &connections->known, connection, link);
    TAILQ_INSERT_TAIL(known ? &connections->known : &connections->strangers, connection, link);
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
    for (connection_t *at = TAILQ_FIRST(&connections->strangers), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        if (connections->loop->now_ns >= at->dismiss_ns)
            connections_cut(connections, at);
        else
            connections->dismiss_ns = DEV_MIN(connections->dismiss_ns, at->dismiss_ns);
    }
}

void connections_on_tick(connections_t *connections)
{
    if (connections->loop->now_ns >= connections->dismiss_ns)
        dismiss(connections);
    loop_tick_by(connections->loop, connections->dismiss_ns);
    connections_memory_on_tick(connections);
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
        connections_forget_if_gone(connections, at);
    }
    return check_room(connections, user, &ignored) == DEV_OK;
}

static void note_refusal(connections_t *connections, const dev_error_t *why)
{
    connections->refused++;
    if (log_ration_take(&connections->log, "refused connections"))
        log_line(LOG_WARNING, "refused a connection: %s", why->message);
}

/* The oldest stranger gives way, so that a crowd that never speaks keeps no real client out. */
static void enforce_limit(connections_t *connections)
{
    dev_error_t why;
    while (connections->count > connections->limit + LOBBY) {
        say_full(connections, &why);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a cut one leaves the list */
        if (connections_cut(connections, TAILQ_FIRST(&connections->strangers)))
            note_refusal(connections, &why);
    }
}

dev_status_t connections_admit(connections_t *connections, int descriptor, dev_error_t *err)
{
    const connection_t *connection = connections_find(connections, descriptor);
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
        forget(connections, connections_find(connections, event.value));
        if (event.kind == ZMQ_EVENT_ACCEPTED) {
            gate_on_accept(connections->gate, event.value);
            add(connections, event.value);
        } else {
            relays_on_disconnection(connections->relays, event.value);
        }
        stranded_look_soon(connections);
        if (i % LOBBY == 0)
            enforce_limit(connections);
    }
    enforce_limit(connections);
}

void connections_on_take(connections_t *connections, const dev_sender_t *sender)
{
    connection_t *connection = sender ? connections_find(connections, sender->descriptor) : NULL;
    if (sender && (!connection || !connection->known)) {
        connections_on_events(connections); /* the message may have overtaken some */
        connection = connections_find(connections, sender->descriptor);
    }
    connections_memory_on_take(connections, connection, sender);
    if (connection)
        connection->unread_looks = 0;
}

void connections_on_sender(connections_t *connections, const dev_sender_t *sender)
{
    connection_t *connection = connections_find(connections, sender->descriptor);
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
