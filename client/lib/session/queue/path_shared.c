/* The path on the daemon's own host: the client holds its channel's end, and the front only the
 * control socket. */
#include <poll.h>

#include "client/lib/session/session.h"
#include "proto/base/clock.h"
#include "proto/transport/shm_handshake.h"

/* Longer than it takes a sleeping worker to wake and answer. */
#define SPIN_NS (200 * DEV_US)

/* A poll ends, however fast the worker refills the ring. */
#define POLL_RECORDS 64

static dev_status_t claim(dev_session_t *session, dev_record_t *record, dev_error_t *err)
{
    (void)err;
    if (!dev_channel_reserve(session->shared.channel, record->body_size, record->bulk_size, record))
        record->body = NULL;
    return DEV_OK;
}

static void commit(dev_session_t *session)
{
    dev_channel_commit(session->shared.channel);
}

static bool has_unsent(const dev_session_t *session)
{
    (void)session;
    return false;
}

/* The client trusts its daemon with its data, so a body is decoded where it lies. */
static dev_status_t take_records(dev_session_t *session, size_t most, dev_error_t *err)
{
    dev_channel_t *channel = session->shared.channel;
    dev_record_t record;
    for (size_t i = 0; i < most && dev_channel_peek(channel, &record); i++) {
        DEV_TRY(dev_session_deliver(session, &record, err));
        dev_channel_release(channel);
    }
    return DEV_OK;
}

/* A broken channel does not say why: the front sends the reason on the control socket. Replies
 * that came before it still count. */
static dev_status_t check_control(dev_session_t *session, dev_error_t *err)
{
    dev_error_t why;
    if (dev_shm_check(session->shared.control_fd, &why) == DEV_OK)
        return DEV_OK;
    DEV_TRY(take_records(session, SIZE_MAX, err));
    if (!*why.message)
        return dev_fail(err, DEV_ERR_SESSION_LOST,
                        "session lost: the daemon at %s has gone, and gave no reason; it was "
                        "probably killed",
                        session->link.endpoint.text);
    return dev_error_pass(err, &why);
}

static dev_status_t take_replies(dev_session_t *session, dev_error_t *err)
{
    DEV_TRY(take_records(session, POLL_RECORDS, err));
    return check_control(session, err);
}

static void spin(dev_shared_t *shared, int64_t start_ns)
{
    dev_record_t record;
    for (int64_t now = start_ns;
         !dev_channel_peek(shared->channel, &record) && !dev_channel_has_news(shared->channel) &&
         now - start_ns < SPIN_NS && !dev_spinner_resting(&shared->spinner, now);)
        now = dev_spinner_yield(&shared->spinner, now);
}

/* Returns false, and asks for no bell, if there is a reply or room already. */
static bool prepare_to_sleep(dev_session_t *session)
{
    dev_channel_t *channel = session->shared.channel;
    dev_record_t record;
    if (dev_channel_peek(channel, &record))
        return false;
    if (!dev_channel_broken(channel))
        return dev_channel_arm(channel);
    dev_channel_hang_up(channel); /* which the front sees, if the worker has not */
    return true;
}

/* A broken bell would be readable for ever. */
static void descriptors(dev_session_t *session, int out_fds[DEV_PATH_DESCRIPTORS])
{
    const dev_channel_t *channel = session->shared.channel;
    out_fds[0] = session->shared.control_fd;
    out_fds[1] = dev_channel_broken(channel) ? -1 : dev_channel_bell(channel);
}

static dev_status_t wait_a_little(dev_session_t *session, dev_error_t *err)
{
    int most_ms, fds[DEV_PATH_DESCRIPTORS];
    DEV_TRY(dev_link_wait_limit(&session->link, &most_ms, err));
    dev_shared_t *shared = &session->shared;
    int64_t start_ns = dev_now_ns();
    if (!shared->slow)
        spin(shared, start_ns);
    shared->slow = false;
    if (prepare_to_sleep(session)) {
        descriptors(session, fds);
        struct pollfd control_and_bell[] = {{fds[0], POLLIN, 0}, {fds[1], POLLIN, 0}};
        poll(control_and_bell, 2, session->trace ? DEV_MIN(most_ms, DEV_TRACE_FLUSH_MS) : most_ms);
        shared->slow = dev_now_ns() - start_ns > 2 * SPIN_NS;
        if (control_and_bell[0].revents)
            return check_control(session, err);
        if (control_and_bell[1].revents)
            dev_channel_answer_bell(shared->channel);
    }
    return take_records(session, 1, err);
}

static void cancel(dev_session_t *session, uint64_t last_command)
{
    dev_channel_cancel(session->shared.channel, last_command);
}

static int64_t arm(dev_session_t *session)
{
    dev_channel_answer_bell(session->shared.channel);
    return prepare_to_sleep(session) ? DEV_NEVER : 0;
}

static void close_path(dev_session_t *session)
{
    dev_shared_close(&session->shared);
}

const dev_path_t dev_shared_path = {
    claim, commit, has_unsent, take_replies, wait_a_little, cancel, descriptors, arm, close_path,
};
