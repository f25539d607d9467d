#include "client/lib/connect/link.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/clock.h"

#define DEFAULT_TIMEOUT_MS 120000
#define CONNECT_NS         (5 * DEV_S)
#define CLOSE_LINGER_MS    500
#define DEFAULT_LEASE_NS   (5 * DEV_S)
#define LINK_DESCRIPTORS   9 /* of a context, its two threads, three sockets and the connection */

/* A wait is a series of plain blocking receives, which cost less than zmq_poll() on the socket and
 * its monitor together. The monitor is read between them. */
#define SLICE_MS         50
#define SENDING_SLICE_MS 1

#define FAILED_HANDSHAKE                                                                           \
    (ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL)
#define EVENTS                                                                                     \
    (ZMQ_EVENT_CONNECTED | ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |                \
     ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | FAILED_HANDSHAKE)

/* After this many failed handshakes the server's key is probably wrong, since that daemon only
 * hangs up. Not after a reset, which is what a daemon with too many connections sends. */
#define WRONG_KEY_HANDSHAKES 3

/* ---- Plain connections ---- */

/* ZMTP 3: a signature and the version, after which the listener names its mechanism. */
#define SIGNATURE    "\xff\0\0\0\0\0\0\0\1\x7f\3"
#define MECHANISM_AT 12

/* Returns 0, ETIMEDOUT or EINTR. */
static int await(dev_link_t *link, int fd, short events)
{
    struct pollfd item = {.fd = fd, .events = events};
    for (int ms = 0; poll(&item, 1, ms) <= 0;) {
        dev_error_t err;
        if (dev_link_wait_limit(link, &ms, &err) != DEV_OK)
            return err.status == DEV_ERR_INTERRUPTED ? EINTR : ETIMEDOUT;
    }
    return 0;
}

/* Returns 0 or an errno. The caller closes *out_fd if it is not negative. */
static int connect_to(dev_link_t *link, const dev_sockaddr_t *address, int *out_fd)
{
    int fd = socket(address->as.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    *out_fd = fd;
    if (fd < 0)
        return errno;
    int result = connect(fd, &address->as.any, address->size) == 0 ? 0 : errno;
    socklen_t size = sizeof result;
    if ((result == EINPROGRESS || result == EINTR) && (result = await(link, fd, POLLOUT)) == 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &result, &size);
    return result;
}

dev_status_t dev_link_dial(dev_link_t *link, const dev_sockaddr_t *address, bool *out_refused,
                           dev_error_t *err)
{
    const char *name = link->endpoint.text;
    int fd, result = connect_to(link, address, &fd);
    if (fd >= 0)
        close(fd);
    *out_refused = result == ECONNREFUSED || result == ENOENT;
    /* The second is an ipc listener whose backlog is full, the third one that hung up at once. */
    if (result == 0 || result == EAGAIN || result == ECONNRESET)
        return DEV_OK;
    if (result == EINTR)
        return dev_fail(err, DEV_ERR_INTERRUPTED, "interrupted while connecting to %s", name);
    if (*out_refused)
        return dev_fail(err, DEV_ERR_UNREACHABLE,
                        "nothing is listening at %s (%s): start devd there", name,
                        strerror(result));
    return dev_fail(err, DEV_ERR_UNREACHABLE, "cannot reach %s: %s", name, strerror(result));
}

static bool exchange(dev_link_t *link, int fd, char *out_greeting, size_t size)
{
    if (send(fd, SIGNATURE, sizeof SIGNATURE - 1, MSG_NOSIGNAL) < 0)
        return false;
    for (size_t filled = 0; filled < size;) {
        ssize_t got = await(link, fd, POLLIN) ? 0 : read(fd, out_greeting + filled, size - filled);
        if (got <= 0)
            return false;
        filled += (size_t)got;
    }
    return out_greeting[0] == SIGNATURE[0];
}

/* Reads which kind of handshake the listener offers. */
static dev_greeting_t read_greeting(dev_link_t *link, const dev_sockaddr_t *address)
{
    char greeting[MECHANISM_AT + sizeof "CURVE"];
    int fd;
    bool heard =
        connect_to(link, address, &fd) == 0 && exchange(link, fd, greeting, sizeof greeting);
    if (fd >= 0)
        close(fd);
    if (heard && memcmp(greeting + MECHANISM_AT, "CURVE", sizeof "CURVE") == 0)
        return DEV_GREETING_CURVE;
    if (heard && memcmp(greeting + MECHANISM_AT, "NULL", sizeof "NULL") == 0)
        return DEV_GREETING_PLAIN;
    return DEV_GREETING_NONE;
}

/* ---- The link ---- */

/* Asks for room for a few links, since other threads may be opening theirs. */
static dev_status_t check_descriptors(dev_error_t *err)
{
    if (dev_descriptors_spare(4 * LINK_DESCRIPTORS))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SYSTEM,
                    "the process is near its limit of %ld open files, and a connection takes %d: "
                    "close some sessions, or raise 'ulimit -n'",
                    sysconf(_SC_OPEN_MAX), LINK_DESCRIPTORS);
}

