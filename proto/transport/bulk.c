#include "proto/transport/bulk.h"

#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "proto/base/clock.h"
#include "proto/base/error.h"
#include "proto/wire/wire.h"

#define TRIAL_PERIOD 32 /* one chunk in this many goes the slower way, in case that has changed */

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

bool dev_handover_streams(const dev_handover_t *handover)
{
    bool faster = handover->streamed_ns && handover->streamed_ns < handover->cached_ns;
    bool trial = handover->chunks % TRIAL_PERIOD == TRIAL_PERIOD - 1;
    return faster != trial;
}

/* A page fault or a lost core only adds time, so an estimate falls at once and rises slowly. */
void dev_handover_learn(dev_handover_t *handover, int64_t chunk_ns)
{
    int64_t *ns = dev_handover_streams(handover) ? &handover->streamed_ns : &handover->cached_ns;
    *ns = *ns ? DEV_MIN(chunk_ns, *ns + *ns / 8) : chunk_ns;
    handover->chunks++;
}

void dev_bulk_hand_over(dev_handover_t *handover, void *to, const void *from, size_t size)
{
    if (size != DEV_MAX_BULK) {
        memcpy(to, from, size);
        return;
    }
    int64_t start_ns = dev_now_ns();
    if (dev_handover_streams(handover))
        dev_bulk_store(to, from, size);
    else
        memcpy(to, from, size);
    dev_handover_learn(handover, dev_now_ns() - start_ns);
}
