/* Whom a session belongs to, and what they may use. The front decides both, and tells the worker.
 */
#ifndef DEV_SERVER_USER_H
#define DEV_SERVER_USER_H

#include <stdatomic.h>

#include "proto/base/error.h"

#define MAX_SESSIONS  1024
#define MAX_USER_NAME 63

/* 0 is no limit but the device's, the store's or the protocol's own. */
typedef struct {
    /* For each session. */
    uint64_t session_memory, session_handles, session_graphs;
    /* For all of a user's sessions and published modules on one device. */
    uint64_t user_memory, user_handles, user_graphs, user_host_memory;
    /* For a user on the whole node. */
    uint64_t user_sessions, user_connections, user_queued, user_store;
} limits_t;

typedef struct {
    char name[MAX_USER_NAME + 1];
    bool admin;
    limits_t limits;
} user_t;

/* What comes to a worker with a new session's channel, and again with no channel if the user's role
 * or limits change. */
typedef struct {
    uint64_t id; /* never reused while the daemon runs */
    size_t slot; /* below MAX_SESSIONS: where the status page has its usage */
    user_t user;
} admission_t;

/* What a session, or a whole device, has used. Only the worker writes it. */
typedef struct {
    _Atomic uint64_t id; /* the admission's; until then the slot is still an earlier session's */
    _Atomic uint64_t memory, handles;
    _Atomic uint64_t ops, device_ns, bytes_written, bytes_read;
} usage_t;

#endif
