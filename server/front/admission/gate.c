#include "server/front/admission/gate.h"

#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/front/admission/socket_owner.h"
#include "server/front/admission/zap.h"

/* The kinds of identity, by how they start. A listener's ZAP domain is the kind that it gives. */
#define BY_KEY    "key:" /* then the key */
#define BY_UID    "uid:" /* then "UID:LOGIN". The socket's mode or --group has admitted them */
#define IF_LISTED "if-listed:" /* the same, for anybody else */
#define BY_COUNT  "count:"     /* then the count of accepted connections; see gate_resolve() */
#define UNKNOWN   "unknown:"   /* then an errno, for why the Unix user could not be learnt */
#define ANONYMOUS "anonymous"

_Static_assert(sizeof IF_LISTED + 11 + MAX_USER_NAME <= sizeof(dev_identity_t), "a login fits");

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

static dev_status_t find_group(const char *name, gid_t *out_group, dev_error_t *err)
{
    const struct group *group = getgrnam(name);
    if (!group)
        return dev_fail(
            err, DEV_ERR_INVALID,
            "--group is \"%s\", but this host has no such group: make it with groupadd, "
            "or name another",
            name);
    *out_group = group->gr_gid;
    return DEV_OK;
}

dev_status_t gate_open(gate_t *gate, const options_t *options, dev_error_t *err)
{
    *gate = (gate_t){.options = options,
                     .own_uid = geteuid(),
                     .overflow_uid = socket_owner_overflow_uid(),
                     .sock_diag = socket_owner_open(),
                     .group = NO_GROUP};
    if (*options->group)
        DEV_TRY(find_group(options->group, &gate->group, err));
    if (*options->key)
        DEV_TRY(dev_key_read_secret(options->key, &gate->key, err));
    if (gate->key.exposed)
        log_line(LOG_WARNING, "any user of this host can read the secret key in %s: chmod 600 it",
                 options->key);
    return gate_reload(gate, err);
}

dev_status_t gate_attach(gate_t *gate, dev_socket_t *router, dev_error_t *err)
{
    DEV_TRY(logins_open(&gate->logins, gate->group, err));
    return zap_open(router, &gate->handler, err);
}

static const char *tcp_domain(const options_t *options)
{
    return *options->key ? BY_KEY : options->insecure ? ANONYMOUS : BY_COUNT;
}

dev_status_t gate_prepare_bind(const gate_t *gate, dev_socket_t *router,
                               const dev_endpoint_t *endpoint, dev_error_t *err)
{
    /* Without a domain libzmq would ask nothing, and believe the identity that a peer claims. */
    bool ipc = endpoint->ipc, abstract = ipc && endpoint->name[0] == '@';
    const char *domain = abstract ? IF_LISTED : ipc ? BY_UID : tcp_domain(gate->options);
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
    if (gate->sock_diag > 0)
        close(gate->sock_diag);
    gate->sock_diag = -EBADF;
    logins_close(&gate->logins);
    accepted_destroy(&gate->accepted);
    clients_destroy(&gate->clients);
    explicit_bzero(&gate->key, sizeof gate->key);
}

/* ---- Unix users ---- */

/* `size` may be more than a name can have. */
static const user_t *find_unix(const gate_t *gate, const char *name, size_t size)
{
    char credential[sizeof((client_t *)0)->credential] = UNIX_PREFIX;
    memcpy(credential + strlen(UNIX_PREFIX), name, DEV_MIN(size, MAX_USER_NAME));
    return clients_find(&gate->clients, credential);
}

static dev_status_t refuse_unix_user(const gate_t *gate, const char *login, dev_error_t *err)
{
    const options_t *options = gate->options;
    dev_error_set(err, DEV_ERR_DENIED,
                  "the daemon does not admit the Unix user %s: ask whoever runs it to ", login);
    if (*options->group)
        dev_error_append(err, "add you to the group %s, or to ", options->group);
    return dev_error_append(err, "add the line \"" UNIX_PREFIX "%s\" to %s", login,
                            *options->clients ? "its clients file and send it SIGHUP"
                                              : "a file and start it with --clients FILE");
}

