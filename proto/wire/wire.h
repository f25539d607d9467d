/* The protocol's version and sizes. docs/protocol.md describes the whole of it. */
#ifndef DEV_PROTO_WIRE_WIRE_H
#define DEV_PROTO_WIRE_WIRE_H

#include <stdbool.h>
#include <string.h>

#define DEV_PROTOCOL_VERSION 1
#define DEV_PROTOCOL_OLDEST  1 /* the oldest that this build still speaks */

#define DEV_DEFAULT_PORT     7717
#define DEV_DEFAULT_ENDPOINT "tcp://127.0.0.1:7717"

#define DEV_KIB ((size_t)1024)
#define DEV_MIB (1024 * DEV_KIB)

/* A chunk stays in the L2 cache while it is copied from hop to hop. */
#define DEV_MAX_BODY (64 * DEV_KIB)
#define DEV_MAX_BULK (256 * DEV_KIB)

/* A sender keeps at most DEV_WINDOW unacknowledged. Each message costs DEV_MESSAGE_COST beyond its
 * bytes, which bounds their number too. A receiver acknowledges by DEV_ACK_BYTES at the latest. */
#define DEV_WINDOW       (8 * DEV_MIB)
#define DEV_MESSAGE_COST (4 * DEV_KIB)
#define DEV_MAX_COST     (DEV_MESSAGE_COST + DEV_MAX_BODY + DEV_MAX_BULK)
#define DEV_ACK_BYTES    (1 * DEV_MIB)

#define DEV_TOKEN_BYTES 16
#define DEV_MAX_HANDLE  ((1U << 20) - 1)

/* `wanted` is a device, a kind such as "hip", or NULL or "" for any. */
static inline bool dev_device_matches(const char *name, const char *wanted)
{
    size_t size = wanted ? strlen(wanted) : 0;
    return !size || (strncmp(name, wanted, size) == 0 && (!name[size] || name[size] == ':'));
}

#endif
