#include "server/front/metrics/metrics.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/transport/endpoint.h"
#include "server/front/metrics/exposition.h"
#include "server/log.h"

/* Few enough to fit in the descriptors that sessions leave spare. No one host can hold them all. */
#define MAX_CONNECTIONS      24U
#define MAX_HOST_CONNECTIONS 8U
#define IDLE_SECONDS         5U
#define BACKLOG              64

#if MHD_VERSION < 0x00097002
typedef int result_t;
#else
typedef enum MHD_Result result_t;
#endif

/* Writes the page, and returns its status. */
static unsigned write_page(const http_t *http, const char *method, const char *path, FILE *to)
{
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        fputs("only GET and HEAD are served\n", to);
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    }
    if (strcmp(path, "/metrics") == 0) {
        metrics_write(http->node, http->start_time, to);
        return MHD_HTTP_OK;
    }
    bool readiness = strcmp(path, "/readyz") == 0;
    if (readiness || strcmp(path, "/healthz") == 0) {
        const char *why_not = readiness ? metrics_why_not_ready(http->node) : NULL;
        fprintf(to, "%s\n", why_not ? why_not : "ok");
        return why_not ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
    }
    fputs("devd has /metrics, /healthz and /readyz\n", to);
    return MHD_HTTP_NOT_FOUND;
}

/* Answering before the request's body has come makes the library close the connection after it, so
 * no client keeps one. */
static result_t answer(void *context, struct MHD_Connection *connection, const char *path,
                       const char *method, const char *version, const char *body,
                       size_t *body_size, /* NOLINT(readability-non-const-parameter) */
                       void **state)
{
    (void)version, (void)body, (void)body_size, (void)state;
    const http_t *http = context;
    char *page = NULL;
    size_t size;
    FILE *to = open_memstream(&page, &size);
    if (!to)
        return MHD_NO;
    unsigned status = write_page(http, method, path, to);
    struct MHD_Response *response =
        fclose(to) == 0 ? MHD_create_response_from_buffer(size, page, MHD_RESPMEM_MUST_COPY) : NULL;
    free(page);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, EXPOSITION_TYPE);
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    result_t queued = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return queued;
}

static dev_status_t bind_to(const char *text, int *out_fd, dev_sockaddr_t *out_address,
                            dev_error_t *err)
{
    dev_endpoint_t endpoint;
    DEV_TRY(dev_endpoint_parse(text, &endpoint, err));
    DEV_TRY(dev_endpoint_address(&endpoint, out_address, err));
    int on = 1,
        fd = socket(out_address->as.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd, &out_address->as.any, out_address->size) == 0 && listen(fd, BACKLOG) == 0 &&
        getsockname(fd, &out_address->as.any, &out_address->size) == 0) {
        *out_fd = fd;
        return DEV_OK;
    }
    dev_error_set(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
    if (fd >= 0)
        close(fd);
    return DEV_ERR_SYSTEM;
}

static int poller_of(const http_t *http)
{
    return MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
}

dev_status_t http_open(http_t *http, const char *address, loop_t *loop, const requests_t *node,
                       dev_error_t *err)
{
    int fd;
    dev_sockaddr_t bound;
    if (bind_to(address, &fd, &bound, err) != DEV_OK)
        return dev_error_prefix(err, "cannot serve --metrics on %s: ", address);
    *http = (http_t){.loop = loop, .node = node, .start_time = time(NULL)};
    http->daemon = MHD_start_daemon(
        MHD_USE_EPOLL, 0, NULL, NULL, answer, http, MHD_OPTION_LISTEN_SOCKET, fd,
        MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS, MHD_OPTION_PER_IP_CONNECTION_LIMIT,
        MAX_HOST_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (!http->daemon)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot serve --metrics: libmicrohttpd did not start");
    dev_endpoint_t endpoint = dev_endpoint_of(&bound);
    log_line(LOG_INFO, "metrics are at http%s/metrics",
             dev_endpoint_text(&endpoint).text + strlen("tcp"));
    return loop_watch(loop, poller_of(http), (watch_t){WATCH_HTTP, 0}, err);
}

void http_close(http_t *http)
{
    if (!http->daemon)
        return;
    loop_forget(http->loop, poller_of(http));
    MHD_stop_daemon(http->daemon);
    http->daemon = NULL;
}

static unsigned connections_of(const http_t *http)
{
    return MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections;
}

void http_run(http_t *http)
{
    MHD_UNSIGNED_LONG_LONG wait_ms;
    if (!http->daemon)
        return;
    /* When it is full, the library stops watching the listener. It starts again only at the start
     * of a run, and does not ask for that run when connections have closed. */
    unsigned before;
    do {
        before = connections_of(http);
        MHD_run(http->daemon);
    } while (connections_of(http) < before);
    if (MHD_get_timeout(http->daemon, &wait_ms) == MHD_YES)
        loop_tick_by(http->loop, dev_now_ns() + (int64_t)wait_ms * DEV_MS);
}