static dev_status_t unix_user(const gate_t *gate, const char *identity, int64_t *out_uid,
                              user_t *out_user, dev_error_t *err)
{
    const char *digits = strchr(identity, ':') + 1;
    size_t size = strcspn(digits, ":");
    const char *login = digits + size + (digits[size] == ':');
    const user_t *listed = find_unix(gate, digits, size);
    listed = listed ? listed : find_unix(gate, login, strlen(login));
    int64_t uid = *out_uid = strtoll(digits, NULL, 10);
    if (uid == gate->overflow_uid)
        return dev_fail(err, DEV_ERR_DENIED,
                        "the daemon runs in a user namespace in which you have no uid, so it "
                        "cannot tell you from other users: use keys, or run it outside that "
                        "namespace");
    bool owner = uid == 0 || uid == gate->own_uid;
    if (!listed && !owner && starts_with(identity, IF_LISTED))
        return refuse_unix_user(gate, login, err);

    *out_user = listed ? *listed : (user_t){.limits = gate->options->limits};
    out_user->admin |= owner;
    if (listed)
        return DEV_OK;
    /* A login must not become someone else by having their name. No valid name has a '+'. */
    if (strcmp(login, ANONYMOUS) == 0 || clients_has_name(&gate->clients, login))
        snprintf(out_user->name, sizeof out_user->name, "%.40s+%u", login, (unsigned)uid);
    else
        snprintf(out_user->name, sizeof out_user->name, "%.*s", MAX_USER_NAME, login);
    return DEV_OK;
}

/* A connection that waits for its user's login: an accepted one on TCP, or a handshake on ipc. */
typedef struct {
    const char *kind; /* BY_UID or IF_LISTED */
    int descriptor;
    uint64_t number; /* 0 on ipc */
    zap_asker_t asker;
} caller_t;

static dev_identity_t identity_of(const caller_t *caller, const login_t *login)
{
    dev_identity_t identity;
    snprintf(identity.text, sizeof identity.text, "%s%u:%s",
             login->in_group ? BY_UID : caller->kind, login->uid, login->name);
    return identity;
}

static void take_login(void *context, const void *note, const login_t *login)
{
    gate_t *gate = context;
    const caller_t *caller = note;
    dev_identity_t identity = identity_of(caller, login);
    if (!caller->number) {
        zap_answer(gate->handler, &caller->asker, identity.text);
        return;
    }
    accepted_entry_t *entry = accepted_find(&gate->accepted, caller->descriptor, caller->number);
    if (entry)
        entry->identity = identity;
}

static bool needs_group(const gate_t *gate, const caller_t *caller, login_t login)
{
    int64_t uid;
    user_t user;
    dev_error_t refusal;
    login.in_group = false;
    return unix_user(gate, identity_of(caller, &login).text, &uid, &user, &refusal) != DEV_OK;
}

/* Calls take_login() now or later, or returns false. An earlier look-up never decides who is in the
 * group, so that joining or leaving it takes effect at once. */
static bool find_login(gate_t *gate, uid_t uid, const caller_t *caller)
{
    const login_t *login = logins_find(&gate->logins, uid);
    if (!login || needs_group(gate, caller, *login))
        return logins_ask(&gate->logins, uid, caller, sizeof *caller);
    take_login(gate, caller, login);
    return true;
}

void gate_on_logins(gate_t *gate)
{
    logins_take_answers(&gate->logins, take_login, gate);
}

/* ---- Keyless TCP ---- */

void gate_on_accept(gate_t *gate, int descriptor)
{
    if (strcmp(tcp_domain(gate->options), BY_COUNT) != 0)
        return;
    accepted_entry_t *entry = accepted_add(&gate->accepted, descriptor);
    if (!entry)
        return;
    uid_t uid = 0;
    int error = socket_owner_of_peer(gate->sock_diag, descriptor, &uid);
    caller_t caller = {.kind = IF_LISTED, .descriptor = descriptor, .number = entry->number};
    if (!error && !find_login(gate, uid, &caller))
        error = EAGAIN;
    if (error)
        snprintf(entry->identity.text, sizeof entry->identity.text, UNKNOWN "%d", error);
}

sender_state_t gate_resolve(gate_t *gate, dev_sender_t *sender)
{
    const char *identity = sender->identity.text;
    sender->by_ipc = starts_with(identity, BY_UID) || starts_with(identity, IF_LISTED);
    if (!starts_with(identity, BY_COUNT))
        return SENDER_KNOWN;
    const accepted_entry_t *entry = accepted_find(&gate->accepted, sender->descriptor,
                                                  strtoull(identity + strlen(BY_COUNT), NULL, 10));
    if (!entry)
        return SENDER_GONE;
    if (!*entry->identity.text)
        return SENDER_PENDING;
    sender->identity = entry->identity;
    return SENDER_KNOWN;
}

/* ---- Handshakes ---- */

