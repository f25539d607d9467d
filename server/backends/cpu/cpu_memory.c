#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/limits.h"
#include "proto/ops/layout.h"
#include "proto/wire/wire.h"
#include "server/backends/cpu/cpu_device.h"

#define MAPPED_FROM     (256 * DEV_KIB) /* smaller allocations come from the heap */
#define SLOW_TO_FREE    (256 * DEV_MIB)
#define FREED_AT_A_TIME (32 * DEV_MIB)
#define CACHE_LINE      64
#define KEPT_BYTES      (32 * DEV_MIB)
#ifdef __SANITIZE_ADDRESS__
#define LARGEST_KEPT 0 /* so that a use after the free is still caught */
#else
#define LARGEST_KEPT (KEPT_BYTES / 4)
#endif

/* Large tensors start on a huge page and ask for more: kernels that stride through a matrix would
 * otherwise miss the TLB on every row. */
static void *map_zeros(size_t size)
{
    size_t bytes = (size_t)dev_round_up((int64_t)size, sysconf(_SC_PAGESIZE));
    size_t huge_page = dev_host_huge_page_bytes(), slack = size >= huge_page ? huge_page : 0;
    char *start =
        mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (!slack)
        return start;
    size_t before = -(uintptr_t)start % huge_page;
    if (before)
        munmap(start, before);
    munmap(start + before + bytes, slack - before);
    madvise(start + before, bytes, MADV_HUGEPAGE);
    return start + before;
}

/* Takes a mapping that starts with its size. It goes in pieces, from the end, since each keeps the
 * process from mapping anything else meanwhile. */
static void *unmap_slowly(void *address)
{
    for (size_t size = *(size_t *)address, rest; size; size = rest) {
        rest = (size - 1) / FREED_AT_A_TIME * FREED_AT_A_TIME;
        munmap((char *)address + rest, size - rest);
    }
    return NULL;
}

/* Unmapping many GiB would keep every session waiting, so another thread does that. */
static void release(void *address, size_t size)
{
    pthread_t thread;
    if (size < MAPPED_FROM) {
        free(address);
    } else if (size < SLOW_TO_FREE) {
        munmap(address, size);
    } else {
        *(size_t *)address = size;
        if (pthread_create(&thread, NULL, unmap_slowly, address) == 0)
            pthread_detach(thread);
        else
            munmap(address, size);
    }
}

/* That size's, or else an unused one. At least half are unused. */
static struct cpu_shelf *shelf_for(cpu_memory_t *memory, size_t size)
{
    size_t at = (size_t)(size * UINT64_C(0x9E3779B97F4A7C15) >> 32) % CPU_MEMORY_SHELVES;
    while (memory->shelves[at].size && memory->shelves[at].size != size)
        at = (at + 1) % CPU_MEMORY_SHELVES;
    return &memory->shelves[at];
}

static void *take(cpu_memory_t *memory, struct cpu_shelf *shelf)
{
    void *address = shelf->first;
    shelf->first = *(void **)address;
    memory->bytes -= DEV_MAX(shelf->size, CACHE_LINE);
    return address;
}

void *cpu_memory_alloc(cpu_memory_t *memory, size_t size)
{
    struct cpu_shelf *shelf = shelf_for(memory, size);
    if (shelf->first)
        return memset(take(memory, shelf), 0, size);
    if (size >= MAPPED_FROM)
        return map_zeros(size);
    void *address;
    if (posix_memalign(&address, CACHE_LINE, DEV_MAX(size, LARGEST_KEPT ? sizeof(void *) : 1)) != 0)
        return NULL;
    return memset(address, 0, size);
}

void cpu_memory_free(cpu_memory_t *memory, void *address, size_t size)
{
    if (size > LARGEST_KEPT) {
        release(address, size);
        return;
    }
    /* Starting afresh also clears out the sizes that are no longer asked for. */
    if (memory->bytes + size > KEPT_BYTES || memory->sizes == CPU_MEMORY_SHELVES / 2)
        cpu_memory_trim(memory);
    struct cpu_shelf *shelf = shelf_for(memory, size);
    memory->sizes += shelf->size == 0;
    memory->bytes += DEV_MAX(size, CACHE_LINE);
    *(void **)address = shelf->first;
    *shelf = (struct cpu_shelf){size, address};
}

void cpu_memory_trim(cpu_memory_t *memory)
{
    for (size_t i = 0; i < CPU_MEMORY_SHELVES; i++) {
        struct cpu_shelf *shelf = &memory->shelves[i];
        while (shelf->first)
            release(take(memory, shelf), shelf->size);
        shelf->size = 0;
    }
    memory->sizes = 0;
}
