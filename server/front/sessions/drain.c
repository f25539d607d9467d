/* The time between a signal to stop and the stop, in which clients get the results of the work that
 * they had queued.
 *
 * Sessions go on as usual until their device runs out of work. After that each may still read, and
 * is ended once it starts on anything new or falls quiet. */
#include "proto/base/clock.h"
#include "server/front/sessions/sessions.h"

#define LOOK_NS    (5 * DEV_MS)
#define IDLE_LOOKS 2 /* one could fall between a command's arrival and its start */
#define QUIET_NS   (500 * DEV_MS)

typedef struct {
    uint64_t work, traffic; /* sums of counters, of which only a change matters */
    int64_t moved_ns;       /* 0 until the device has run out of work */
} activity_t;

static activity_t activities[MAX_SESSIONS];
static unsigned idle_looks[MAX_DEVICES]; /* in a row */
static int64_t look_ns;

static bool is_busy(const supervisor_t *device)
{
    const status_page_t *page;
    dev_error_t ignored;
    return supervisor_page(device, &page, &ignored) == DEV_OK && page->busy_since_ns;
}

static bool is_done(const relay_t *relay, int64_t now)
{
    activity_t *seen = &activities[relay->admission.slot];
    const usage_t *usage = supervisor_usage(relay->device, &relay->admission);
    uint64_t work = usage->ops + usage->bytes_written;
    uint64_t traffic = usage->bytes_read + relay->held;
    if (!seen->moved_ns)
        seen->work = work;
    if (!seen->moved_ns || traffic != seen->traffic)
        seen->moved_ns = now;
    seen->traffic = traffic;
    return work != seen->work || now - seen->moved_ns >= QUIET_NS;
}

static void look(requests_t *requests, const dev_error_t *why)
{
    relays_t *relays = requests->relays;
    const supervisor_t *devices = requests->devices;
    for (size_t i = 0; i < requests->device_count; i++)
        if (idle_looks[i] < IDLE_LOOKS)
            idle_looks[i] = is_busy(&devices[i]) ? 0 : idle_looks[i] + 1;
    FOR_EACH_RELAY (relay, relays)
        if (idle_looks[relay->device - devices] == IDLE_LOOKS &&
            is_done(relay, relays->loop->now_ns))
            relay_end(relays, relay, why);
}

void drain_on_tick(requests_t *requests, const dev_error_t *why)
{
    loop_t *loop = requests->relays->loop;
    if (loop->now_ns >= look_ns) {
        look(requests, why);
        look_ns = loop->now_ns + LOOK_NS;
    }
    loop_tick_by(loop, look_ns);
}