static dev_status_t set_keys(dev_socket_t *socket, const dev_key_pair_t *key,
                             const dev_key_t *server_key, dev_error_t *err)
{
    const size_t size = DEV_KEY_TEXT_BYTES;
    DEV_TRY(dev_socket_set_bytes(socket, ZMQ_CURVE_SERVERKEY, server_key->text, size, err));
    DEV_TRY(dev_socket_set_bytes(socket, ZMQ_CURVE_PUBLICKEY, key->public_key.text, size, err));
    return dev_socket_set_bytes(socket, ZMQ_CURVE_SECRETKEY, key->secret_key.text, size, err);
}

dev_status_t dev_link_attach(dev_link_t *link, const dev_sockaddr_t *address,
                             const dev_key_pair_t *key, const dev_key_t *server_key,
                             dev_error_t *err)
{
    link->address = *address;
    link->has_keys = key != NULL;

    /* ZMQ_IMMEDIATE stays off. It discards what has arrived unread when a connection ends, which is
     * often the daemon's reason for ending it; and the token and the sequence numbers already make
     * a stale send harmless. */
    const dev_socket_option_t options[] = {
        {ZMQ_LINGER, 0},
        {ZMQ_RECONNECT_IVL, 50},
        {ZMQ_RECONNECT_IVL_MAX, 500},
        {ZMQ_IPV6, address->as.any.sa_family == AF_INET6},
    };
    /* The same id on each new connection is how the daemon finds this client again. A first byte
     * of zero is reserved. */
    char id[17] = "c";
    DEV_TRY(dev_random_secret(id + 1, sizeof id - 1, err));
    DEV_TRY(dev_socket_open(ZMQ_DEALER, EVENTS, &link->socket, err));
    DEV_TRY(dev_socket_set(&link->socket, options, DEV_COUNT(options), err));
    DEV_TRY(dev_socket_set_bytes(&link->socket, ZMQ_ROUTING_ID, id, sizeof id, err));
    if (key)
        DEV_TRY(set_keys(&link->socket, key, server_key, err));
    dev_endpoint_t literal = dev_endpoint_of(address);
    if (TEMP_FAILURE_RETRY(zmq_connect(link->socket.handle, dev_endpoint_text(&literal).text)) != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "libzmq cannot connect to %s: %s", link->endpoint.text,
                        zmq_strerror(errno));
    return DEV_OK;
}

void dev_link_detach(dev_link_t *link)
{
    dev_close_on_fork_release(&link->close_on_fork);
    dev_socket_close(&link->socket);
    link->down_ns = link->slice_ms = 0;
    link->reconnects = link->failed_handshakes = 0;
    link->handshake_done = link->refused = link->was_reset = false;
    link->greeting = DEV_GREETING_NONE;
    *link->device = '\0';
}

/* libzmq mallocs every chunk. By default glibc would give that memory back to the kernel and fault
 * it in again many times a window, which costs a fifth of a download's speed. Freeing one block of
 * a window's size teaches it to keep that much, and unlike mallopt() overrides no one's settings.
 */
static void prime_allocator(void)
{
    void *volatile block = malloc(DEV_WINDOW);
    free(block);
}

dev_status_t dev_link_open(dev_link_t *link, const dev_connect_options_t *options,
                           dev_hello_t *hello, dev_error_t *err)
{
    *link = (dev_link_t){
        .process = dev_fork_count,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .interrupted = options->interrupted,
        .context = options->context,
        .lease_ns = DEFAULT_LEASE_NS,
    };
    dev_link_set_timeout(link, options->timeout_ms);
    link->deadline_ns = dev_now_ns() + DEV_MIN(link->timeout_ms * DEV_MS, CONNECT_NS);

    static pthread_once_t primed = PTHREAD_ONCE_INIT;
    pthread_once(&primed, prime_allocator);

    DEV_TRY(dev_reader_init(&link->reader, err));
    DEV_TRY(check_descriptors(err));
    return dev_link_pick_endpoint(link, options, hello, err);
}

bool dev_link_inherited(const dev_link_t *link)
{
    return link->process != dev_fork_count;
}

void dev_link_close(dev_link_t *link)
{
    dev_link_detach(link);
    dev_reader_destroy(&link->reader);
}

static dev_status_t timed_out(const dev_link_t *link, const char *cause, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_TIMEOUT, "timed out after %g s: %s %s", link->timeout_ms / 1e3,
                    cause, link->endpoint.text);
}

