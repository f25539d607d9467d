/* Chooses the address that a link keeps to. Of several, each client takes a healthy one at random,
 * which spreads clients without any coordination. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/connect/endpoint_list.h"
#include "client/lib/connect/link.h"
#include "proto/base/clock.h"
#include "proto/wire/manifest.h"

/* A refusal is retried briefly, so that `devd & app` works. */
#define STARTUP_GRACE_NS DEV_S
#define RETRY_MS         20

/* Each of several gets a short turn, and the silent ones twice as long in the next round. */
#define LEAST_TURN_NS (25 * DEV_MS)
#define MOST_TURN_NS  (300 * DEV_MS)

typedef enum {
    SILENT,    /* untried, or its turn ran out */
    REFUSED,   /* nothing listens yet */
    UNHEALTHY, /* a daemon answers, but is not healthy */
    FAILED,
    REPLACED, /* a name, by its addresses */
} progress_t;

/* An endpoint until its name is resolved, and then each of its addresses. */
typedef struct candidate {
    struct candidate *next;
    dev_listed_endpoint_t *listed;
    dev_sockaddr_t address; /* of size 0 until then */
    dev_endpoint_text_t name;
    progress_t progress;
    dev_error_t cause;
} candidate_t;

typedef struct {
    dev_link_t *link;
    const dev_connect_options_t *options;
    dev_hello_t *hello;
    dev_endpoint_list_t endpoints;
    candidate_t *candidates;
    size_t count;
    bool several_nodes; /* one address of each IP version is taken to be one node */
    int64_t deadline_ns, grace_end_ns;
} choice_t;

/* ---- The candidates ---- */

/* Adds a candidate at a random one of the `count` + 1 places from *first. */
static candidate_t *insert(choice_t *choice, candidate_t **first, size_t count,
                           dev_listed_endpoint_t *listed)
{
    dev_error_t ignored;
    uint32_t random = 0;
    candidate_t *candidate = calloc(1, sizeof *candidate);
    if (!candidate)
        return NULL;
    if (count)
        dev_random_secret(&random, sizeof random, &ignored);
    for (size_t place = random % (count + 1); place > 0; place--)
        first = &(*first)->next;
    *candidate = (candidate_t){*first, listed, .name = dev_endpoint_text(&listed->endpoint)};
    dev_error_set(&candidate->cause, DEV_ERR_UNREACHABLE, "there was no time to try %s",
                  candidate->name.text);
    choice->count++;
    return *first = candidate;
}

/* Puts addresses of one family straight after `name`, in a random order. */
static dev_status_t add_addresses(choice_t *choice, candidate_t *name,
                                  const dev_sockaddr_t *addresses, size_t count, dev_error_t *err)
{
    for (size_t i = 0; i < count; i++) {
        candidate_t *candidate = insert(choice, &name->next, i, name->listed);
        if (!candidate)
            return dev_out_of_memory(err);
        candidate->address = addresses[i];
        dev_endpoint_t literal = dev_endpoint_of(&addresses[i]);
        if (count > 1) /* the name would not lead back to this node */
            candidate->name = dev_endpoint_text(&literal);
    }
    choice->several_nodes |= count > 1;
    return DEV_OK;
}

static dev_status_t resolve(choice_t *choice, candidate_t *name, dev_error_t *err)
{
    dev_listed_endpoint_t *listed = name->listed;
    dev_endpoint_t endpoint = listed->endpoint;
    if (!listed->lookup)
        DEV_TRY(dev_lookup_start(&endpoint, &listed->lookup, err));
    for (int ms = 0; !dev_lookup_wait(listed->lookup, ms);) {
        dev_status_t status = dev_link_wait_limit(choice->link, &ms, err);
        if (status == DEV_ERR_TIMEOUT)
            return dev_fail(err, DEV_ERR_UNREACHABLE,
                            "cannot reach %s: the look-up of its name timed out", name->name.text);
        DEV_TRY(status);
    }
    const dev_sockaddr_t *addresses = listed->lookup->addresses;
    size_t count = listed->lookup->count, ipv4 = 0;
    if (dev_error_pass(err, &listed->lookup->outcome) != DEV_OK)
        return dev_error_prefix(err, "cannot reach %s: ", name->name.text);
    while (ipv4 < count && addresses[ipv4].as.any.sa_family == AF_INET)
        ipv4++;
    DEV_TRY(add_addresses(choice, name, addresses + ipv4, count - ipv4, err));
    DEV_TRY(add_addresses(choice, name, addresses, ipv4, err));
    dev_lookup_destroy(&listed->lookup);
    name->progress = REPLACED;
    choice->count--;
    return DEV_OK;
}

