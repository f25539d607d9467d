#include "proto/transport/endpoint.h"

#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/units.h"
#include "proto/wire/wire.h"

#define MAX_PATH        (sizeof((struct sockaddr_un *)0)->sun_path - 1)
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%*"

static dev_status_t parse_path(const char *path, dev_endpoint_t *endpoint, dev_error_t *err)
{
    size_t size = strlen(path);
    if (size == 0 || size > MAX_PATH)
        return dev_fail(err, DEV_ERR_INVALID, "its path has %zu bytes, but must have 1 to %zu",
                        size, MAX_PATH);
    endpoint->ipc = true;
    memcpy(endpoint->name, path, size);
    return DEV_OK;
}

static dev_status_t parse_host(const char *host, dev_endpoint_t *endpoint, dev_error_t *err)
{
    const char *end = strchr(host, ':'), *rest = end;
    if (host[0] == '[' && strchr(host, ']')) {
        end = strchr(++host, ']');
        rest = end + 1;
    } else if (!end || strchr(end + 1, ':')) { /* no port, or a bare IPv6 address */
        rest = end = host + strlen(host);
    }
    size_t size = (size_t)(end - host);
    if (size == 0 || size >= sizeof endpoint->name || strspn(host, HOST_CHARACTERS) < size ||
        (*rest && *rest != ':'))
        return dev_fail(err, DEV_ERR_INVALID,
                        "it must be tcp://HOST:PORT, ipc://PATH, HOST or HOST:PORT");
    int64_t port = DEV_DEFAULT_PORT;
    if (*rest)
        DEV_TRY(dev_parse_integer("its port", rest + 1, 0, UINT16_MAX, &port, err));
    memcpy(endpoint->name, host, size);
    endpoint->port = (uint16_t)port;
    return DEV_OK;
}

dev_status_t dev_endpoint_parse(const char *text, dev_endpoint_t *out_endpoint, dev_error_t *err)
{
    const size_t scheme = strlen("tcp://");
    dev_status_t status;
    *out_endpoint = (dev_endpoint_t){.ipc = false};
    if (strncmp(text, "ipc://", scheme) == 0)
        status = parse_path(text + scheme, out_endpoint, err);
    else if (strncmp(text, "tcp://", scheme) == 0)
        status = parse_host(text + scheme, out_endpoint, err);
    else if (strstr(text, "://"))
        status = dev_fail(err, DEV_ERR_INVALID, "its scheme must be tcp:// or ipc://");
    else
        status = parse_host(text, out_endpoint, err);
    if (status != DEV_OK)
        dev_error_prefix(err, "\"%s\" is no endpoint: ", dev_text_shown(text).text);
    return status;
}

static bool has_scheme(const char *text, const char *scheme)
{
    return strncmp(text + strspn(text, " "), scheme, strlen(scheme)) == 0;
}

dev_status_t dev_endpoint_parse_next(const char **list, dev_endpoint_t *out_endpoint,
                                     dev_error_t *err)
{
    const char *text = *list + strspn(*list, " "), *end = strchrnul(text, ',');
    bool is_path = has_scheme(text, "ipc://");
    while (is_path && *end && !has_scheme(end + 1, "tcp://") && !has_scheme(end + 1, "ipc://"))
        end = strchrnul(end + 1, ',');
    *list = *end ? end + 1 : NULL;
    while (!is_path && end > text && end[-1] == ' ')
        end--;
    char item[PATH_MAX]; /* what is cut to fit is still too long to parse */
    snprintf(item, sizeof item, "%.*s", (int)DEV_MIN(end - text, PATH_MAX - 1), text);
    return dev_endpoint_parse(item, out_endpoint, err);
}

dev_endpoint_text_t dev_endpoint_text(const dev_endpoint_t *endpoint)
{
    dev_endpoint_text_t out;
    if (endpoint->ipc)
        snprintf(out.text, sizeof out.text, "ipc://%s", endpoint->name);
    else if (strchr(endpoint->name, ':'))
        snprintf(out.text, sizeof out.text, "tcp://[%s]:%u", endpoint->name, endpoint->port);
    else
        snprintf(out.text, sizeof out.text, "tcp://%s:%u", endpoint->name, endpoint->port);
    return out;
}

static dev_sockaddr_t ipc_address(const char *path)
{
    size_t size = strlen(path);
    dev_sockaddr_t address = {.as.ipc = {.sun_family = AF_UNIX}};
    address.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
    memcpy(address.as.ipc.sun_path, path, size);
    if (path[0] == '@')
        address.as.ipc.sun_path[0] = '\0';
    return address;
}

dev_status_t dev_endpoint_resolve(const dev_endpoint_t *endpoint,
                                  dev_sockaddr_t out_addresses[DEV_MAX_ADDRESSES],
                                  size_t *out_count, dev_error_t *err)
{
    static const int families[] = {AF_INET, AF_INET6};
    if (endpoint->ipc) {
        out_addresses[0] = ipc_address(endpoint->name);
        *out_count = 1;
        return DEV_OK;
    }
    char port[8];
    snprintf(port, sizeof port, "%u", endpoint->port);
    const char *host = strcmp(endpoint->name, "*") == 0 ? "0.0.0.0" : endpoint->name;
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *list;
    int result = getaddrinfo(host, port, &hints, &list);
    if (result != 0 && strcmp(host, "localhost") == 0) /* a bare root has no /etc/hosts */
        result = getaddrinfo("127.0.0.1", port, &hints, &list);
    if (result != 0)
        return dev_fail(err, DEV_ERR_UNREACHABLE, "cannot resolve %s: %s", host,
                        gai_strerror(result));
    size_t count = 0;
    for (size_t i = 0; i < DEV_COUNT(families); i++) {
        for (struct addrinfo *at = list; at && count < DEV_MAX_ADDRESSES; at = at->ai_next) {
            if (at->ai_family != families[i])
                continue;
            out_addresses[count] = (dev_sockaddr_t){.size = at->ai_addrlen};
            memcpy(&out_addresses[count++].as, at->ai_addr, at->ai_addrlen);
        }
    }
    freeaddrinfo(list);
    *out_count = count;
    return count ? DEV_OK : dev_fail(err, DEV_ERR_UNREACHABLE, "%s has no IP address", host);
}

dev_endpoint_t dev_endpoint_of(const dev_sockaddr_t *address)
{
    dev_endpoint_t endpoint = {.ipc = address->as.any.sa_family == AF_UNIX};
    if (endpoint.ipc) {
        memcpy(endpoint.name, address->as.ipc.sun_path, MAX_PATH);
        if (endpoint.name[0] == '\0')
            endpoint.name[0] = '@';
        return endpoint;
    }
    getnameinfo(&address->as.any, address->size, endpoint.name, sizeof endpoint.name, NULL, 0,
                NI_NUMERICHOST);
    endpoint.port = ntohs(address->as.any.sa_family == AF_INET ? address->as.ipv4.sin_port
                                                               : address->as.ipv6.sin6_port);
    return endpoint;
}

dev_status_t dev_endpoint_address(const dev_endpoint_t *endpoint, dev_sockaddr_t *out_address,
                                  dev_error_t *err)
{
    dev_sockaddr_t addresses[DEV_MAX_ADDRESSES];
    DEV_TRY(dev_endpoint_resolve(endpoint, addresses, &(size_t){0}, err));
    *out_address = addresses[0];
    return DEV_OK;
}
