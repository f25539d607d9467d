/* The CPU device's compute stream. Its calls are those of backend_t, and are for one thread. */
#ifndef DEV_SERVER_BACKENDS_CPU_STREAM_H
#define DEV_SERVER_BACKENDS_CPU_STREAM_H

#include "kernels/cpu/cpu.h"
#include "server/backends/backend.h"

typedef struct cpu_stream cpu_stream_t;

/* Takes `cpu` over, on failure too, and runs every job on as many threads. Borrows `device` for
 * its kernel sets and its rate of work, and gives it a `wake_fd`. */
dev_status_t cpu_stream_create(backend_device_t *device, dev_cpu_t *cpu, cpu_stream_t **out_stream,
                               dev_error_t *err);
void cpu_stream_destroy(cpu_stream_t **stream);

void cpu_stream_submit(cpu_stream_t *stream, backend_job_t *job);
backend_job_t *cpu_stream_poll(cpu_stream_t *stream);
int64_t cpu_stream_end_run(cpu_stream_t *stream);
void cpu_stream_interrupt(cpu_stream_t *stream);
void cpu_stream_abort(const backend_job_t *job);
int64_t cpu_stream_progress(cpu_stream_t *stream);

/* What the caller does until its next job is not the run's time. */
void cpu_stream_stop_clock(cpu_stream_t *stream);

/* Ends the threads that suspended jobs made it start. */
void cpu_stream_trim(cpu_stream_t *stream);

#endif
