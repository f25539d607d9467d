/* The parts of a CPU device: its tensors' memory, and its compute stream. Both are for one thread.
 */
#ifndef DEV_SERVER_BACKENDS_CPU_DEVICE_H
#define DEV_SERVER_BACKENDS_CPU_DEVICE_H

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"
#include "proto/transport/bulk.h"
#include "server/backends/backend.h"

#define CPU_MEMORY_SHELVES 256

/* Freed blocks are kept by size, up to a small total, so a loop that makes and frees the same
 * temporaries calls no allocator and takes no page faults. The fields are private. Zeroed, it keeps
 * nothing. */
typedef struct {
    struct cpu_shelf {
        size_t size; /* 0: not in use */
        void *first; /* each block starts with the next one's address */
    } shelves[CPU_MEMORY_SHELVES];
    size_t sizes, bytes;
} cpu_memory_t;

/* Zeros, aligned to a cache line; or NULL. `size` is not 0. */
void *cpu_memory_alloc(cpu_memory_t *memory, size_t size);
void cpu_memory_free(cpu_memory_t *memory, void *address, size_t size);

/* Gives back all that is kept. */
void cpu_memory_trim(cpu_memory_t *memory);

typedef struct cpu_stream cpu_stream_t;

typedef struct {
    backend_device_t base;
    cpu_stream_t *stream;
    cpu_memory_t memory;
    dev_handover_t handover;
    backend_kernel_t kernels[DEV_ISA_END];
} cpu_device_t;

static inline cpu_stream_t *stream_of(backend_device_t *base)
{
    return ((cpu_device_t *)base)->stream;
}

/* Takes `cpu` over, on failure too, and runs every job on as many threads. Borrows `device` for
 * its kernel sets and its rate of work, and gives it a `wake_fd`. */
dev_status_t cpu_stream_create(backend_device_t *device, dev_cpu_t *cpu, cpu_stream_t **out_stream,
                               dev_error_t *err);
void cpu_stream_destroy(cpu_stream_t **stream);

/* As backend_t's. */
void cpu_stream_submit(backend_device_t *base, backend_job_t *job);
backend_job_t *cpu_stream_poll(backend_device_t *base);
int64_t cpu_stream_end_run(backend_device_t *base);
void cpu_stream_interrupt(backend_device_t *base);
void cpu_stream_abort(const backend_job_t *job);
int64_t cpu_stream_progress(backend_device_t *base);

/* What the caller does until its next job is not the run's time. */
void cpu_stream_stop_clock(cpu_stream_t *stream);

/* Ends the threads that suspended jobs made it start. */
void cpu_stream_trim(cpu_stream_t *stream);

#endif
