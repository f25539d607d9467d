/* The logins of Unix users, and whether they are in one group. A look-up may wait for a directory
 * server, so each runs on a thread of its own, and only those who asked for it wait. */
#ifndef DEV_SERVER_FRONT_ADMISSION_LOGINS_H
#define DEV_SERVER_FRONT_ADMISSION_LOGINS_H

#include <sys/queue.h>
#include <sys/types.h>

#include "server/log.h"
#include "server/user.h"

#define LOGINS_KEPT 256
#define NO_GROUP    ((gid_t)-1)

typedef struct {
    uid_t uid;
    bool found; /* else it has no login that can serve as a name, and goes by the uid's digits */
    bool in_group;
    char name[MAX_USER_NAME + 1];
} login_t;

/* Zeroed, it is closed. */
typedef struct {
    int answers; /* readable when there is work for logins_take_answers() */

    /* The rest is private. */
    int answering;
    gid_t group;
    login_t kept[LOGINS_KEPT];
    LIST_HEAD(, login_waiter) waiters;
    size_t waiter_count;
    log_ration_t log;
} logins_t;

dev_status_t logins_open(logins_t *logins, gid_t group, dev_error_t *err);

/* Waits for no look-up. */
void logins_close(logins_t *logins);

/* NULL unless an earlier look-up found it. */
const login_t *logins_find(const logins_t *logins, uid_t uid);
void logins_forget(logins_t *logins);

/* Starts a look-up, or joins one, and keeps a copy of `note` for its answer. If too many are
 * waiting, or no thread starts, it logs that and returns false. */
bool logins_ask(logins_t *logins, uid_t uid, const void *note, size_t note_size);

typedef void login_handler_t(void *context, const void *note, const login_t *login);
void logins_take_answers(logins_t *logins, login_handler_t *handler, void *context);

#endif
