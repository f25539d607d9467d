/* The last copy of a long transfer's chunk, into memory that nobody will read soon. */
#ifndef DEV_PROTO_BULK_H
#define DEV_PROTO_BULK_H

#include <stddef.h>

/* As memcpy(). A full chunk goes past the cache where the CPU allows it, which saves reading the
 * destination first and leaves the cache to the hops before. */
void dev_bulk_store(void *to, const void *from, size_t size);

#endif
