/* Whom a device's memory, handles and graphs are charged to, and the host memory of the worker's
 * records of them. A session's account rolls up into its user's, which also holds what outlives the
 * user's sessions. */
#ifndef DEV_SERVER_WORKER_MEMORY_ACCOUNT_H
#define DEV_SERVER_WORKER_MEMORY_ACCOUNT_H

#include <sys/queue.h>

#include "proto/wire/wire.h"
#include "server/worker/device.h"

typedef enum {
    RESOURCE_MEMORY,
    RESOURCE_HANDLES, /* each is also charged HANDLE_HOST_BYTES */
    RESOURCE_GRAPHS,
    RESOURCE_HOST_MEMORY,
    RESOURCE_COUNT,
} resource_t;

#define HANDLE_HOST_BYTES 240

/* Errors may pass the limit on host memory by this much, or the one that names it would be lost. */
#define ERROR_RESERVE (16 * DEV_MIB)

typedef struct account {
    device_t *device;
    struct account *user; /* NULL in a user's own */
    usage_t *usage;       /* an open session's slot in the status page, else NULL */
    size_t references;
    bool exempt;                                           /* from its user's limits */
    uint64_t used[RESOURCE_COUNT], limits[RESOURCE_COUNT]; /* a limit of 0 is none */
    int64_t served_ns; /* the device's and the worker's time, on a scale that its rivals share */

    /* Of a user's own. */
    int64_t floor_ns, entry_ns; /* the scheduler's, for the user's sessions */
    size_t long_sessions;       /* those with a long op in flight or suspended */
    char name[MAX_USER_NAME + 1];
    LIST_ENTRY(account) link;
} account_t;

/* Each gives a new reference, or NULL if the host is out of memory. A user who has no account yet
 * gets one with no limits. */
account_t *account_of_user(device_t *device, const char *name);
account_t *account_of_session(device_t *device, const admission_t *admission);

/* For a module that is restored: it was published within the limits of its time, so none binds it
 * now. It still counts towards its owner's. */
account_t *account_of_restore(device_t *device, const char *owner);

account_t *account_retain(account_t *account);
void account_release(account_t **account);

/* Sets the limits of a session's account and of its user's. What is already held stays. */
void account_set_limits(account_t *session, const limits_t *limits);

/* Whether `amount` more is within the limits, and for memory within the device. */
dev_status_t account_check(const account_t *account, resource_t resource, uint64_t amount,
                           dev_error_t *err);

/* A negative `amount` gives back. */
void account_charge(account_t *account, resource_t resource, int64_t amount);

/* Whether that much more host memory may go to an error. */
bool account_affords_error(const account_t *account, size_t bytes);

/* Counts time against a session and its user, for the scheduler. */
static inline void account_serve(account_t *session, int64_t ns)
{
    session->served_ns += ns;
    session->user->served_ns += ns;
}

/* Adds to a counter of the status page. With one writer, that needs no atomic addition. */
static inline void usage_add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

/* Adds to a field of usage_t, for the device and for the session. */
#define ACCOUNT_COUNT(account, field, amount)                                                      \
    do {                                                                                           \
        usage_add(&(account)->device->page->total.field, amount);                                  \
        if ((account)->usage)                                                                      \
            usage_add(&(account)->usage->field, amount);                                           \
    } while (0)

#endif
