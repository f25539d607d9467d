#include "server/front/store_link.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "server/control.h"

_Static_assert(MAX_DEVICES <= MEMORY_BUDGET_SLOTS, "each device has a slot");

static bool watch(const store_link_t *store_link, int fd)
{
    return epoll_ctl(store_link->poller, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){EPOLLIN, {NULL}}) == 0;
}

dev_status_t store_link_open(store_link_t *store_link, const options_t *options, void *router,
                             dev_error_t *err)
{
    /* A private daemon leaves nothing behind, and keeps no other daemon from its store. */
    store_options_t store = {.state_dir = options->private_daemon ? "" : options->state_dir,
                             .required = options->state_dir_named,
                             .size = options->store_size};
    DEV_TRY(store_open(&store, &store_link->store, err));
    store_link->router = router;
    store_link->poller = epoll_create1(EPOLL_CLOEXEC);
    DEV_TRY(tickets_open(&store_link->tickets, err));
    if (!(store_link->budget =
              shared_page_create(sizeof *store_link->budget, &store_link->budget_fd, err)))
        return err->status;
    if (!watch(store_link, store_fd(store_link->store)) ||
        !watch(store_link, store_link->tickets.poller))
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot watch a descriptor: %s", strerror(errno));
    return DEV_OK;
}

void store_link_close(store_link_t *store_link)
{
    if (!store_link->store)
        return;
    tickets_close(&store_link->tickets);
    if (store_link->budget)
        close(store_link->budget_fd);
    shared_page_destroy(store_link->budget, sizeof *store_link->budget);
    close(store_link->poller);
    store_close(&store_link->store);
}

dev_status_t store_link_connect(store_link_t *store_link, const char *device,
                                int out_fds[STORE_LINK_FDS], dev_error_t *err)
{
    if ((out_fds[2] = fcntl(store_link->budget_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot copy a descriptor: %s", strerror(errno));
    if (tickets_connect(&store_link->tickets, &out_fds[1], err) != DEV_OK)
        goto close_budget;
    if (store_connect(store_link->store, device, &out_fds[0], err) == DEV_OK)
        return DEV_OK;

    close(out_fds[1]);
close_budget:
    close(out_fds[2]);
    return err->status;
}

void store_link_on_input(store_link_t *store_link)
{
    tickets_on_input(&store_link->tickets);
    for (store_request_t *done; (done = store_collect(store_link->store)); store_link->waiting--) {
        store_link_question_t *question = (store_link_question_t *)done;
        dev_writer_t answer = {.data = done->answer, .size = done->answer_size};
        if (done->error.status != DEV_OK)
            dev_error_send(store_link->router, &question->address, &question->envelope,
                           &done->error);
        else
            dev_envelope_send(store_link->router, &question->address, &question->envelope,
                              answer.size ? &answer : NULL);
        free(question);
    }
}
