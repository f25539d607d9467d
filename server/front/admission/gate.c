#include "server/front/admission/gate.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ZAP_ENDPOINT       "inproc://zeromq.zap.01"
#define ZAP_ENFORCE_DOMAIN 93 /* zmq.h hides its name as a draft, yet release builds take it */

/* An identity is "key:Z85", "uid:NUMBER:LOGIN" or this. A listener's ZAP domain says which. */
#define ANONYMOUS "anonymous"
#define BY_KEY    "key:"
#define BY_UID    "uid:"

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* ---- Setting up ---- */

dev_status_t gate_reload(gate_t *gate, dev_error_t *err)
{
    const options_t *options = gate->options;
    clients_t clients = {NULL, 0, 0};
    if (*options->clients)
        DEV_TRY(clients_read(options->clients, &options->limits, &clients, err));
    if (clients.key_count && !*options->key) {
        clients_destroy(&clients);
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s lists public keys, which need the daemon to have one too: give --key",
                        options->clients);
    }
    if (*options->key && !clients.key_count)
        log_line(LOG_WARNING, "%s lists no key, so nobody can connect by TCP", options->clients);
    clients_destroy(&gate->clients);
    gate->clients = clients;
    logins_forget(&gate->logins);
    return DEV_OK;
}

dev_status_t gate_open(gate_t *gate, const options_t *options, dev_error_t *err)
{
    *gate = (gate_t){.options = options, .own_uid = geteuid()};
    if (*options->key)
        DEV_TRY(dev_key_read_secret(options->key, &gate->key, err));
    if (gate->key.exposed)
        log_line(LOG_WARNING, "any user of this host can read the secret key in %s: chmod 600 it",
                 options->key);
    return gate_reload(gate, err);
}

dev_status_t gate_attach(gate_t *gate, dev_socket_t *router, dev_error_t *err)
{
    int zero = 0, one = 1;
    DEV_TRY(logins_open(&gate->logins, err));
    gate->handler = zmq_socket(router->context, ZMQ_ROUTER);
    if (!gate->handler || zmq_setsockopt(gate->handler, ZMQ_LINGER, &zero, sizeof zero) != 0 ||
        zmq_bind(gate->handler, ZAP_ENDPOINT) != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "libzmq cannot set up authentication: %s",
                        zmq_strerror(errno));
    /* A second lock, where libzmq has it: with the handler gone, handshakes fail. The first is that
     * gate_identify() admits no identity that the handler would not give. */
    zmq_setsockopt(router->handle, ZAP_ENFORCE_DOMAIN, &one, sizeof one);
    return DEV_OK;
}

dev_status_t gate_prepare_bind(const gate_t *gate, dev_socket_t *router, bool ipc, dev_error_t *err)
{
    /* Without a domain libzmq would ask nothing, and believe the identity that a peer claims. */
    const char *domain = ipc ? BY_UID : *gate->options->key ? BY_KEY : ANONYMOUS;
    DEV_TRY(dev_socket_set_bytes(router, ZMQ_ZAP_DOMAIN, domain, strlen(domain), err));
    if (!*gate->options->key)
        return DEV_OK;
    DEV_TRY(dev_socket_set_bytes(router, ZMQ_CURVE_SECRETKEY, gate->key.secret_key.text,
                                 DEV_KEY_TEXT_BYTES, err));
    return dev_socket_set(router, &(dev_socket_option_t){ZMQ_CURVE_SERVER, !ipc}, 1, err);
}

void gate_close(gate_t *gate)
{
    if (gate->handler)
        zmq_close(gate->handler);
    gate->handler = NULL;
    logins_close(&gate->logins);
    clients_destroy(&gate->clients);
    explicit_bzero(&gate->key, sizeof gate->key);
}

/* ---- Handshakes ---- */

