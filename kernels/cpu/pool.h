/* Persistent threads that share out numbered tasks. They spin briefly after a job, then sleep. */
#ifndef DEV_KERNELS_CPU_POOL_H
#define DEV_KERNELS_CPU_POOL_H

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

/* Runs tasks 0 to `tasks` - 1 and returns once all have ended. Each goes to whichever thread is
 * free, so a thread that is slow to wake holds nothing up. They start in order, so one may wait for
 * an earlier one. A single task runs on the caller and wakes nobody. */
void dev_pool_run(dev_pool_t *pool, int64_t tasks, dev_task_fn *run, void *context);

#endif
