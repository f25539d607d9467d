/* Probes, leases and trimming. */
#include <malloc.h>

#include "proto/transport/socket.h"
#include "server/front/sessions/relay_private.h"
#include "server/log.h"

#define FIRST_PROBE_NS (10 * DEV_MS)
#define SILENCE_MS     45000 /* so the probe after it comes within a minute */

/* A channel usually breaks because its worker is dying, and SIGCHLD will then give the reason. */
#define ORPHAN_NS (2 * DEV_S)

void relay_orphan(relays_t *relays, relay_t *relay)
{
    if (relay->orphan_end_ns != DEV_NEVER)
        return;
    loop_forget(relays->loop, dev_channel_bell(relay->channel));
    relay_set_timer(relays, &relay->orphan_end_ns, ORPHAN_NS);
}

void relay_note_presence(relays_t *relays, relay_t *relay, bool present)
{
    if (present == (relay->lease_end_ns == DEV_NEVER))
        return;
    dev_channel_pause(relay->channel, !present);
    if (present)
        relay->lease_end_ns = DEV_NEVER;
    else
        relay_set_timer(relays, &relay->lease_end_ns, relays->lease_ns);
}

/* Descriptors are reused, and the ROUTER may not yet know, so this only starts a run of probes. */
void relays_on_disconnection(relays_t *relays, int descriptor)
{
    for (size_t i = 0; i < MAX_SESSIONS; i++) {
        relay_t *relay = relays->slots[i];
        if (relay && relay->lifeline < 0 && relay->peer.descriptor == descriptor)
            relay_set_timer(relays, &relay->probe_ns, relay->probe_interval_ns = FIRST_PROBE_NS);
    }
}

static void probe(relays_t *relays, relay_t *relay)
{
    relay->probe_interval_ns = DEV_MIN(2 * relay->probe_interval_ns, QUIET_PROBE_NS);
    relay_set_timer(relays, &relay->probe_ns, relay->probe_interval_ns);
    if (dev_connection_end_if_silent(relay->peer.descriptor, SILENCE_MS))
        log_about(relay_subject(relay), LOG_INFO,
                  "the host of a client of %s has stopped answering", relay->device->name.text);
    dev_stream_acknowledge(&relay->stream);
    relay_transmit(relays, relay);
}

static void tick(relays_t *relays, relay_t *relay)
{
    int64_t now = relays->loop->now_ns;
    if (now >= relay->probe_ns || now >= relay->lease_end_ns)
        probe(relays, relay);
    if (now >= relay->lease_end_ns) {
        log_about(relay_subject(relay), LOG_INFO,
                  "a client of %s left without closing its session, which is now freed",
                  relay->device->name.text);
        relay_destroy(relays, relay);
        return;
    }
    if (now >= relay->orphan_end_ns) {
        dev_error_t why;
        dev_error_set(&why, DEV_ERR_SESSION_LOST,
                      "session lost: the worker of %s dropped it; the daemon's log may say why",
                      relay->device->name.text);
        relay_end(relays, relay, &why);
        return;
    }
    if (now >= relay->trim_ns)
        relay->trim_ns =
            relay->awake || dev_channel_trim(relay->channel) ? DEV_NEVER : now + TRIM_NS;
    loop_tick_by(relays->loop, DEV_MIN(relay->probe_ns, relay->lease_end_ns));
    loop_tick_by(relays->loop, DEV_MIN(relay->trim_ns, relay->orphan_end_ns));
}

void relays_on_tick(relays_t *relays)
{
    for (size_t i = 0; i < MAX_SESSIONS; i++)
        if (relays->slots[i])
            tick(relays, relays->slots[i]);
    /* The heap keeps the chunks of a burst of transfers, until all is quiet. */
    if (relays->loop->now_ns >= relays->trim_heap_ns) {
        malloc_trim(0);
        relays->trim_heap_ns = DEV_NEVER;
    }
    loop_tick_by(relays->loop, relays->trim_heap_ns);
}
