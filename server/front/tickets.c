#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "proto/transport/channel.h"
#include "server/control.h"
#include "server/front/worker_services.h"

#define WATCHED DEV_CHANNEL_BELL

/* A worker's socket, an offer's channel, or the socket for a claim's answer. */
typedef struct ticket_holder {
    int fds[DEV_CHANNEL_FDS];
    enum { WORKER, OFFER, CLAIM } role;
    ticket_note_t note;
    int64_t expiry_ns;
    LIST_ENTRY(ticket_holder) link;
} holder_t;

static void close_fds(const int fds[DEV_CHANNEL_FDS])
{
    for (int i = 0; i < DEV_CHANNEL_FDS; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

/* Takes the descriptors over, on failure too. */
static bool add(tickets_t *tickets, holder_t given)
{
    holder_t *holder = malloc(sizeof *holder);
    struct epoll_event event = {given.role == OFFER ? EPOLLRDHUP : EPOLLIN, {holder}};
    if (!holder || (given.role != CLAIM &&
                    epoll_ctl(tickets->poller, EPOLL_CTL_ADD, given.fds[WATCHED], &event) != 0)) {
        close_fds(given.fds);
        free(holder);
        return false;
    }
    *holder = given;
    LIST_INSERT_HEAD(&tickets->holders[given.role], holder, link);
    return true;
}

static void drop(tickets_t *tickets, holder_t *holder)
{
    if (holder->role != CLAIM)
        epoll_ctl(tickets->poller, EPOLL_CTL_DEL, holder->fds[WATCHED], NULL);
    close_fds(holder->fds);
    LIST_REMOVE(holder, link);
    free(holder);
}

/* Another user's claim is as good as none: it learns nothing, and does not use the ticket up. */
static void answer_claim(tickets_t *tickets, const holder_t *claim)
{
    holder_t *offer;
    LIST_FOREACH (offer, &tickets->holders[OFFER], link)
        if (dev_token_equal(&offer->note.ticket, &claim->note.ticket) &&
            strcmp(offer->note.user, claim->note.user) == 0)
            break;
    if (!offer)
        return;
    if (dev_now_ns() < offer->expiry_ns)
        dev_fd_send(claim->fds[0], "", 1, offer->fds, DEV_CHANNEL_FDS, MSG_DONTWAIT);
    drop(tickets, offer);
}

/* Returns whether there was a claim among them. */
static bool take_notes(tickets_t *tickets, holder_t *worker)
{
    bool claimed = false;
    holder_t taken = {.expiry_ns = dev_now_ns() + TICKET_LIFE_NS};
    ssize_t result;
    while ((result = dev_fd_receive(worker->fds[WATCHED], &taken.note, sizeof taken.note, taken.fds,
                                    DEV_CHANNEL_FDS, MSG_DONTWAIT)) > 0) {
        taken.role = taken.note.kind == TICKET_OFFER ? OFFER : CLAIM;
        claimed |= taken.role == CLAIM;
        add(tickets, taken);
    }
    if (result == DEV_FD_CLOSED)
        drop(tickets, worker);
    return claimed;
}

static bool take_all_notes(tickets_t *tickets)
{
    bool claimed = false;
    for (holder_t *worker = LIST_FIRST(&tickets->holders[WORKER]), *next; worker; worker = next) {
        next = LIST_NEXT(worker, link);
        claimed |= take_notes(tickets, worker);
    }
    return claimed;
}

/* A claim is answered first. */
static void drop_all(tickets_t *tickets, int role)
{
    for (holder_t *holder = LIST_FIRST(&tickets->holders[role]), *next; holder; holder = next) {
        next = LIST_NEXT(holder, link);
        if (role == CLAIM)
            answer_claim(tickets, holder);
        drop(tickets, holder);
    }
}

void tickets_on_input(tickets_t *tickets)
{
    struct epoll_event event;
    if (epoll_wait(tickets->poller, &event, 1, 0) != 1)
        return;
    holder_t *holder = event.data.ptr;
    if (holder->role == OFFER) {
        drop(tickets, holder);
        return;
    }
    /* An offer is sent before its claim, but on another socket, which may have been read first. */
    while (take_all_notes(tickets)) {
    }
    drop_all(tickets, CLAIM);
}

dev_status_t tickets_open(tickets_t *tickets, dev_error_t *err)
{
    *tickets = (tickets_t){.poller = epoll_create1(EPOLL_CLOEXEC)};
    if (tickets->poller < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot make an epoll: %s", strerror(errno));
    return DEV_OK;
}

void tickets_close(tickets_t *tickets)
{
    drop_all(tickets, WORKER);
    drop_all(tickets, OFFER);
    close(tickets->poller);
}

dev_status_t tickets_connect(tickets_t *tickets, int *out_socket, dev_error_t *err)
{
    int pair[2];
    DEV_TRY(dev_fd_socket_pair(pair, err));
    if (!add(tickets, (holder_t){.fds = {[DEV_CHANNEL_MEMORY] = -1, [WATCHED] = pair[0]}})) {
        close(pair[1]);
        return dev_out_of_memory(err);
    }
    *out_socket = pair[1];
    return DEV_OK;
}