/* ---- Whether a node has a ready device that suits the caller ---- */

static dev_text_t text_of(const msgpack_object *map, const char *key)
{
    dev_text_t out;
    dev_map_string(map, key, out.text, sizeof out.text);
    return out;
}

/* Takes the first usable row of a list of devices, or of those rows of a list of modules that have
 * that name. Returns how many rows matched in all but their state. */
static size_t take_usable(dev_link_t *link, msgpack_object_array list, const char *device,
                          const char *module)
{
    size_t found = 0;
    for (size_t i = 0; i < list.size; i++) {
        const msgpack_object *row = &list.ptr[i];
        dev_text_t name = text_of(row, module ? "device" : "name");
        if (!dev_device_matches(name.text, device) ||
            (module && strcmp(text_of(row, "name").text, module) != 0))
            continue;
        found++;
        dev_text_t state = text_of(row, "state");
        bool usable = module ? strcmp(state.text, "failed") != 0 : strcmp(state.text, "ready") == 0;
        if (usable && !*link->device)
            dev_text_copy(link->device, sizeof link->device, name.text, strlen(name.text));
    }
    return found;
}

static dev_status_t check_node(dev_link_t *link, const msgpack_object *info, const char *device,
                               dev_error_t *err)
{
    const char *node = link->endpoint.text;
    if (dev_map_unsigned(info, "stopping"))
        return dev_fail(err, DEV_ERR_UNREACHABLE, "%s is stopping", node);
    if (!take_usable(link, dev_map_array(info, "devices"), device, NULL))
        return dev_fail(err, DEV_ERR_NO_DEVICE, "%s has no device \"%s\"", node,
                        device ? device : "");
    if (!*link->device)
        return dev_fail(err, DEV_ERR_DEVICE_LOST, "%s is restarting its device", node);
    return DEV_OK;
}

static dev_status_t check_modules(dev_link_t *link, const msgpack_object *page,
                                  const dev_connect_options_t *options, dev_error_t *err)
{
    const char *device = options->device ? options->device : "";
    *link->device = '\0';
    size_t found = take_usable(link, dev_map_array(page, "modules"), device, options->module);
    if (*link->device)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_NOT_FOUND, "%s has no module \"%s\"%s%s%s", link->endpoint.text,
                    options->module, *device ? " on " : "", device,
                    found ? " that it could restore" : "");
}

static dev_status_t check_module(dev_link_t *link, const dev_connect_options_t *options,
                                 dev_error_t *err)
{
    /* The list is in order, and this starts it at the first row with the name. */
    char bytes[DEV_MAX_MODULE_NAME + 64];
    dev_writer_t body;
    dev_writer_init(&body, bytes, sizeof bytes);
    msgpack_pack_map(&body.packer, 1);
    dev_writer_key_string(&body, "name", options->module);

    dev_message_t *answer;
    msgpack_object page;
    DEV_TRY(dev_link_greet(link, DEV_MSG_MODULES, &body, &answer, err));
    dev_status_t status = dev_message_map(answer, &link->reader, &page, err);
    if (status == DEV_OK)
        status = check_modules(link, &page, options, err);
    dev_message_destroy(&answer);
    return status;
}

/* Makes the link's first requests. Succeeds if a ready device matches options->device and holds
 * options->module, and then names it in link->device. *out_answered says that a daemon is there,
 * whatever its state. */