static dev_status_t ask_caller(const dev_link_t *link, dev_error_t *err)
{
    if (!link->interrupted || !link->interrupted(link->context))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INTERRUPTED, "interrupted while waiting for %s",
                    link->endpoint.text);
}

static dev_status_t await_lock(dev_link_t *link, int64_t deadline_ns, dev_error_t *err)
{
    for (int left_ms; (left_ms = dev_ms_until(deadline_ns)) > 0;) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        int64_t ns = until.tv_nsec + DEV_MIN(left_ms, SLICE_MS) * DEV_MS;
        until = (struct timespec){until.tv_sec + ns / DEV_S, ns % DEV_S};
        if (pthread_mutex_timedlock(&link->lock, &until) == 0)
            return DEV_OK;
        DEV_TRY(ask_caller(link, err));
    }
    return timed_out(link, "another thread holds the connection to", err);
}

dev_status_t dev_link_enter(dev_link_t *link, dev_error_t *err)
{
    if (dev_link_inherited(link))
        return dev_fail(err, DEV_ERR_FORKED,
                        "this connection belongs to the parent process: open another after fork()");
    int64_t deadline_ns = 0;
    if (pthread_mutex_trylock(&link->lock) != 0) {
        deadline_ns = dev_now_ns() + link->timeout_ms * DEV_MS;
        DEV_TRY(await_lock(link, deadline_ns, err));
    }
    link->deadline_ns = deadline_ns;
    return DEV_OK;
}

void dev_link_leave(dev_link_t *link)
{
    pthread_mutex_unlock(&link->lock);
}

void dev_link_set_timeout(dev_link_t *link, uint32_t timeout_ms)
{
    link->timeout_ms = timeout_ms ? timeout_ms : DEFAULT_TIMEOUT_MS;
}

dev_status_t dev_link_receive(dev_link_t *link, int flags, dev_message_t **out_message,
                              dev_error_t *err)
{
    dev_status_t status =
        dev_message_receive(link->socket.handle, flags, &link->reader, NULL, out_message, err);
    if (status != DEV_OK)
        dev_error_prefix(err, "a message from %s is unusable: ", link->endpoint.text);
    return status;
}

/* libzmq's events do not say reliably why a handshake failed, so the listener is asked what kind it
 * wants. Succeeds if a later handshake may work. */
static dev_status_t explain_failed_handshake(dev_link_t *link, dev_error_t *err)
{
    const char *name = link->endpoint.text;
    if (link->greeting == DEV_GREETING_NONE)
        link->greeting = read_greeting(link, &link->address);
    dev_greeting_t greeting = link->greeting;
    if (greeting == DEV_GREETING_CURVE && !link->has_keys)
        return dev_fail(err, DEV_ERR_DENIED,
                        "the daemon at %s wants a key: give --key and --server-key, or $DEVD_KEY "
                        "and $DEVD_SERVER_KEY",
                        name);
    if (greeting == DEV_GREETING_PLAIN && link->has_keys)
        return dev_fail(err, DEV_ERR_DENIED,
                        "the daemon at %s has no keys, so it cannot prove who it is: start it with "
                        "--key, or connect without keys",
                        name);
    if (greeting == DEV_GREETING_CURVE && link->failed_handshakes >= WRONG_KEY_HANDSHAKES &&
        !link->was_reset)
        return dev_fail(err, DEV_ERR_DENIED,
                        "the daemon at %s hangs up in each handshake, so probably the server's key "
                        "differs from the one given: get its .pub file again",
                        name);
    return DEV_OK;
}

/* Returns whether a first handshake has just failed again, or so that libzmq will try no other. */
static bool take_events(dev_link_t *link, int64_t now)
{
    bool must_explain = false;
    dev_socket_event_t event;
    while (dev_socket_next_event(&link->socket, &event)) {
        if (event.kind == ZMQ_EVENT_CONNECTED) {
            dev_close_on_fork_hold(&link->close_on_fork, event.value);
        } else if (event.kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
            link->reconnects += link->down_ns != 0;
            link->handshake_done = true;
            link->down_ns = 0;
        } else if (event.kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH) {
            link->refused = true;
        } else if (event.kind & FAILED_HANDSHAKE) {
            link->was_reset |=
                event.kind == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL && event.value == ECONNRESET;
            must_explain =
                ++link->failed_handshakes > 1 || event.kind == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL;
        } else if (!link->down_ns) {
            link->down_ns = now;
        }
    }
    return !link->handshake_done && must_explain;
}

