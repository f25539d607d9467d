#include "server/store/client/client.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

dev_status_t store_client_open(int socket, store_client_t **out_client, dev_error_t *err)
{
    store_client_t *client = calloc(1, sizeof *client);
    if (!client) {
        close(socket);
        return dev_out_of_memory(err);
    }
    client->poller = epoll_create1(EPOLL_CLOEXEC);
    client->transfers = (transfers_t){socket, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), {NULL}};
    if (!send_queue_open(&client->reports, socket, client->poller, NULL) ||
        epoll_ctl(client->poller, EPOLL_CTL_ADD, client->transfers.wakeup,
                  &(struct epoll_event){EPOLLIN, {NULL}}) != 0) {
        dev_error_set(err, DEV_ERR_SYSTEM, "cannot watch a descriptor: %s", strerror(errno));
        store_client_close(&client);
        return DEV_ERR_SYSTEM;
    }
    *out_client = client;
    return DEV_OK;
}

void store_client_close(store_client_t **client)
{
    store_client_t *self = *client;
    *client = NULL;
    if (!self)
        return;
    int64_t deadline_ns = dev_now_ns() + STORE_TIMEOUT_NS;
    while (!LIST_EMPTY(&self->transfers.all)) {
        if (!store_client_await(self, deadline_ns))
            return; /* their threads still use it */
        for (store_event_t ignored; store_client_next_event(self, &ignored);) {
        }
    }
    send_queue_close(&self->reports);
    close(self->transfers.wakeup);
    close(self->poller);
    free(self);
}

bool store_client_await(const store_client_t *client, int64_t deadline_ns)
{
    int timeout_ms = dev_ms_until(deadline_ns);
    return timeout_ms > 0 && poll(&(struct pollfd){client->poller, POLLIN, 0}, 1, timeout_ms) != 0;
}

bool store_client_next_event(store_client_t *client, store_event_t *out_event)
{
    eventfd_t count;
    eventfd_read(client->transfers.wakeup, &count);
    transfers_reap(&client->transfers);
    send_queue_flush(&client->reports);
    int socket = client->reports.socket;
    ssize_t size = dev_fd_receive(socket, out_event, sizeof *out_event, NULL, 0, MSG_DONTWAIT);
    if (size == DEV_FD_CLOSED)
        epoll_ctl(client->poller, EPOLL_CTL_DEL, socket, NULL);
    return size > 0;
}

/* Only one kind has an error, which would be most of the others' size. */
void store_client_report(store_client_t *client, const report_t *report)
{
    send_queue_send(&client->reports, report,
                    report->kind == REPORT_RESTORED ? sizeof *report : offsetof(report_t, error));
}