static dev_status_t check_health(dev_link_t *link, const dev_connect_options_t *options,
                                 bool *out_answered, dev_error_t *err)
{
    dev_message_t *answer;
    msgpack_object info;
    *out_answered = false;
    DEV_TRY(dev_link_greet(link, DEV_MSG_INFO, NULL, &answer, err));
    *out_answered = true;
    dev_status_t status = dev_message_map(answer, &link->reader, &info, err);
    if (status == DEV_OK)
        status = check_node(link, &info, options->device, err);
    dev_message_destroy(&answer);
    return status == DEV_OK && options->module ? check_module(link, options, err) : status;
}

/* ---- Trying them ---- */

static dev_status_t attach(choice_t *choice, const candidate_t *candidate, dev_error_t *err)
{
    const dev_key_t *server_key = &candidate->listed->server_key;
    choice->link->endpoint = candidate->name;
    return dev_link_attach(choice->link, &candidate->address,
                           *server_key->text ? &choice->endpoints.key : NULL, server_key, err);
}

static dev_status_t visit(choice_t *choice, candidate_t *candidate, dev_error_t *err)
{
    bool refused, answered = false;
    dev_status_t status = dev_link_dial(choice->link, &candidate->address, &refused, err);
    if (status == DEV_OK)
        status = attach(choice, candidate, err);
    if (status == DEV_OK && (choice->several_nodes || choice->options->module))
        status = check_health(choice->link, choice->options, &answered, err);
    if (status != DEV_OK)
        dev_link_detach(choice->link);
    if (refused || (answered && !choice->options->module))
        candidate->progress = refused ? REFUSED : UNHEALTHY;
    return status;
}

/* Returns whether the choice is over: the link is then attached, or the caller has interrupted. */
static bool give_turn(choice_t *choice, candidate_t *candidate, int64_t turn_ns)
{
    int64_t now = dev_now_ns(), left_ns = choice->deadline_ns - now;
    bool is_name = candidate->address.size == 0;
    if (left_ns <= 0 || (candidate->progress != SILENT && candidate->progress != REFUSED))
        return false;
    choice->link->endpoint = candidate->name;
    choice->link->deadline_ns = now + (choice->count == 1 ? left_ns : DEV_MIN(left_ns, turn_ns));
    candidate->progress = FAILED;
    dev_error_t err;
    dev_status_t status =
        is_name ? resolve(choice, candidate, &err) : visit(choice, candidate, &err);
    candidate->cause = status == DEV_OK ? (dev_error_t){DEV_OK, ""} : err;
    if (candidate->progress == FAILED && dev_now_ns() >= choice->link->deadline_ns &&
        status == DEV_ERR_UNREACHABLE)
        candidate->progress = SILENT;
    return status == DEV_ERR_INTERRUPTED || (status == DEV_OK && !is_name);
}

static candidate_t *first_that_is(const choice_t *choice, progress_t progress)
{
    candidate_t *candidate = choice->candidates;
    while (candidate && candidate->progress != progress)
        candidate = candidate->next;
    return candidate;
}

/* The one that ended the choice, or NULL. */
static candidate_t *try_in_rounds(choice_t *choice)
{
    int64_t turn_ns = (choice->deadline_ns - dev_now_ns()) / 2 / (int64_t)choice->count;
    turn_ns = DEV_MAX(DEV_MIN(turn_ns, MOST_TURN_NS), LEAST_TURN_NS);
    for (;;) {
        for (candidate_t *at = choice->candidates; at; at = at->next)
            if (give_turn(choice, at, turn_ns))
                return at;
        int64_t now = dev_now_ns();
        /* If there is an unhealthy daemon to fall back on, leave enough time to connect to it. */
        if (now + (first_that_is(choice, UNHEALTHY) ? 4 * turn_ns : 0) >= choice->deadline_ns)
            return NULL;
        if (first_that_is(choice, SILENT))
            turn_ns *= 2;
        else if (first_that_is(choice, REFUSED) && now + RETRY_MS * DEV_MS < choice->grace_end_ns)
            poll(NULL, 0, RETRY_MS);
        else
            return NULL;
    }
}

