/* Endpoints as people write them, and the socket addresses behind them. Names are resolved here,
 * because libzmq binds none, tries only a name's first address, and retries a bad one in silence.
 */
#ifndef DEV_PROTO_TRANSPORT_ENDPOINT_H
#define DEV_PROTO_TRANSPORT_ENDPOINT_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "proto/base/error.h"

#define DEV_MAX_ADDRESSES 64

typedef struct {
    bool ipc;
    char name[256]; /* the host, or the path; an ipc name that starts with @ is abstract */
    uint16_t port;
} dev_endpoint_t;

typedef struct {
    char text[280];
} dev_endpoint_text_t;

typedef struct {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un ipc;
    } as;
    socklen_t size;
} dev_sockaddr_t;

/* tcp://HOST:PORT, ipc://PATH, HOST or HOST:PORT. An IPv6 address with a port takes brackets. */
dev_status_t dev_endpoint_parse(const char *text, dev_endpoint_t *out_endpoint, dev_error_t *err);

/* Parses the first of a list with commas between, and moves *list to the next, or to NULL. A path
 * may hold commas, so it ends only at one that is followed by tcp:// or ipc://. */
dev_status_t dev_endpoint_parse_next(const char **list, dev_endpoint_t *out_endpoint,
                                     dev_error_t *err);

/* In full: "tcp://node7:7717". */
dev_endpoint_text_t dev_endpoint_text(const dev_endpoint_t *endpoint);

/* At least one address, those of IPv4 first. The host * is every IPv4 interface. */
dev_status_t dev_endpoint_resolve(const dev_endpoint_t *endpoint,
                                  dev_sockaddr_t out_addresses[DEV_MAX_ADDRESSES],
                                  size_t *out_count, dev_error_t *err);

/* The first of those. */
dev_status_t dev_endpoint_address(const dev_endpoint_t *endpoint, dev_sockaddr_t *out_address,
                                  dev_error_t *err);

/* The endpoint of one address, with a literal for its host: the form that libzmq is given. */
dev_endpoint_t dev_endpoint_of(const dev_sockaddr_t *address);

#endif
