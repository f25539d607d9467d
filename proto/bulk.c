#include "proto/bulk.h"

#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "proto/wire.h"

void dev_bulk_store(void *to, const void *from, size_t size)
{
    char *out = to;
    const char *in = from;
    size_t done = 0;
#ifdef __SSE2__
    if (size == DEV_MAX_BULK) {
        done = -(uintptr_t)out % 64;
        memcpy(out, in, done);
        for (; done + 64 <= size; done += 64) {
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++)
                _mm_stream_si128((__m128i *)(out + done) + i,
                                 _mm_loadu_si128((const void *)(in + done + 16 * i)));
        }
        _mm_sfence();
    }
#endif
    memcpy(out + done, in + done, size - done);
}