enum {
    ASKER,
    DELIMITER,
    VERSION,
    REQUEST_ID,
    DOMAIN,
    ADDRESS,
    ROUTING_ID,
    MECHANISM,
    CLIENT_KEY,
    FRAMES
};

/* Each frame is cut to fit, and followed by a zero. */
typedef struct {
    char frames[FRAMES + 1][128];
    size_t sizes[FRAMES + 1];
} question_t;

static bool receive_question(void *handler, question_t *out_question)
{
    memset(out_question, 0, sizeof *out_question);
    int more = 1;
    for (size_t i = 0, size = sizeof more; more; i = DEV_MIN(i + 1, FRAMES)) {
        const size_t capacity = sizeof *out_question->frames - 1;
        int got;
        do
            got = zmq_recv(handler, out_question->frames[i], capacity, ZMQ_DONTWAIT);
        while (got < 0 && errno == EINTR);
        if (got < 0 || zmq_getsockopt(handler, ZMQ_RCVMORE, &more, &size) != 0)
            return false;
        out_question->sizes[i] = DEV_MIN((size_t)got, capacity);
    }
    return true;
}

/* Where a verdict goes. libzmq asks from one socket for each handshake, and drops a verdict if that
 * has ended. */
typedef struct {
    char address[16], request_id[16];
    size_t address_size, request_id_size;
} asker_t;

static asker_t asker_of(const question_t *question)
{
    asker_t asker;
    asker.address_size = DEV_MIN(question->sizes[ASKER], sizeof asker.address);
    asker.request_id_size = DEV_MIN(question->sizes[REQUEST_ID], sizeof asker.request_id);
    memcpy(asker.address, question->frames[ASKER], sizeof asker.address);
    memcpy(asker.request_id, question->frames[REQUEST_ID], sizeof asker.request_id);
    return asker;
}

/* An empty identity refuses. */
static void send_verdict(void *handler, const asker_t *asker, const char *identity)
{
    const char *frames[] = {
        asker->address, "", "1.0", asker->request_id, *identity ? "200" : "400", "", identity, ""};
    for (size_t i = 0; i < DEV_COUNT(frames); i++) {
        size_t size = i == ASKER        ? asker->address_size
                      : i == REQUEST_ID ? asker->request_id_size
                                        : strlen(frames[i]);
        int flags = ZMQ_DONTWAIT | (i + 1 < DEV_COUNT(frames) ? ZMQ_SNDMORE : 0);
        while (zmq_send(handler, frames[i], size, flags) < 0 && errno == EINTR) {
        }
    }
}

static void admit_login(void *context, const void *asker, uid_t uid, const char *login)
{
    const gate_t *gate = context;
    dev_text_t identity;
    snprintf(identity.text, sizeof identity.text, BY_UID "%u:%s", uid, login);
    send_verdict(gate->handler, asker, identity.text);
}

/* `address` is the kernel's word: "HOST:UID:GID:PID". */
static void ask_for_login(gate_t *gate, const asker_t *asker, char *address)
{
    char *colon = address;
    for (int i = 0; i < 3 && colon; i++)
        if ((colon = strrchr(address, ':')))
            *colon = '\0';
    if (!colon) {
        send_verdict(gate->handler, asker, "");
        return;
    }
    uid_t uid = (uid_t)strtoul(colon + 1, NULL, 10);
    const char *login = logins_find(&gate->logins, uid);
    if (login)
        admit_login(gate, asker, uid, login);
    else /* if that fails the handshake times out, and the client tries again */
        logins_ask(&gate->logins, uid, asker, sizeof *asker);
}

