/* What the front's parts share of its one thread's event loop. */
#ifndef DEV_SERVER_FRONT_LOOP_H
#define DEV_SERVER_FRONT_LOOP_H

#include "proto/base/error.h"
#include "proto/base/spin.h"

/* An event names its owner by kind and index, not by address: the owner may have gone by the time
 * that the event is read. */
typedef enum {
    WATCH_ROUTER,
    WATCH_MONITOR,
    WATCH_GATE,
    WATCH_SIGNALS,
    WATCH_PARENT,
    WATCH_STORE,
    WATCH_TICKETS,
    WATCH_HTTP,
    WATCH_WORKER,
    WATCH_RELAY,
    WATCH_SHM,
} watch_kind_t;

typedef struct {
    watch_kind_t kind;
    size_t index;
} watch_t;

#define LOOP_MAX_EVENTS 64

typedef struct {
    int poller;
    int64_t now_ns;  /* as of the latest wake-up */
    int64_t tick_ns; /* when the parts next need their timers looked at */
    dev_spinner_t spinner;
} loop_t;

/* The caller closes `poller`. */
dev_status_t loop_open(loop_t *loop, dev_error_t *err);

/* Watch a descriptor for input, or only for its peer to go. Forget it before closing it. */
dev_status_t loop_watch(loop_t *loop, int fd, watch_t owner, dev_error_t *err);
dev_status_t loop_watch_end(loop_t *loop, int fd, watch_t owner, dev_error_t *err);
void loop_forget(loop_t *loop, int fd);

/* Asks for a tick by then. Each tick cancels all such requests, so a part asks again in its own. */
void loop_tick_by(loop_t *loop, int64_t deadline_ns);

/* Gives the owners that have input. With `sleep`, waits for one or for the next tick. */
size_t loop_wait(loop_t *loop, bool sleep, watch_t out_ready[LOOP_MAX_EVENTS]);

/* Whether a tick is due, which it then counts as given. */
bool loop_take_tick(loop_t *loop);

#endif
