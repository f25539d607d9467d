#include "tests/bench/floors.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    dev_pool_t *pool;
    size_t bytes, copies, turn;
    uint8_t *sources, *target;
    _Atomic uint64_t checksum; /* so that the reads happen */
} floor_t;

static const uint8_t *source_of(const floor_t *floor)
{
    return floor->sources + floor->turn % floor->copies * floor->bytes;
}

static void read_mib(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    floor_t *floor = context;
    const uint64_t *words = (const void *)(source_of(floor) + task * MIB);
    uint64_t sum = 0;
    for (size_t i = 0; i < MIB / sizeof *words; i++)
        sum += words[i];
    floor->checksum += sum;
}

/* One call a thread, since the C library streams its stores only in a large copy. */
static void copy_share(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const floor_t *floor = context;
    size_t threads = dev_pool_threads(floor->pool);
    size_t start = floor->bytes * task / threads, end = floor->bytes * (task + 1) / threads;
    memcpy(floor->target + start, source_of(floor) + start, end - start);
}

static void repeat(void *context)
{
    floor_t *floor = context;
    floor->turn++;
    if (floor->target)
        dev_pool_run(floor->pool, dev_pool_threads(floor->pool), copy_share, floor);
    else
        dev_pool_run(floor->pool, (int64_t)(floor->bytes / MIB), read_mib, floor);
}

side_t floor_read(dev_pool_t *pool, size_t bytes)
{
    floor_t *floor = bench_alloc(sizeof *floor);
    size_t copies = bench_copies(bytes);
    *floor = (floor_t){pool, bytes, copies, .sources = bench_alloc(copies * bytes)};
    return (side_t){repeat, NULL, floor};
}

side_t floor_memcpy(dev_pool_t *pool, size_t bytes)
{
    side_t side = floor_read(pool, bytes);
    ((floor_t *)side.context)->target = bench_alloc(bytes);
    return side;
}

void floor_end(side_t side)
{
    floor_t *floor = side.context;
    free(floor->sources);
    free(floor->target);
    free(floor);
}
