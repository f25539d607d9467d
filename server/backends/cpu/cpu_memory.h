/* A CPU device's tensors. Freed blocks are kept by size, up to a small total, so a loop that makes
 * and frees the same temporaries calls no allocator and takes no page faults. */
#ifndef DEV_SERVER_CPU_MEMORY_H
#define DEV_SERVER_CPU_MEMORY_H

#include <stddef.h>

#define CPU_MEMORY_SHELVES 256

/* The fields are private. Zeroed, it keeps nothing. */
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

#endif
