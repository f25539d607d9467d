#include "server/front/sessions/drain.h"

#include "proto/base/clock.h"

#define LOOK_NS    (5 * DEV_MS)
#define IDLE_LOOKS 2 /* one could fall between a command's arrival and its start */
#define QUIET_NS   (500 * DEV_MS)

static bool is_busy(const supervisor_t *device)
{
    const status_page_t *page;
    dev_error_t ignored;
    return supervisor_page(device, &page, &ignored) == DEV_OK && page->busy_since_ns;
}

static bool is_done(drain_t *drain, const relay_t *relay, int64_t now)
{
    size_t slot = relay->admission.slot;
    const usage_t *usage = supervisor_usage(relay->device, &relay->admission);
    uint64_t work = usage->ops + usage->bytes_written;
    uint64_t traffic = usage->bytes_read + relay->held;
    if (!drain->sessions[slot].moved_ns)
        drain->sessions[slot].work = work;
    if (!drain->sessions[slot].moved_ns || traffic != drain->sessions[slot].traffic)
        drain->sessions[slot].moved_ns = now;
    drain->sessions[slot].traffic = traffic;
    return work != drain->sessions[slot].work || now - drain->sessions[slot].moved_ns >= QUIET_NS;
}

static void look(drain_t *drain, relays_t *relays, const supervisor_t *devices, size_t device_count,
                 const dev_error_t *why)
{
    for (size_t i = 0; i < device_count; i++)
        if (drain->idle_looks[i] < IDLE_LOOKS)
            drain->idle_looks[i] = is_busy(&devices[i]) ? 0 : drain->idle_looks[i] + 1;
    FOR_EACH_RELAY (relay, relays)
        if (drain->idle_looks[relay->device - devices] == IDLE_LOOKS &&
            is_done(drain, relay, relays->loop->now_ns))
            relay_end(relays, relay, why);
}

void drain_on_tick(drain_t *drain, relays_t *relays, const supervisor_t *devices,
                   size_t device_count, const dev_error_t *why)
{
    if (relays->loop->now_ns >= drain->look_ns) {
        look(drain, relays, devices, device_count, why);
        drain->look_ns = relays->loop->now_ns + LOOK_NS;
    }
    loop_tick_by(relays->loop, drain->look_ns);
}
