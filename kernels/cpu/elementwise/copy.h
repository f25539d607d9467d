/* A memcpy() for loops over runs that may be short. */
#ifndef DEV_KERNELS_CPU_ELEMENTWISE_COPY_H
#define DEV_KERNELS_CPU_ELEMENTWISE_COPY_H

#include <stdint.h>
#include <string.h>

#define DEV_COPY_INLINE static inline __attribute__((always_inline))

/* From `piece` to twice that many bytes, as the first piece and the last. */
DEV_COPY_INLINE void dev_copy_ends(int64_t piece, char *to, const char *from, int64_t bytes)
{
    memcpy(to, from, piece);
    memcpy(to + bytes - piece, from + bytes - piece, piece);
}

DEV_COPY_INLINE void dev_copy_run(char *to, const char *from, int64_t bytes)
{
    if (bytes > 64 || bytes < 4)
        memcpy(to, from, bytes);
    else if (bytes > 32)
        dev_copy_ends(32, to, from, bytes);
    else if (bytes >= 16)
        dev_copy_ends(16, to, from, bytes);
    else if (bytes >= 8)
        dev_copy_ends(8, to, from, bytes);
    else
        dev_copy_ends(4, to, from, bytes);
}

#endif
