/* Persistent threads that share out numbered tasks. They spin briefly after a job, then sleep.
 * Another thread can suspend or abort their work, at checkpoints. */
#ifndef DEV_KERNELS_CPU_POOL_H
#define DEV_KERNELS_CPU_POOL_H

#include <stdatomic.h>

#include "proto/base/error.h"

#define DEV_MAX_THREADS 4096

/* One thread at a time may call into a pool, and never from one of its tasks. */
typedef struct dev_pool dev_pool_t;

/* `thread` is below dev_pool_threads(), and no two tasks that run at once have the same. */
typedef void dev_task_fn(void *context, int64_t task, unsigned thread);

/* Starts `threads` - 1 threads, which block every signal: the caller is thread 0. The caller ends
 * *out_pool with dev_pool_destroy(). */
dev_status_t dev_pool_create(unsigned threads, dev_pool_t **out_pool, dev_error_t *err);
void dev_pool_destroy(dev_pool_t **pool);

unsigned dev_pool_threads(const dev_pool_t *pool);

/* Runs tasks 0 to `tasks` - 1 and returns once all have ended. Each thread starts on its own run
 * of them and then takes others', so one that is slow to wake holds nothing up. A single task runs
 * on the caller and wakes nobody. There is a checkpoint before each task, so after an abort none
 * starts. */
void dev_pool_run(dev_pool_t *pool, int64_t tasks, dev_task_fn *run, void *context);

/* What threads do at their next checkpoint. */
typedef enum {
    DEV_CONTROL_RUN,
    DEV_CONTROL_PING, /* change this to DEV_CONTROL_RUN, as a sign of life */
    DEV_CONTROL_SUSPEND,
    DEV_CONTROL_ABORT,
} dev_control_state_t;
typedef _Atomic uint32_t dev_control_t;

/* The control that this thread follows, as do the tasks that it gives a pool. The first one always
 * says to run. */
extern _Thread_local dev_control_t *dev_thread_control __attribute__((tls_model("initial-exec")));

/* Returns the state that it had. */
dev_control_state_t dev_control_set(dev_control_t *control, dev_control_state_t state);

/* Only for dev_checkpoint(). */
__attribute__((cold)) bool dev_control_follow(void);

/* Blocks while the work is suspended. False once it is aborted: the caller then leaves its loop,
 * and what it has written no longer matters. It costs a load and a branch, and belongs in every
 * loop that one task, or code outside the pool, may stay in for more than a millisecond. */
static inline bool dev_checkpoint(void)
{
    return atomic_load_explicit(dev_thread_control, memory_order_relaxed) == DEV_CONTROL_RUN ||
           dev_control_follow();
}

#endif
