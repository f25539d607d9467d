/* Start-time fair queueing, on two levels. A round gives the device to the sessions in order, until
 * one finds no room or ROUND_NS is spent. It then holds the device, and spends as much again on the
 * rest, so that one that has had its share still gets its results. Rounds are short because a
 * sleeping session is heard only between them. A job that has had its slice is interrupted at the
 * end of a round in which anybody else waited for the device. */
#include "server/worker/exec/scheduler.h"

#include "server/worker/exec/commands.h"

#define ROUND_NS (100 * DEV_US)

/* The worker's own time is estimated: a clock would cost more, and would count preemption. */
#define STEP_NS    100
#define BYTES_A_NS 8

/* How far behind the others one may fall by being idle. It puts a light client first. */
#define MAX_LAG_NS DEV_MS

void scheduler_init(scheduler_t *scheduler, jobs_t *jobs, void (*close)(session_t *session))
{
    *scheduler = (scheduler_t){.jobs = jobs, .close = close};
    TAILQ_INIT(&scheduler->awake);
}

void scheduler_wake(scheduler_t *scheduler, session_t *session)
{
    if (!session->awake)
        TAILQ_INSERT_TAIL(&scheduler->awake, session, awake_link);
    session->awake = scheduler->woken = true;
}

void scheduler_remove(scheduler_t *scheduler, session_t *session)
{
    if (session->awake)
        TAILQ_REMOVE(&scheduler->awake, session, awake_link);
    session->awake = false;
}

/* The floor rises only as the same sessions come round again. If each newcomer started there, a
 * stream of them would stay ahead of one that has been served. So they start where others left. */
void scheduler_on_departure(scheduler_t *scheduler, const session_t *session)
{
    account_t *user = session->account->user;
    user->entry_ns = DEV_MAX(user->entry_ns, session->account->served_ns);
    scheduler->entry_ns = DEV_MAX(scheduler->entry_ns, user->served_ns);
}

static void limit_lag(account_t *account, int64_t floor_ns, int64_t entry_ns)
{
    account->served_ns =
        DEV_MAX(account->served_ns ? account->served_ns : entry_ns, floor_ns - MAX_LAG_NS);
}

static bool goes_before(const session_t *a, const session_t *b)
{
    const account_t *a_user = a->account->user, *b_user = b->account->user;
    if (a_user->served_ns != b_user->served_ns)
        return a_user->served_ns < b_user->served_ns;
    return a->account->served_ns < b->account->served_ns;
}

/* By insertion, since the order changes little from round to round. */
static void sort_awake(scheduler_t *scheduler)
{
    session_list_t *awake = &scheduler->awake;
    session_t *session = TAILQ_FIRST(awake);
    TAILQ_INIT(awake);
    for (session_t *next; session; session = next) {
        next = TAILQ_NEXT(session, awake_link);
        account_t *own = session->account, *user = own->user;
        limit_lag(user, scheduler->floor_ns, scheduler->entry_ns);
        limit_lag(own, user->floor_ns, user->entry_ns);

        session_t *before = TAILQ_LAST(awake, session_list);
        while (before && goes_before(session, before))
            before = TAILQ_PREV(before, session_list, awake_link);
        if (before)
            TAILQ_INSERT_AFTER(awake, before, session, awake_link);
        else
            TAILQ_INSERT_HEAD(awake, session, awake_link);
    }
}

/* For the session that has the device, given how much it and its user had been served. */
static void raise_floors(scheduler_t *scheduler, account_t *user, int64_t user_ns, int64_t own_ns)
{
    scheduler->floor_ns = DEV_MAX(scheduler->floor_ns, user_ns);
    user->floor_ns = DEV_MAX(user->floor_ns, own_ns);
}

