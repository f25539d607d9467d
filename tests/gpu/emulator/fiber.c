#include "tests/gpu/emulator/fiber.h"

#include <stdint.h>

#if defined(__x86_64__)

#define SAVED_REGISTERS 6

__asm__(".pushsection .text\n"
        ".globl fiber_switch\n"
        ".hidden fiber_switch\n"
        ".type fiber_switch, @function\n"
        "fiber_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov (%rsi), %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".popsection\n");

void fiber_init(fiber_t *fiber, void *stack, size_t size, void (*entry)(void))
{
    uintptr_t *top = (uintptr_t *)stack + size / sizeof *top;
    *--top = 0; /* where `entry` would return to */
    *--top = (uintptr_t)entry;
    for (int i = 0; i < SAVED_REGISTERS; i++)
        *--top = 0;
    fiber->stack_pointer = top;
}

#else

void fiber_init(fiber_t *fiber, void *stack, size_t size, void (*entry)(void))
{
    getcontext(&fiber->context);
    fiber->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    fiber->context.uc_link = NULL;
    makecontext(&fiber->context, entry, 0);
}

void fiber_switch(fiber_t *from, fiber_t *to)
{
    swapcontext(&from->context, &to->context);
}

#endif
