#include "server/worker/memory/account.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/units.h"

static LIST_HEAD(, account) users = LIST_HEAD_INITIALIZER(users);

static account_t *create(device_t *device)
{
    account_t *account = malloc(sizeof *account);
    if (account)
        *account = (account_t){.device = device, .references = 1};
    return account;
}

account_t *account_of_user(device_t *device, const char *name)
{
    account_t *user;
    LIST_FOREACH (user, &users, link)
        if (strcmp(user->name, name) == 0)
            return account_retain(user);
    if (!(user = create(device)))
        return NULL;
    snprintf(user->name, sizeof user->name, "%s", name);
    LIST_INSERT_HEAD(&users, user, link);
    return user;
}

/* The id comes last, so that whoever sees it sees none of the earlier session's figures. */
static usage_t *claim_slot(status_page_t *page, const admission_t *admission)
{
    usage_t *usage = &page->sessions[admission->slot];
    usage->memory = usage->handles = 0;
    usage->ops = usage->device_ns = usage->bytes_written = usage->bytes_read = 0;
    usage->id = admission->id;
    return usage;
}

static account_t *create_under(device_t *device, const char *name)
{
    account_t *user = account_of_user(device, name);
    account_t *account = user ? create(device) : NULL;
    if (account)
        account->user = user;
    else
        account_release(&user);
    return account;
}

account_t *account_of_restore(device_t *device, const char *owner)
{
    account_t *account = create_under(device, owner);
    if (account)
        account->exempt = true;
    return account;
}

account_t *account_of_session(device_t *device, const admission_t *admission)
{
    account_t *session = create_under(device, admission->user.name);
    if (!session)
        return NULL;
    session->usage = claim_slot(device->page, admission);
    account_set_limits(session, &admission->user.limits);
    return session;
}

account_t *account_retain(account_t *account)
{
    account->references++;
    return account;
}

void account_release(account_t **account)
{
    for (account_t *released = *account, *user; released && --released->references == 0;
         released = user) {
        user = released->user;
        if (!user)
            LIST_REMOVE(released, link);
        free(released);
    }
    *account = NULL;
}

void account_set_limits(account_t *session, const limits_t *limits)
{
    session->limits[RESOURCE_MEMORY] = limits->session_memory;
    session->limits[RESOURCE_HANDLES] = limits->session_handles;
    session->limits[RESOURCE_GRAPHS] = limits->session_graphs;
    session->user->limits[RESOURCE_MEMORY] = limits->user_memory;
    session->user->limits[RESOURCE_HANDLES] = limits->user_handles;
    session->user->limits[RESOURCE_GRAPHS] = limits->user_graphs;
    session->user->limits[RESOURCE_HOST_MEMORY] = limits->user_host_memory;
}

static dev_status_t refuse(const account_t *account, resource_t resource, uint64_t amount,
                           dev_error_t *err)
{
    const char *device = account->device->name, *scope = account->user ? "session" : "user";
    const char *who = account->user ? "the session" : "the user ", *name = account->name;
    uint64_t used = account->used[resource], limit = account->limits[resource];
    if (resource == RESOURCE_MEMORY)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "cannot allocate %s (%" PRIu64 " bytes) on %s: %s%s holds %s, and devd's "
                        "--%s-memory is %s: free some, or raise that limit",
                        dev_size_text(amount).text, amount, device, who, name,
                        dev_size_text(used).text, scope, dev_size_text(limit).text);
    if (resource == RESOURCE_HOST_MEMORY)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "this needs %s of the node's own memory: the handles, graphs and errors of "
                        "%s%s on %s take %s, and devd's --user-host-memory is %s: free some",
                        dev_size_text(amount).text, who, name, device, dev_size_text(used).text,
                        dev_size_text(limit).text);
    const char *things = resource == RESOURCE_HANDLES ? "handles" : "graphs";
    return dev_fail(err, DEV_ERR_LIMIT,
                    "%s%s holds %" PRIu64 " %s on %s, and devd's --%s-%s is %" PRIu64 ": free some",
                    who, name, used, things, device, scope, things, limit);
}

static dev_status_t check_limits(const account_t *account, resource_t resource, uint64_t amount,
                                 dev_error_t *err)
{
    for (; account && !account->exempt && amount; account = account->user)
        if (account->limits[resource] &&
            account->used[resource] + amount > account->limits[resource])
            return refuse(account, resource, amount, err);
    return DEV_OK;
}

dev_status_t account_check(const account_t *account, resource_t resource, uint64_t amount,
                           dev_error_t *err)
{
    if (resource == RESOURCE_MEMORY)
        DEV_TRY(device_check_memory(account->device, amount, err));
    DEV_TRY(check_limits(account, resource, amount, err));
    if (resource == RESOURCE_HANDLES)
        return check_limits(account, RESOURCE_HOST_MEMORY, amount * HANDLE_HOST_BYTES, err);
    return DEV_OK;
}

bool account_affords_error(const account_t *account, size_t bytes)
{
    const account_t *user = account->user ? account->user : account;
    uint64_t limit = user->limits[RESOURCE_HOST_MEMORY];
    uint64_t wanted = user->used[RESOURCE_HOST_MEMORY] + bytes;
    return !limit || wanted <= limit || wanted - limit <= ERROR_RESERVE;
}

static void add(account_t *account, resource_t resource, int64_t amount)
{
    account->used[resource] += (uint64_t)amount;
    if (account->user)
        account->user->used[resource] += (uint64_t)amount;
}

void account_charge(account_t *account, resource_t resource, int64_t amount)
{
    add(account, resource, amount);
    if (resource == RESOURCE_HANDLES) {
        add(account, RESOURCE_HOST_MEMORY, amount * HANDLE_HOST_BYTES);
        ACCOUNT_COUNT(account, handles, (uint64_t)amount);
    }
    if (resource == RESOURCE_MEMORY)
        ACCOUNT_COUNT(account, memory, (uint64_t)amount);
}