/* The question's address is the kernel's word: "HOST:UID:GID:PID". */
static void answer_on_ipc(gate_t *gate, const char *kind, zap_question_t *question)
{
    char *colon = question->address;
    for (int i = 0; i < 3 && colon; i++)
        if ((colon = strrchr(question->address, ':')))
            *colon = '\0';
    if (!colon)
        zap_answer(gate->handler, &question->asker, "");
    else /* if that fails the handshake times out, and the client tries again */
        find_login(gate, (uid_t)strtoul(colon + 1, NULL, 10),
                   &(caller_t){.kind = kind, .asker = question->asker});
}

static dev_identity_t key_identity(gate_t *gate, const zap_question_t *question)
{
    dev_identity_t identity = {""};
    const char *key = question->key.text;
    if (!*key)
        return identity;
    if (clients_find(&gate->clients, key)) {
        snprintf(identity.text, sizeof identity.text, BY_KEY "%s", key);
        return identity;
    }
    gate->refused_keys++;
    if (log_ration_take(&gate->log, "refused clients"))
        log_about((log_subject_t){.peer = question->address}, LOG_WARNING,
                  "refused a client whose public key is not in %s: %s", gate->options->clients,
                  key);
    return identity;
}

/* libzmq has no address for a peer that reset its connection at once. It then gives the messages no
 * descriptor, and would take one from the peer's own metadata. */
static dev_identity_t count_identity(const gate_t *gate, const zap_question_t *question)
{
    dev_identity_t identity = {""};
    if (*question->address)
        snprintf(identity.text, sizeof identity.text, BY_COUNT "%" PRIu64, gate->accepted.count);
    return identity;
}

bool gate_has_handshake(gate_t *gate)
{
    /* The handler's descriptor signals again only once this has been false. */
    int events = dev_socket_get(gate->handler, ZMQ_EVENTS);
    return events > 0 && (events & ZMQ_POLLIN);
}

void gate_answer_handshake(gate_t *gate)
{
    zap_question_t question;
    if (!zap_receive(gate->handler, &question))
        return;
    if (strcmp(question.domain, BY_UID) == 0)
        answer_on_ipc(gate, BY_UID, &question);
    else if (strcmp(question.domain, IF_LISTED) == 0)
        answer_on_ipc(gate, IF_LISTED, &question);
    else if (strcmp(question.domain, BY_COUNT) == 0)
        zap_answer(gate->handler, &question.asker, count_identity(gate, &question).text);
    else if (strcmp(question.domain, ANONYMOUS) == 0)
        zap_answer(gate->handler, &question.asker, ANONYMOUS);
    else
        zap_answer(gate->handler, &question.asker, key_identity(gate, &question).text);
}

/* ---- Requests ---- */

bool gate_tells_apart(const dev_sender_t *sender)
{
    return strcmp(sender->identity.text, ANONYMOUS) != 0;
}

dev_status_t gate_identify(const gate_t *gate, dev_sender_t *sender, user_t *out_user,
                           dev_error_t *err)
{
    const char *identity = sender->identity.text;
    sender->uid = -1;
    if (starts_with(identity, BY_KEY)) {
        const user_t *listed = clients_find(&gate->clients, identity + strlen(BY_KEY));
        if (!listed)
            return dev_fail(err, DEV_ERR_DENIED,
                            "your key is not listed in the daemon's clients file any more");
        *out_user = *listed;
    } else if (starts_with(identity, BY_UID) || starts_with(identity, IF_LISTED)) {
        DEV_TRY(unix_user(gate, identity, &sender->uid, out_user, err));
    } else if (starts_with(identity, UNKNOWN)) {
        return dev_fail(err, DEV_ERR_DENIED,
                        "the daemon cannot learn from the kernel which Unix user made this "
                        "connection (%s): use an ipc:// endpoint, or keys",
                        strerror((int)strtol(identity + strlen(UNKNOWN), NULL, 10)));
    } else if (strcmp(identity, ANONYMOUS) == 0 && gate->options->insecure) {
        *out_user = (user_t){ANONYMOUS, true, gate->options->limits};
    } else {
        return dev_fail(err, DEV_ERR_DENIED, "the connection was not authenticated");
    }
    _Static_assert(sizeof sender->user == sizeof out_user->name, "one holds the other");
    memcpy(sender->user, out_user->name, sizeof sender->user);
    return DEV_OK;
}

void gate_note_refusal(gate_t *gate, const dev_sender_t *sender, const dev_error_t *why)
{
    if (starts_with(sender->identity.text, BY_KEY))
        return; /* the reload that removed it is in the log, and its next handshake is counted */
    gate->refused_users++;
    if (log_ration_take(&gate->log, "refused clients"))
        log_line(LOG_WARNING, "refused a client: %s", why->message);
}