static dev_text_t key_identity(gate_t *gate, const question_t *question)
{
    dev_text_t identity = {""};
    dev_key_t key;
    if (strcmp(question->frames[MECHANISM], "CURVE") != 0 ||
        question->sizes[CLIENT_KEY] != DEV_KEY_BYTES)
        return identity;
    zmq_z85_encode(key.text, (const uint8_t *)question->frames[CLIENT_KEY], DEV_KEY_BYTES);
    if (clients_find(&gate->clients, key.text)) {
        snprintf(identity.text, sizeof identity.text, BY_KEY "%s", key.text);
        return identity;
    }
    gate->refused_keys++;
    if (log_ration_take(&gate->log, "refused keys"))
        log_about((log_subject_t){.peer = question->frames[ADDRESS]}, LOG_WARNING,
                  "refused a client whose public key is not in %s: %s", gate->options->clients,
                  key.text);
    return identity;
}

void gate_on_input(gate_t *gate)
{
    /* First, since a send can swallow the signal that a question has come. */
    logins_take_answers(&gate->logins, admit_login, gate);
    question_t question;
    while (receive_question(gate->handler, &question)) {
        const char *domain = question.frames[DOMAIN];
        asker_t asker = asker_of(&question);
        if (strcmp(domain, BY_UID) == 0)
            ask_for_login(gate, &asker, question.frames[ADDRESS]);
        else if (strcmp(domain, ANONYMOUS) == 0)
            send_verdict(gate->handler, &asker, ANONYMOUS);
        else
            send_verdict(gate->handler, &asker, key_identity(gate, &question).text);
    }
}

/* ---- Users ---- */

static const user_t *find_unix(const gate_t *gate, const char *name, size_t size)
{
    char credential[sizeof((client_t *)0)->credential] = UNIX_PREFIX;
    memcpy(credential + strlen(UNIX_PREFIX), name, DEV_MIN(size, MAX_USER_NAME));
    return clients_find(&gate->clients, credential);
}

/* `text` is "UID:LOGIN". The socket's file decides who may connect, so every Unix user has a name.
 */
static user_t unix_user(const gate_t *gate, const char *text, int64_t uid)
{
    size_t digits = strcspn(text, ":");
    const char *login = text + digits + (text[digits] == ':');
    const user_t *listed = find_unix(gate, text, digits);
    listed = listed ? listed : find_unix(gate, login, strlen(login));
    user_t user = listed ? *listed : (user_t){.limits = gate->options->limits};
    user.admin |= uid == 0 || uid == gate->own_uid;
    if (listed)
        return user;
    /* A login must not become someone else by having their name. No valid name has a '+'. */
    if (strcmp(login, ANONYMOUS) == 0 || clients_has_name(&gate->clients, login))
        snprintf(user.name, sizeof user.name, "%.40s+%u", login, (unsigned)uid);
    else
        snprintf(user.name, sizeof user.name, "%.*s", MAX_USER_NAME, login);
    return user;
}

bool gate_tells_apart(const gate_t *gate, const dev_sender_t *sender)
{
    return sender->uid >= 0 || *gate->options->key;
}

dev_status_t gate_identify(const gate_t *gate, dev_sender_t *sender, user_t *out_user,
                           dev_error_t *err)
{
    const char *identity = sender->identity;
    sender->uid = -1;
    if (starts_with(identity, BY_KEY)) {
        const user_t *listed = clients_find(&gate->clients, identity + strlen(BY_KEY));
        if (!listed)
            return dev_fail(err, DEV_ERR_DENIED,
                            "your key is not listed in the daemon's clients file any more");
        *out_user = *listed;
    } else if (starts_with(identity, BY_UID)) {
        sender->uid = strtoll(identity + strlen(BY_UID), NULL, 10);
        *out_user = unix_user(gate, identity + strlen(BY_UID), sender->uid);
    } else if (strcmp(identity, ANONYMOUS) == 0 && !*gate->options->key) {
        *out_user = (user_t){ANONYMOUS, true, gate->options->limits};
    } else {
        return dev_fail(err, DEV_ERR_DENIED, "the connection was not authenticated");
    }
    _Static_assert(sizeof sender->user == sizeof out_user->name, "one holds the other");
    memcpy(sender->user, out_user->name, sizeof sender->user);
    return DEV_OK;
}
