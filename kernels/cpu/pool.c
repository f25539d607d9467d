#include "kernels/cpu/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/thread.h"

/* Longer than a wake-up costs, and than the gap between two steps of a PyTorch model. */
#define SPIN_NS  DEV_MS
#define YIELD_NS (50 * DEV_US)

/* The gate holds two counts, so that a worker takes a seat and steps inside in one move. */
#define SEATS          0xFFFFU /* the mask of the seats that are still free */
#define ONE_INSIDE     0x10000U
#define CALLER_SLEEPS  0x80000000U
#define CACHE_LINE_GAP 128

/* A job's tasks are dealt into shares. A thread starts on the same one each time, where its cache
 * may still hold the data, and then helps with the others. */
#define MAX_SHARES 16

typedef struct {
    alignas(CACHE_LINE_GAP) _Atomic int64_t next;
    int64_t end;
} share_t;

typedef struct {
    dev_pool_t *pool;
    pthread_t handle;
    unsigned index;
} worker_t;

struct dev_pool { /* NOLINT(clang-analyzer-optin.performance.Padding): it parts the cache lines */
    unsigned threads;
    worker_t *workers; /* threads - 1 of them */

    /* The job, which changes only while the gate is shut and nobody is inside. */
    dev_task_fn *run;
    void *context;
    dev_control_t *control;
    unsigned share_count;
    share_t shares[MAX_SHARES];

    alignas(CACHE_LINE_GAP) _Atomic uint32_t gate;
    alignas(CACHE_LINE_GAP) _Atomic uint32_t epoch; /* counts jobs; idle workers watch it */
    _Atomic int caller_cpu;
    _Atomic uint32_t sleepers;
    _Atomic bool stopping;
};

static void futex_wait(_Atomic uint32_t *word, uint32_t seen)
{
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
}

static void futex_wake(_Atomic uint32_t *word, unsigned count)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

static dev_control_t always_run;
_Thread_local dev_control_t *dev_thread_control = &always_run;

dev_control_state_t dev_control_set(dev_control_t *control, dev_control_state_t state)
{
    dev_control_state_t old = atomic_exchange(control, state);
    if (old == DEV_CONTROL_SUSPEND)
        futex_wake(control, INT_MAX);
    return old;
}

bool dev_control_follow(void)
{
    for (;;) {
        uint32_t state = DEV_CONTROL_PING;
        atomic_compare_exchange_strong(dev_thread_control, &state, DEV_CONTROL_RUN);
        if (state != DEV_CONTROL_SUSPEND)
            return state != DEV_CONTROL_ABORT;
        futex_wait(dev_thread_control, state);
    }
}

/* Whether *word changed before the deadline. Now and then it yields, since the writer may need this
 * very core; a system call at each look would miss the start of a short job. */
static bool spin_for_change(_Atomic uint32_t *word, uint32_t seen, int64_t deadline_ns)
{
    for (int64_t yield_at_ns = dev_now_ns() + YIELD_NS; atomic_load(word) == seen;) {
        int64_t now_ns = dev_now_ns();
        if (now_ns > deadline_ns)
            return false;
        if (now_ns > yield_at_ns)
            sched_yield();
    }
    return true;
}

static void run_tasks(dev_pool_t *pool, unsigned thread)
{
    dev_thread_control = pool->control;
    for (unsigned i = 0; i < pool->share_count; i++) {
        share_t *share = &pool->shares[(thread + i) % pool->share_count];
        int64_t task;
        while ((task = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed)) <
                   share->end &&
               dev_checkpoint())
            pool->run(pool->context, task, thread);
    }
}

/* The kernel often wakes a thread on its waker's core. As neither then sleeps, they can share it
 * for a long time while another core idles. */