/* Runs commands until the session must wait, or has spent *budget_ns. */
static step_t give_turn(scheduler_t *scheduler, session_t *session, int64_t now_ns,
                        int64_t *budget_ns)
{
    account_t *own = session->account, *user = own->user;
    int64_t start_ns = own->served_ns, user_start_ns = user->served_ns;
    bool first_in_line = !jobs_held(scheduler->jobs);
    if (dev_channel_paused(session->channel))
        return STEP_AWAITING_WAKE; /* its bell rings when that ends */
    if (session->suspended) {
        jobs_resume(scheduler->jobs, session);
        if (!session->suspended)
            account_serve(own, STEP_NS);
    }
    step_t step = STEP_DONE;
    while (own->served_ns - start_ns < *budget_ns) {
        size_t bytes = 0;
        if ((step = commands_step(session, scheduler->jobs, &bytes)) != STEP_DONE)
            break;
        account_serve(own, STEP_NS + (int64_t)(bytes / BYTES_A_NS));
    }
    jobs_end_run(scheduler->jobs);
    if (session->suspended && step != STEP_DONE)
        step = STEP_AWAITING_DEVICE;
    if (own->served_ns == start_ns)
        return step;
    *budget_ns -= own->served_ns - start_ns;
    session->progress_ns = now_ns;
    if (first_in_line && !session->suspended)
        raise_floors(scheduler, user, user_start_ns, start_ns);
    return step;
}

/* Puts a session to sleep if it has nothing to do. Returns what it asks of the next round. */
static round_t end_turn(scheduler_t *scheduler, session_t *session, step_t step, int64_t now_ns)
{
    if (dev_channel_broken(session->channel)) {
        scheduler->close(session);
        return ROUND_IDLE;
    }
    if (step == STEP_AWAITING_WAKE && !scheduler->woken)
        scheduler_remove(scheduler, session);
    if (step != STEP_AWAITING_CHANNEL)
        return ROUND_IDLE;
    /* Spinning beside a running op would take a core from it. */
    if (now_ns - session->progress_ns < SPIN_NS && jobs_idle(scheduler->jobs) &&
        !dev_spinner_resting(&scheduler->spinner, now_ns))
        return ROUND_SPINNING;
    if (!dev_channel_arm(session->channel))
        return ROUND_BUSY;
    scheduler_remove(scheduler, session);
    return ROUND_IDLE;
}

/* A long op takes no turns, yet a newcomer must not be owed all the time that it has had. */
static const job_t *follow_long_op(scheduler_t *scheduler)
{
    const job_t *job = jobs_overdue(scheduler->jobs);
    if (job && job->session) {
        account_t *own = job->session->account;
        raise_floors(scheduler, own->user, own->user->served_ns - SLICE_NS,
                     own->served_ns - SLICE_NS);
    }
    return job;
}

static bool is_unwanted(const job_t *job)
{
    session_t *session = job->session;
    return session &&
           (session_has_cancelled(session, job->id) || dev_channel_paused(session->channel));
}

round_t scheduler_run_round(scheduler_t *scheduler, int64_t now_ns)
{
    jobs_t *jobs = scheduler->jobs;
    uint64_t retired = jobs_retired(jobs);
    int64_t budget_ns = ROUND_NS;
    round_t round = ROUND_IDLE;
    bool spent = false;
    scheduler->woken = false;
    const job_t *overdue = follow_long_op(scheduler);
    bool contended = jobs_held(jobs); /* by an op of the worker's own */
    sort_awake(scheduler);
    for (session_t *session = TAILQ_FIRST(&scheduler->awake), *next; session; session = next) {
        step_t step = give_turn(scheduler, session, now_ns, &budget_ns);
        contended |= overdue && step == STEP_AWAITING_DEVICE && session != overdue->session;
        next = TAILQ_NEXT(session, awake_link);
        round_t asked = end_turn(scheduler, session, step, now_ns);
        round = DEV_MAX(round, asked);
        if (budget_ns > 0)
            continue;
        if (spent)
            break;
        spent = true;
        budget_ns = ROUND_NS;
        jobs_hold(jobs);
    }
    if (overdue && jobs_retired(jobs) == retired &&
        (contended || is_unwanted(overdue) || jobs_of_others(jobs, overdue->session))) {
        jobs_interrupt(jobs);
        return ROUND_BUSY;
    }
    /* A job that retired in one session's turn may be what an earlier one waits for. */
    if (spent || scheduler->woken || jobs_retired(jobs) != retired)
        return ROUND_BUSY;
    return round;
}
