/* The scheduler. It runs one wave at a time as far as the next barrier, which is the most that the
 * hardware may let a wave get ahead, so a missing barrier gives a wrong result. The order of waves
 * and lanes turns round from one block to the next. */
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/emulator/fiber.h"
#include "tests/gpu/emulator/machine.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

#define THREADS    256 /* every kernel's launch bound */
#define MAX_WAVE   64
#define MAX_SHARED 65536
/* Not a power of two, or the fibers' busiest lines would all compete for one set of the cache. */
#define STACK_BYTES (65536 + 320)

typedef enum { IN_WAVE_OP, AT_BARRIER, DONE } stop_t;

typedef struct {
    fiber_t fiber;
    stop_t stop;
    emulator_wave_fn *apply;
    const void *context;
} thread_t;

struct emulator_state emulator_state;

static struct {
    pthread_mutex_t lock;
    const emulator_kernel_t *kernel;
    const void *args;
    uint32_t wave_size, dynamic_shared;
    bool backwards;
    dev_error_t *err;
    bool failed;
    void *shared;
    size_t shared_size;
    fiber_t scheduler;
    thread_t threads[THREADS];
    emulator_lane_t lanes[MAX_WAVE];
} gpu = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Alignas(64) char stacks[THREADS][STACK_BYTES];

/* ---- On a fiber ------------------------------------------------------------------------------ */

static void stop_at(stop_t stop)
{
    thread_t *self = &gpu.threads[emulator_state.thread];
    self->stop = stop;
    fiber_switch(&self->fiber, &gpu.scheduler);
}

static void thread_main(void)
{
    for (;;) {
        gpu.kernel->run(gpu.args);
        stop_at(DONE);
    }
}

void emulator_fault(const char *format, ...)
{
    char text[256];
    va_list list;
    va_start(list, format);
    vsnprintf(text, sizeof text, format, list);
    va_end(list);
    dev_error_set(gpu.err, DEV_ERR_DEVICE_LOST, "thread %u %s", emulator_state.thread, text);
    gpu.failed = true;
    stop_at(DONE);
}

void *emulator_shared(size_t size)
{
    if (!gpu.shared) {
        size += gpu.dynamic_shared;
        if (size > MAX_SHARED || posix_memalign(&gpu.shared, 16, size) != 0)
            emulator_fault("cannot have %zu bytes of shared memory", size);
        else
            memset(gpu.shared, 0xFF, gpu.shared_size = size);
    }
    return gpu.shared;
}

void emulator_barrier(void)
{
    stop_at(AT_BARRIER);
}

void emulator_wave_op(emulator_wave_fn *apply, const void *context, emulator_lane_t *lane)
{
    thread_t *self = &gpu.threads[emulator_state.thread];
    emulator_lane_t *slot = &gpu.lanes[emulator_state.thread & (gpu.wave_size - 1)];
    self->apply = apply;
    self->context = context;
    *slot = *lane;
    stop_at(IN_WAVE_OP);
    *lane = *slot;
}

/* ---- On the caller's stack ------------------------------------------------------------------- */

static uint32_t in_order(uint32_t i, uint32_t count)
{
    return gpu.backwards ? count - 1 - i : i;
}

static dev_status_t run_wave(uint32_t first)
{
    thread_t *wave = &gpu.threads[first];
    for (;;) {
        for (uint32_t i = 0; i < gpu.wave_size; i++) {
            emulator_state.thread = first + in_order(i, gpu.wave_size);
            fiber_switch(&gpu.scheduler, &gpu.threads[emulator_state.thread].fiber);
            if (gpu.failed)
                return gpu.err->status;
        }
        for (uint32_t i = 1; i < gpu.wave_size; i++)
            if (wave[i].stop != wave->stop ||
                (wave->stop == IN_WAVE_OP &&
                 (wave[i].apply != wave->apply || wave[i].context != wave->context)))
                return dev_fail(gpu.err, DEV_ERR_DEVICE_LOST,
                                "of threads %u and %u, one misses a barrier or a wave operation",
                                first, first + i);
        if (wave->stop != IN_WAVE_OP)
            return DEV_OK;
        wave->apply(wave->context, gpu.lanes, gpu.wave_size);
    }
}

static dev_status_t run_block(void)
{
    uint32_t waves = THREADS / gpu.wave_size;
    if (gpu.shared)
        memset(gpu.shared, 0xFF, gpu.shared_size);
    gpu.backwards = !gpu.backwards;
    do {
        for (uint32_t i = 0; i < waves; i++)
            DEV_TRY(run_wave(in_order(i, waves) * gpu.wave_size));
        for (uint32_t first = 0; first < THREADS; first += gpu.wave_size)
            if (gpu.threads[first].stop != gpu.threads[0].stop)
                return dev_fail(gpu.err, DEV_ERR_DEVICE_LOST,
                                "of threads 0 and %u, one misses a barrier", first);
    } while (gpu.threads[0].stop != DONE);
    return DEV_OK;
}

static dev_status_t run_blocks(int64_t first, int64_t end)
{
    /* Fibers that end a launch are ready for the next, unless a fault left them inside a kernel. */
    static bool reusable;
    for (size_t i = 0; !reusable && i < THREADS; i++) {
        ASAN_UNPOISON_MEMORY_REGION(stacks[i], STACK_BYTES);
        fiber_init(&gpu.threads[i].fiber, stacks[i], STACK_BYTES, thread_main);
    }
    reusable = false;
    for (emulator_state.block = first; emulator_state.block < end; emulator_state.block++)
        if (run_block() != DEV_OK)
            return dev_error_prefix(gpu.err, "%s, block %" PRId64 ": ", gpu.kernel->symbol,
                                    emulator_state.block);
    reusable = true;
    return DEV_OK;
}

dev_status_t emulator_run_last(const emulator_kernel_t *kernel, const emulator_launch_t *launch,
                               int64_t count, dev_error_t *err)
{
    if (launch->threads != THREADS || launch->grid_x == 0 ||
        launch->grid_x > UINT32_MAX / THREADS || launch->grid_y == 0 || launch->grid_y > 65535)
        return dev_fail(err, DEV_ERR_INVALID, "%s cannot run as %u × %u blocks of %u threads",
                        kernel->symbol, launch->grid_x, launch->grid_y, launch->threads);
    pthread_mutex_lock(&gpu.lock);
    emulator_state.arch = launch->arch;
    gpu.kernel = kernel;
    gpu.args = launch->args;
    gpu.dynamic_shared = launch->shared_bytes;
    gpu.wave_size = strncmp(launch->arch, "gfx9", 4) == 0 ? 64 : 32;
    gpu.err = err;
    gpu.failed = false;
    int64_t blocks = (int64_t)launch->grid_x * launch->grid_y;
    dev_status_t status = run_blocks(blocks - DEV_MIN(count, blocks), blocks);
    free(gpu.shared);
    gpu.shared = NULL;
    pthread_mutex_unlock(&gpu.lock);
    return status;
}

dev_status_t emulator_run(const emulator_kernel_t *kernel, const emulator_launch_t *launch,
                          dev_error_t *err)
{
    return emulator_run_last(kernel, launch, INT64_MAX, err);
}

const emulator_kernel_t *emulator_find(const char *symbol)
{
    const emulator_kernel_t *const *kernel = emulator_kernels;
    while (*kernel && strcmp((*kernel)->symbol, symbol) != 0)
        kernel++;
    return *kernel;
}

size_t emulator_args_size(const emulator_kernel_t *kernel)
{
    return kernel->args_size;
}
