/* Decides whose commands run next. Users share the device evenly, and each user's sessions share
 * that user's part: the least served goes first, and neither idling nor
 * closing a session to open another gains a larger share. */
#ifndef DEV_SERVER_WORKER_EXEC_SCHEDULER_H
#define DEV_SERVER_WORKER_EXEC_SCHEDULER_H

#include "proto/base/spin.h"
#include "server/worker/exec/jobs.h"

/* How long an empty channel, or a device that is polled, is watched before sleeping on it. It
 * outlasts what a PyTorch model does on its host between two steps. */
#define SPIN_NS DEV_MS

typedef TAILQ_HEAD(session_list, session) session_list_t;

/* The fields but the first are private. */
typedef struct {
    dev_spinner_t spinner; /* while it rests, idle sessions sleep at once */
    jobs_t *jobs;
    void (*close)(session_t *session);
    session_list_t awake; /* by `awake_link` */
    int64_t floor_ns;     /* the service of the user who last had the device */
    int64_t entry_ns;     /* where a new user starts: the most that one has left with */
    bool woken;           /* since the round began */
} scheduler_t;

/* `close` is called for a session whose channel is found broken. */
void scheduler_init(scheduler_t *scheduler, jobs_t *jobs, void (*close)(session_t *session));

/* Only a session that is awake gets turns. Both accept one that is so already. */
void scheduler_wake(scheduler_t *scheduler, session_t *session);
void scheduler_remove(scheduler_t *scheduler, session_t *session);

/* For a session that has ended, once its last job has. */
void scheduler_on_departure(scheduler_t *scheduler, const session_t *session);

typedef enum {
    ROUND_IDLE,     /* nothing can happen before the next event */
    ROUND_SPINNING, /* a command may come at any moment */
    ROUND_BUSY,
} round_t;

/* Gives turns for a fraction of a millisecond, or until nobody can go on. */
round_t scheduler_run_round(scheduler_t *scheduler, int64_t now_ns);

#endif
