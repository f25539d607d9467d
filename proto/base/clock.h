/* The monotonic clock, which every process of a host shares. */
#ifndef DEV_PROTO_BASE_CLOCK_H
#define DEV_PROTO_BASE_CLOCK_H

#include <limits.h>
#include <stdint.h>
#include <time.h>

#define DEV_US    INT64_C(1000)
#define DEV_MS    INT64_C(1000000)
#define DEV_S     INT64_C(1000000000)
#define DEV_NEVER INT64_MAX

static inline int64_t dev_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * DEV_S + now.tv_nsec;
}

/* A timeout for poll() that ends no earlier than `deadline_ns`. */
static inline int dev_ms_until(int64_t deadline_ns)
{
    if (deadline_ns == DEV_NEVER)
        return -1;
    int64_t left_ms = (deadline_ns - dev_now_ns() + DEV_MS - 1) / DEV_MS;
    return left_ms <= 0 ? 0 : left_ms > INT_MAX ? INT_MAX : (int)left_ms;
}

#endif
