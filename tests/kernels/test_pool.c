#include "tests/test.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "kernels/cpu/pool.h"

enum { MOST_THREADS = 101, MOST_TASKS = 300 };

typedef struct {
    int runs[MOST_TASKS]; /* plain memory: TSan checks that the pool orders it */
    atomic_int busy[MOST_THREADS];
    atomic_int faults;
    unsigned threads;
} tally_t;

static dev_pool_t *create(unsigned threads)
{
    dev_pool_t *pool = NULL;
    dev_error_t err;
    assert_int_equal(dev_pool_create(threads, &pool, &err), DEV_OK);
    assert_int_equal(dev_pool_threads(pool), threads);
    return pool;
}

static void count_run(void *context, int64_t task, unsigned thread)
{
    tally_t *tally = context;
    if (thread >= tally->threads || atomic_exchange(&tally->busy[thread], 1)) {
        tally->faults++;
        return;
    }
    tally->runs[task]++;
    if (task % 16 == 0)
        sched_yield();
    tally->busy[thread] = 0;
}

static void each_task_runs_once(void **state)
{
    (void)state;
    static const unsigned sizes[] = {1, 2, 3, 8, MOST_THREADS};
    for (size_t i = 0; i < DEV_COUNT(sizes); i++) {
        dev_pool_t *pool = create(sizes[i]);
        for (int tasks = 0; tasks < MOST_TASKS; tasks += 1 + tasks / 8) {
            tally_t tally = {.threads = sizes[i]};
            dev_pool_run(pool, tasks, count_run, &tally);
            assert_int_equal(tally.faults, 0);
            for (int task = 0; task < MOST_TASKS; task++)
                assert_int_equal(tally.runs[task], task < tasks);
        }
        dev_pool_destroy(&pool);
        assert_null(pool);
    }
}

typedef struct {
    atomic_int arrived, unblocked;
    int expected;
} meeting_t;

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL);
}

/* Ends only if every thread takes a task. Workers then linger, so that the caller falls asleep. */
static void meet(void *context, int64_t task, unsigned thread)
{
    (void)task;
    meeting_t *meeting = context;
    meeting->arrived++;
    while (meeting->arrived < meeting->expected)
        sched_yield();
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    meeting->unblocked += !sigismember(&blocked, SIGTERM);
    if (thread)
        nap();
}

static void sleeping_workers_all_wake_and_block_signals(void **state)
{
    (void)state;
    dev_pool_t *pool = create(7);
    for (int round = 0; round < 5; round++) {
        meeting_t meeting = {.expected = 7};
        dev_pool_run(pool, meeting.expected, meet, &meeting);
        assert_int_equal(meeting.unblocked, 1);
        nap();
    }
    dev_pool_destroy(&pool);
}

static void a_bad_thread_count_is_refused(void **state)
{
    (void)state;
    dev_pool_t *pool = NULL;
    dev_error_t err;
    assert_int_equal(dev_pool_create(0, &pool, &err), DEV_ERR_LIMIT);
    assert_int_equal(dev_pool_create(DEV_MAX_THREADS + 1, &pool, &err), DEV_ERR_LIMIT);
    assert_contains(err.message, "4097 threads: choose from 1 to 4096");
    assert_null(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once),
        cmocka_unit_test(sleeping_workers_all_wake_and_block_signals),
        cmocka_unit_test(a_bad_thread_count_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
