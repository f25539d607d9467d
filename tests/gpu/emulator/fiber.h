/* Fibers for the emulator. Not swapcontext() where it can be helped: that makes a system call, and
 * one matrix instruction takes 128 switches. */
#ifndef DEV_TESTS_GPU_FIBER_H
#define DEV_TESTS_GPU_FIBER_H

#include <stddef.h>
#include <ucontext.h>

typedef struct {
#if defined(__x86_64__)
    void *stack_pointer;
#else
    ucontext_t context;
#endif
} fiber_t;

/* The first switch to the fiber calls `entry`, which never returns. `stack` is aligned to 16. */
void fiber_init(fiber_t *fiber, void *stack, size_t size, void (*entry)(void));

/* Saves the caller in `from`, which needs no init. */
void fiber_switch(fiber_t *from, fiber_t *to);

#endif