/* Returns whether the choice is over. A healthy node may still refuse, as at a limit of sessions.
 */
static bool ask_for_session(choice_t *choice, candidate_t *candidate)
{
    dev_error_t err;
    choice->link->deadline_ns = choice->deadline_ns; /* a hello that is given up leaves a session */
    if (choice->hello(choice->link, choice->options, &err) == DEV_OK)
        return true;
    candidate->cause = err;
    if (!choice->several_nodes || err.status == DEV_ERR_INTERRUPTED)
        return true;
    dev_error_prefix(&candidate->cause, "%s gives no session: ", candidate->name.text);
    dev_link_detach(choice->link);
    return false;
}

/* ---- Failing ---- */

static bool is_worth_reporting(const choice_t *choice, const candidate_t *candidate)
{
    bool before = true;
    for (const candidate_t *other = choice->candidates; other; other = other->next) {
        before &= other != candidate;
        /* Of a node's two addresses, the error of one that refused is the less useful. */
        if (other->progress != REPLACED && !strcmp(other->name.text, candidate->name.text) &&
            ((other->progress == REFUSED) == (candidate->progress == REFUSED)
                 ? before
                 : candidate->progress == REFUSED))
            return false;
    }
    return candidate->progress != REPLACED;
}

static dev_status_t list_causes(const choice_t *choice, dev_error_t *err)
{
    size_t count = 0, told = 0;
    *err = (dev_error_t){DEV_OK, ""};
    for (const candidate_t *at = choice->candidates; at; at = at->next) {
        if (!is_worth_reporting(choice, at))
            continue;
        bool alike = count++ == 0 || err->status == at->cause.status;
        err->status = alike ? at->cause.status : DEV_ERR_UNREACHABLE;
        if (!told || strlen(err->message) + strlen(at->cause.message) + 80 < sizeof err->message)
            dev_error_append(err, "%s%s", told++ ? "; " : "", at->cause.message);
    }
    if (told < count)
        dev_error_append(err, "; and %zu more", count - told);
    return count > 1 ? dev_error_prefix(err, "none of %zu addresses will do: ", count)
                     : err->status;
}

static dev_status_t choose(choice_t *choice, dev_error_t *err)
{
    const char *module = choice->options->module;
    if (module)
        DEV_TRY(dev_module_name_check(module, strlen(module), err));
    DEV_TRY(dev_endpoint_list_read(&choice->endpoints, choice->options, err));
    choice->several_nodes = choice->endpoints.count > 1;
    for (size_t i = 0; i < choice->endpoints.count; i++)
        if (!insert(choice, &choice->candidates, i, &choice->endpoints.entries[i]))
            return dev_out_of_memory(err);

    candidate_t *chosen = try_in_rounds(choice);
    while (chosen && chosen->cause.status == DEV_OK && choice->hello &&
           !ask_for_session(choice, chosen))
        chosen = try_in_rounds(choice);
    if (chosen)
        return dev_error_pass(err, &chosen->cause);
    /* An unhealthy node still answers requests, but a session would fail there. */
    chosen = choice->hello ? NULL : first_that_is(choice, UNHEALTHY);
    return chosen ? attach(choice, chosen, err) : list_causes(choice, err);
}

dev_status_t dev_link_pick_endpoint(dev_link_t *link, const dev_connect_options_t *options,
                                    dev_hello_t *hello, dev_error_t *err)
{
    choice_t choice = {
        .link = link,
        .options = options,
        .hello = hello,
        .deadline_ns = link->deadline_ns,
        .grace_end_ns = DEV_MIN(dev_now_ns() + STARTUP_GRACE_NS, link->deadline_ns),
    };
    dev_status_t status = choose(&choice, err);
    link->deadline_ns = choice.deadline_ns;
    for (candidate_t *candidate; (candidate = choice.candidates); free(candidate))
        choice.candidates = candidate->next;
    dev_endpoint_list_destroy(&choice.endpoints);
    return status;
}
