/* The logins of Unix users. A look-up may wait for a directory server, so each runs on a thread of
 * its own, and only those who asked for it wait. */
#ifndef DEV_SERVER_FRONT_ADMISSION_LOGINS_H
#define DEV_SERVER_FRONT_ADMISSION_LOGINS_H

#include <sys/queue.h>
#include <sys/types.h>

#include "server/log.h"
#include "server/user.h"

#define LOGINS_KEPT 256

typedef struct {
    uid_t uid;
    bool found; /* else the name is the uid's digits */
    char name[MAX_USER_NAME + 1];
} login_t;

/* Zeroed, it is closed. */
typedef struct {
    int answers; /* readable when there is work for logins_take_answers() */

    /* The rest is private. */
    int answering;
    login_t kept[LOGINS_KEPT];
    LIST_HEAD(, login_waiter) waiters;
    size_t waiter_count;
    log_ration_t log;
} logins_t;

dev_status_t logins_open(logins_t *logins, dev_error_t *err);

/* Waits for no look-up. */
void logins_close(logins_t *logins);

/* NULL unless an earlier look-up found it. */
const char *logins_find(const logins_t *logins, uid_t uid);
void logins_forget(logins_t *logins);

/* Starts a look-up, or joins one, and keeps a copy of `note` for its answer. If too many are
 * waiting, or no thread starts, it logs that, and there is no answer. */
void logins_ask(logins_t *logins, uid_t uid, const void *note, size_t note_size);

/* A user whose login cannot be had, or cannot serve as a name, goes by the uid's digits. */
typedef void login_handler_t(void *context, const void *note, uid_t uid, const char *login);
void logins_take_answers(logins_t *logins, login_handler_t *handler, void *context);

#endif
