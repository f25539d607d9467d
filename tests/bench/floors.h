/* What the memory allows: a plain read or a memcpy on a pool's threads, from RAM. */
#ifndef DEV_TESTS_BENCH_FLOORS_H
#define DEV_TESTS_BENCH_FLOORS_H

#include "tests/bench/bench.h"

/* `bytes` is whole MiB. The caller ends either with floor_end(). */
side_t floor_read(dev_pool_t *pool, size_t bytes);
side_t floor_memcpy(dev_pool_t *pool, size_t bytes);
void floor_end(side_t side);

#endif
