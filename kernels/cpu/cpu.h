/* The tuned CPU kernels: every op of the table, on a pool of threads. */
#ifndef DEV_KERNELS_CPU_CPU_H
#define DEV_KERNELS_CPU_CPU_H

#include "proto/ops/op.h"

/* Threads and scratch memory. One thread at a time may call into it, and works as thread 0. */
typedef struct dev_cpu dev_cpu_t;

/* `isa` names a kernel set; NULL or "" takes the best that this CPU runs. One that is unknown or
 * that this CPU lacks is an error that lists the usable ones. `threads` 0 follows the affinity mask
 * and the cgroup quota. The caller ends *out_cpu with dev_cpu_destroy(). */
dev_status_t dev_cpu_create(const char *isa, unsigned threads, dev_cpu_t **out_cpu,
                            dev_error_t *err);
void dev_cpu_destroy(dev_cpu_t **cpu);

const char *dev_cpu_isa(const dev_cpu_t *cpu);
unsigned dev_cpu_threads(const dev_cpu_t *cpu);

/* Whether there is a kernel for a checked op. If not, DEV_ERR_UNSUPPORTED with the reason. */
dev_status_t dev_cpu_fits(const dev_op_t *op, dev_error_t *err);

/* Runs an op that fits on host memory, to its end. *out_kernel is a static string that names what
 * ran. Fails on bad counts or indices, before it writes anything, and on a lack of scratch memory.
 * It follows the calling thread's control (pool.h), and its bits do not depend on suspensions. */
dev_status_t dev_cpu_run(dev_cpu_t *cpu, const dev_op_t *op, const char **out_kernel,
                         dev_error_t *err);

/* How many of the last matmul's products were taken again in double precision, which is slow. */
int64_t dev_cpu_exact_products(const dev_cpu_t *cpu);

#endif
