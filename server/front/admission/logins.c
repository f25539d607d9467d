#include "server/front/admission/logins.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pthread.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/front/admission/clients.h"

#define MAX_WAITERS 4096

typedef struct login_waiter {
    LIST_ENTRY(login_waiter) link;
    uid_t uid;
    max_align_t note[];
} waiter_t;

/* The thread's own, since it may outlive the logins. */
typedef struct {
    uid_t uid;
    gid_t group;
    int answering;
} lookup_t;

dev_status_t logins_open(logins_t *logins, gid_t group, dev_error_t *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot make a pipe: %s", strerror(errno));
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    *logins = (logins_t){.answers = ends[0], .answering = ends[1], .group = group};
    return DEV_OK;
}

void logins_close(logins_t *logins)
{
    if (!logins->answering)
        return;
    for (waiter_t *waiter = LIST_FIRST(&logins->waiters), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, link);
        free(waiter);
    }
    close(logins->answers);
    close(logins->answering);
    memset(logins, 0, sizeof *logins);
}

const login_t *logins_find(const logins_t *logins, uid_t uid)
{
    const login_t *login = &logins->kept[uid % LOGINS_KEPT];
    return login->found && login->uid == uid ? login : NULL;
}

void logins_forget(logins_t *logins)
{
    memset(logins->kept, 0, sizeof logins->kept);
}

/* A login of digits alone would be taken for the user who has that uid. */
static bool can_be_name(const char *login)
{
    return clients_name_is_valid(login) && login[strspn(login, "0123456789")];
}

static bool is_in_group(const struct passwd *user, gid_t group)
{
    int count = NGROUPS_MAX;
    gid_t *groups = malloc(NGROUPS_MAX * sizeof *groups);
    bool in_group = false;
    if (groups && getgrouplist(user->pw_name, user->pw_gid, groups, &count) >= 0)
        for (int i = 0; i < count; i++)
            in_group |= groups[i] == group;
    free(groups);
    return in_group;
}

static void *look_up(void *context)
{
    lookup_t *lookup = context;
    login_t login;
    struct passwd entry, *found = NULL;
    char strings[16384];
    getpwuid_r(lookup->uid, &entry, strings, sizeof strings, &found);
    memset(&login, 0, sizeof login);
    login.uid = lookup->uid;
    login.found = found && can_be_name(entry.pw_name);
    login.in_group = found && lookup->group != NO_GROUP && is_in_group(found, lookup->group);
    if (login.found)
        snprintf(login.name, sizeof login.name, "%s", entry.pw_name);
    else
        snprintf(login.name, sizeof login.name, "%u", login.uid);
    TEMP_FAILURE_RETRY(write(lookup->answering, &login, sizeof login));
    close(lookup->answering);
    free(lookup);
    return NULL;
}

static bool start_lookup(const logins_t *logins, uid_t uid)
{
    pthread_t thread;
    lookup_t *lookup = malloc(sizeof *lookup);
    if (!lookup)
        return false;
    *lookup = (lookup_t){uid, logins->group, fcntl(logins->answering, F_DUPFD_CLOEXEC, 0)};
    if (lookup->answering >= 0 && pthread_create(&thread, NULL, look_up, lookup) == 0) {
        pthread_detach(thread);
        return true;
    }
    if (lookup->answering >= 0)
        close(lookup->answering);
    free(lookup);
    return false;
}

static bool is_asked_for(const logins_t *logins, uid_t uid)
{
    const waiter_t *waiter = LIST_FIRST(&logins->waiters);
    while (waiter && waiter->uid != uid)
        waiter = LIST_NEXT(waiter, link);
    return waiter != NULL;
}

bool logins_ask(logins_t *logins, uid_t uid, const void *note, size_t note_size)
{
    waiter_t *waiter =
        logins->waiter_count < MAX_WAITERS ? malloc(sizeof *waiter + note_size) : NULL;
    if (!waiter || !(is_asked_for(logins, uid) || start_lookup(logins, uid))) {
        if (log_ration_take(&logins->log, "look-ups of logins"))
            log_line(LOG_WARNING, "cannot look up the login of uid %u; %zu clients wait for theirs",
                     uid, logins->waiter_count);
        free(waiter);
        return false;
    }
    waiter->uid = uid;
    memcpy(waiter->note, note, note_size);
    LIST_INSERT_HEAD(&logins->waiters, waiter, link);
    logins->waiter_count++;
    return true;
}

void logins_take_answers(logins_t *logins, login_handler_t *handler, void *context)
{
    login_t login;
    while (logins->waiter_count && read(logins->answers, &login, sizeof login) == sizeof login) {
        if (login.found) /* a miss may be an outage, so it is not kept */
            logins->kept[login.uid % LOGINS_KEPT] = login;
        for (waiter_t *waiter = LIST_FIRST(&logins->waiters), *next; waiter; waiter = next) {
            next = LIST_NEXT(waiter, link);
            if (waiter->uid != login.uid)
                continue;
            handler(context, waiter->note, &login);
            LIST_REMOVE(waiter, link);
            logins->waiter_count--;
            free(waiter);
        }
    }
}
