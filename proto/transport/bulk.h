/* Copying the chunks of a long transfer, through the cache or past it. */
#ifndef DEV_PROTO_TRANSPORT_BULK_H
#define DEV_PROTO_TRANSPORT_BULK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As memcpy(), into memory that nobody will read soon. A full chunk goes past the cache where the
 * CPU allows it, which saves reading the destination and leaves the cache to earlier hops. */
void dev_bulk_store(void *to, const void *from, size_t size);

/* A chunk reaches another core fastest through the cache if the two share one. If they do not, as
 * between the dies of an EPYC, it is nearly twice as fast through RAM. Threads move, and a virtual
 * machine hides which cores share, so both ways are timed. Starts as zeros. */
typedef struct {
    int64_t cached_ns, streamed_ns;
    unsigned chunks;
} dev_handover_t;

/* As memcpy(), into a ring that another core is about to read. */
void dev_bulk_hand_over(dev_handover_t *handover, void *to, const void *from, size_t size);

/* Its two halves: whether the next chunk goes past the cache, and then how long that took. */
bool dev_handover_streams(const dev_handover_t *handover);
void dev_handover_learn(dev_handover_t *handover, int64_t chunk_ns);

#endif
