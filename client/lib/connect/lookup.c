#include "client/lib/connect/lookup.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/base/thread.h"

static void release(dev_lookup_t *lookup)
{
    if (lookup->bell >= 0)
        close(lookup->bell);
    free(lookup);
}

void dev_lookup_destroy(dev_lookup_t **lookup)
{
    if (*lookup && --(*lookup)->owners == 0)
        release(*lookup);
    *lookup = NULL;
}

static void resolve(dev_lookup_t *lookup)
{
    dev_endpoint_resolve(&lookup->endpoint, lookup->addresses, &lookup->count, &lookup->outcome);
    lookup->ended = true;
}

static void *run_thread(void *context)
{
    dev_lookup_t *lookup = context;
    resolve(lookup);
    eventfd_write(lookup->bell, 1);
    dev_lookup_destroy(&lookup);
    return NULL;
}

/* Returns 0 or an errno. The application's signals must not land on the thread. */
static int start_thread(dev_lookup_t *lookup)
{
    lookup->bell = eventfd(0, EFD_CLOEXEC);
    if (lookup->bell < 0)
        return errno;
    pthread_t thread;
    lookup->owners++;
    int result = dev_thread_start(&thread, "devclient-dns", run_thread, lookup);
    if (result == 0)
        pthread_detach(thread);
    return result;
}

static bool is_literal(const dev_endpoint_t *endpoint)
{
    struct in_addr ipv4;
    return endpoint->ipc || strchr(endpoint->name, ':') ||
           inet_pton(AF_INET, endpoint->name, &ipv4) == 1;
}

dev_status_t dev_lookup_start(const dev_endpoint_t *endpoint, dev_lookup_t **out_lookup,
                              dev_error_t *err)
{
    dev_lookup_t *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return dev_out_of_memory(err);
    lookup->endpoint = *endpoint;
    lookup->owners = 1;
    lookup->bell = -1;
    int cause = 0;
    if (is_literal(endpoint))
        resolve(lookup);
    else
        cause = start_thread(lookup);
    if (cause) {
        release(lookup);
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start to look up %s: %s", endpoint->name,
                        strerror(cause));
    }
    *out_lookup = lookup;
    return DEV_OK;
}

bool dev_lookup_wait(dev_lookup_t *lookup, int timeout_ms)
{
    if (!lookup->ended)
        poll(&(struct pollfd){.fd = lookup->bell, .events = POLLIN}, 1, timeout_ms);
    return lookup->ended;
}