dev_status_t dev_link_check(dev_link_t *link, dev_error_t *err)
{
    int64_t now = dev_now_ns();
    if (take_events(link, now))
        DEV_TRY(explain_failed_handshake(link, err));
    if (link->refused)
        return dev_fail(err, DEV_ERR_DENIED,
                        "your key is not listed at %s: its admin can add the line of your .pub "
                        "file to the clients file, and send devd SIGHUP",
                        link->endpoint.text);
    if (link->down_ns && now - link->down_ns > link->lease_ns)
        return dev_fail(err, DEV_ERR_UNREACHABLE,
                        "the connection to %s closed, and has not come back in %g s",
                        link->endpoint.text, (double)link->lease_ns / 1e9);
    return DEV_OK;
}

dev_status_t dev_link_wait_limit(dev_link_t *link, int *out_ms, dev_error_t *err)
{
    if (link->deadline_ns) /* the caller's interrupt callback is not called in the first round */
        DEV_TRY(ask_caller(link, err));
    else
        link->deadline_ns = dev_now_ns() + link->timeout_ms * DEV_MS;
    int left_ms = dev_ms_until(link->deadline_ns);
    *out_ms = link->interrupted ? DEV_MIN(left_ms, SLICE_MS) : left_ms;
    if (left_ms > 0)
        return DEV_OK;
    return timed_out(link, link->down_ns ? "there is no connection to" : "no answer yet from", err);
}

dev_status_t dev_link_wait(dev_link_t *link, bool sending, dev_message_t **out_message,
                           dev_error_t *err)
{
    *out_message = NULL;
    int left_ms;
    DEV_TRY(dev_link_wait_limit(link, &left_ms, err));
    int slice_ms = DEV_MIN(left_ms, sending && !link->down_ns ? SENDING_SLICE_MS : SLICE_MS);
    if (slice_ms != link->slice_ms) {
        DEV_TRY(
            dev_socket_set(&link->socket, &(dev_socket_option_t){ZMQ_RCVTIMEO, slice_ms}, 1, err));
        link->slice_ms = slice_ms;
    }
    DEV_TRY(dev_link_receive(link, 0, out_message, err));
    return *out_message ? DEV_OK : dev_link_check(link, err);
}

dev_status_t dev_link_request(dev_link_t *link, dev_message_kind_t kind, const dev_writer_t *body,
                              dev_message_t **out_answer, dev_error_t *err)
{
    dev_envelope_t envelope = {.kind = kind};
    bool sent = false;
    unsigned sent_on = 0;
    for (;;) {
        if (!sent || sent_on != link->reconnects) {
            /* Both copies may arrive, and a second HELLO ends the session that the first opened. */
            envelope.sequence = ++link->requests;
            sent = dev_envelope_send(link->socket.handle, NULL, &envelope, body) == DEV_SENT;
            sent_on = link->reconnects;
        }
        dev_message_t *message;
        DEV_TRY(dev_link_wait(link, !sent, &message, err));
        bool ours = message && message->envelope.sequence == envelope.sequence;
        if (ours && message->envelope.kind == DEV_MSG_ANSWER) {
            *out_answer = message;
            return DEV_OK;
        }
        dev_status_t status = ours && message->envelope.kind == DEV_MSG_ERROR
                                  ? dev_error_unpack(message, &link->reader, err)
                                  : DEV_OK;
        dev_message_destroy(&message);
        DEV_TRY(status);
    }
}

dev_status_t dev_link_greet(dev_link_t *link, dev_message_kind_t kind, const dev_writer_t *body,
                            dev_message_t **out_answer, dev_error_t *err)
{
    dev_status_t status = dev_link_request(link, kind, body, out_answer, err);
    take_events(link, dev_now_ns()); /* to learn the descriptor, before the caller can fork */
    if (status != DEV_ERR_TIMEOUT && status != DEV_ERR_UNREACHABLE)
        return status;
    if (link->was_reset && (link->greeting != DEV_GREETING_NONE || link->handshake_done))
        return dev_fail(err, DEV_ERR_UNREACHABLE,
                        "the daemon at %s resets the connection, so it probably has too many "
                        "connections: its log says so%s",
                        link->endpoint.text,
                        link->has_keys ? "; if not, check the server's key" : "");
    return dev_fail(
        err, DEV_ERR_UNREACHABLE, "something listens at %s, but %s", link->endpoint.text,
        link->handshake_done ? "it does not answer as devd would"
                             : "it makes no ZeroMQ handshake: it is probably not devd, or "
                               "it is stopped");
}

void dev_link_send_before_close(dev_link_t *link, const dev_envelope_t *envelope)
{
    dev_error_t ignored;
    dev_link_check(link, &ignored);
    if (link->down_ns)
        return;
    dev_socket_set(&link->socket, &(dev_socket_option_t){ZMQ_LINGER, CLOSE_LINGER_MS}, 1, &ignored);
    dev_envelope_send(link->socket.handle, NULL, envelope, NULL);
}