static void leave_cpu(int cpu)
{
    cpu_set_t allowed, others;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static bool take_seat(dev_pool_t *pool)
{
    uint32_t gate = atomic_load(&pool->gate);
    while (gate & SEATS)
        if (atomic_compare_exchange_weak(&pool->gate, &gate, gate - 1 + ONE_INSIDE))
            return true;
    return false;
}

static void *work(void *argument)
{
    const worker_t *worker = argument;
    dev_pool_t *pool = worker->pool;
    int64_t sleep_at_ns = 0, may_move_ns = 0;
    for (;;) {
        uint32_t epoch = atomic_load(&pool->epoch);
        if (atomic_load(&pool->stopping))
            return NULL;
        int cpu = atomic_load_explicit(&pool->caller_cpu, memory_order_relaxed);
        if (epoch && cpu == sched_getcpu() && dev_now_ns() > may_move_ns) {
            leave_cpu(cpu);
            may_move_ns = dev_now_ns() + SPIN_NS;
        }
        if (take_seat(pool)) {
            run_tasks(pool, worker->index);
            if (atomic_fetch_sub(&pool->gate, ONE_INSIDE) == (CALLER_SLEEPS | ONE_INSIDE))
                futex_wake(&pool->gate, 1);
            sleep_at_ns = dev_now_ns() + SPIN_NS;
        }
        if (!spin_for_change(&pool->epoch, epoch, sleep_at_ns)) {
            atomic_fetch_add(&pool->sleepers, 1);
            futex_wait(&pool->epoch, epoch);
            atomic_fetch_sub(&pool->sleepers, 1);
            /* Even if this job ends before it gets a seat, the next should find it awake. */
            sleep_at_ns = dev_now_ns() + SPIN_NS;
        }
    }
}

static void shut_gate_and_wait(dev_pool_t *pool)
{
    uint32_t gate = atomic_fetch_and(&pool->gate, ~SEATS) & ~SEATS;
    if (!gate)
        return;
    int64_t sleep_at_ns = dev_now_ns() + SPIN_NS;
    for (; gate & ~CALLER_SLEEPS; gate = atomic_load(&pool->gate))
        if (!spin_for_change(&pool->gate, gate, sleep_at_ns) &&
            atomic_compare_exchange_strong(&pool->gate, &gate, gate | CALLER_SLEEPS))
            futex_wait(&pool->gate, gate | CALLER_SLEEPS);
}

void dev_pool_run(dev_pool_t *pool, int64_t tasks, dev_task_fn *run, void *context)
{
    if (tasks <= 1 || pool->threads == 1) {
        for (int64_t task = 0; task < tasks && dev_checkpoint(); task++)
            run(context, task, 0);
        return;
    }
    pool->run = run;
    pool->context = context;
    pool->control = dev_thread_control;
    unsigned seats = (unsigned)DEV_MIN(tasks, (int64_t)pool->threads) - 1;
    unsigned shares = pool->share_count = DEV_MIN(seats + 1, MAX_SHARES);
    for (unsigned i = 0; i < shares; i++) {
        atomic_store_explicit(&pool->shares[i].next, tasks * i / shares, memory_order_relaxed);
        pool->shares[i].end = tasks * (i + 1) / shares;
    }

    atomic_store_explicit(&pool->caller_cpu, sched_getcpu(), memory_order_relaxed);
    atomic_store(&pool->gate, seats);
    atomic_fetch_add(&pool->epoch, 1);
    unsigned awake = pool->threads - 1 - atomic_load(&pool->sleepers);
    if (awake < seats)
        futex_wake(&pool->epoch, seats - awake);

    run_tasks(pool, 0);
    shut_gate_and_wait(pool);
}

dev_status_t dev_pool_create(unsigned threads, dev_pool_t **out_pool, dev_error_t *err)
{
    if (threads < 1 || threads > DEV_MAX_THREADS)
        return dev_fail(err, DEV_ERR_LIMIT, "cannot run on %u threads: choose from 1 to %d",
                        threads, DEV_MAX_THREADS);
    dev_pool_t *pool = aligned_alloc(alignof(dev_pool_t), sizeof *pool);
    worker_t *workers = calloc(threads, sizeof *workers);
    if (!pool || !workers) {
        free(pool);
        free(workers);
        return dev_fail(err, DEV_ERR_NO_MEMORY, "no memory for a pool of %u threads", threads);
    }
    *pool = (dev_pool_t){.threads = 1, .workers = workers};
    for (unsigned started = 1; started < threads; pool->threads = ++started) {
        worker_t *worker = &workers[started - 1];
        *worker = (worker_t){.pool = pool, .index = started};
        int failure = dev_thread_start(&worker->handle, "devd-compute", work, worker);
        if (failure) {
            dev_pool_destroy(&pool);
            return dev_fail(err, DEV_ERR_SYSTEM,
                            "could start only %u of %u compute threads: %s; ask for fewer", started,
                            threads, strerror(failure));
        }
    }
    *out_pool = pool;
    return DEV_OK;
}

void dev_pool_destroy(dev_pool_t **pool)
{
    dev_pool_t *self = *pool;
    if (!self)
        return;
    atomic_store(&self->stopping, true);
    atomic_fetch_add(&self->epoch, 1);
    futex_wake(&self->epoch, DEV_MAX_THREADS);
    for (unsigned i = 0; i + 1 < self->threads; i++)
        pthread_join(self->workers[i].handle, NULL);
    free(self->workers);
    free(self);
    *pool = NULL;
}

unsigned dev_pool_threads(const dev_pool_t *pool)
{
    return pool->threads;
}
