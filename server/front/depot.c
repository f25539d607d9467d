#include "server/front/depot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

static bool watch(const depot_t *depot, int fd)
{
    return epoll_ctl(depot->poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {NULL}}) == 0;
}

dev_status_t depot_open(depot_t *depot, const options_t *options, void *router, dev_error_t *err)
{
    /* A private daemon leaves nothing behind, and keeps no other daemon from its store. */
    store_options_t store = {.state_dir = options->private_daemon ? "" : options->state_dir,
                             .required = options->state_dir_named,
                             .size = options->store_size};
    DEV_TRY(store_open(&store, &depot->store, err));
    depot->router = router;
    depot->poller = epoll_create1(EPOLL_CLOEXEC);
    DEV_TRY(tickets_open(&depot->tickets, err));
    if (!watch(depot, store_fd(depot->store)) || !watch(depot, depot->tickets.poller))
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot watch a descriptor: %s", strerror(errno));
    return DEV_OK;
}

void depot_close(depot_t *depot)
{
    if (!depot->store)
        return;
    tickets_close(&depot->tickets);
    close(depot->poller);
    store_close(&depot->store);
}

dev_status_t depot_connect(depot_t *depot, const char *device, int out_fds[DEPOT_FDS],
                           dev_error_t *err)
{
    DEV_TRY(tickets_connect(&depot->tickets, &out_fds[1], err));
    dev_status_t status = store_connect(depot->store, device, &out_fds[0], err);
    if (status != DEV_OK)
        close(out_fds[1]);
    return status;
}

void depot_on_input(depot_t *depot)
{
    tickets_on_input(&depot->tickets);
    for (store_request_t *done; (done = store_collect(depot->store)); depot->waiting--) {
        depot_question_t *question = (depot_question_t *)done;
        dev_writer_t answer = {.data = done->answer, .size = done->answer_size};
        if (done->error.status != DEV_OK)
            dev_error_send(depot->router, &question->address, &question->envelope, &done->error);
        else
            dev_envelope_send(depot->router, &question->address, &question->envelope,
                              answer.size ? &answer : NULL);
        free(question);
    }
}
