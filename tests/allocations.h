/* Counts the calling thread's allocations, by standing in front of glibc's allocator. One file of a
 * program includes it. A sanitizer stands there already, so with one nothing is counted. */
#ifndef DEV_TESTS_ALLOCATIONS_H
#define DEV_TESTS_ALLOCATIONS_H

#include <errno.h>
#include <stdlib.h>

static _Thread_local volatile size_t allocations;

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define ALLOCATIONS_COUNTED 0
#endif
#endif
#if !defined(ALLOCATIONS_COUNTED) && (defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__))
#define ALLOCATIONS_COUNTED 0
#endif

#ifndef ALLOCATIONS_COUNTED
#define ALLOCATIONS_COUNTED 1
#pragma GCC visibility push(default)

// NOLINTBEGIN
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size)
{
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    allocations++;
    return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
    allocations++;
    return __libc_realloc(memory, size);
}

int posix_memalign(void **out_memory, size_t alignment, size_t size)
{
    allocations++;
    *out_memory = __libc_memalign(alignment, size);
    return *out_memory ? 0 : ENOMEM;
}
// NOLINTEND

#pragma GCC visibility pop
#endif

#endif
