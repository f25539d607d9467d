/* The chaos benchmark: see docs/faults.md. A conductor starts a daemon, a proxy and the clients,
 * each a process, and deals the faults. They all share one board. */
#ifndef DEV_TESTS_CHAOS_H
#define DEV_TESTS_CHAOS_H

#include <devclient.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "proto/base/clock.h"
#include "proto/transport/endpoint.h"
#include "proto/wire/wire.h"

#define MAX_CLIENTS 256
#define MAX_FAULTS  100000
#define DEVICES     2
#define PATIENCE_NS (120 * DEV_S) /* only a hang reaches it */

typedef enum {
    TASK_OPS,
    TASK_GRAPH,
    TASK_READS,
    TASK_CANCEL,
    TASK_UPLOAD,
    TASK_COPY,
    TASK_LOAD,
    TASK_MOVE,
    TASK_PUBLISH,
    TASK_ATTACH,
    TASKS,
} task_t;

typedef struct {
    int64_t seed, clients, faults;
    const char *program, *devices[DEVICES];
    char folder[32];
    dev_endpoint_text_t tcp, ipc, proxy;

    _Atomic bool ending;
    _Atomic uint64_t verified[TASKS], bytes;
    _Atomic uint64_t wrong, hangs, errors; /* the last: those that no fault explains */
    _Atomic uint64_t sessions, sessions_lost, opens_retried;
    _Atomic uint64_t cuts_ordered, cuts_made;
    _Atomic int64_t heard_ns[MAX_CLIENTS];
    _Atomic bool published[MAX_CLIENTS];

    /* Each is entered before it is killed. */
    _Atomic size_t killed_count;
    _Atomic pid_t killed_workers[MAX_FAULTS];
} board_t;

extern board_t *board;

/* Prints the cause, and adds one to the count. */
__attribute__((format(printf, 2, 3))) void report(_Atomic uint64_t *count, const char *format, ...);

/* A child that ends when its parent does. Returns 0 in it. */
pid_t fork_child(void);

/* SplitMix64, for which any seed is good. */
static inline uint64_t random_below(uint64_t *state, uint64_t limit)
{
    uint64_t z = *state += UINT64_C(0x9E3779B97F4A7C15);
    z = (z ^ z >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ z >> 27) * UINT64_C(0x94D049BB133111EB);
    return (z ^ z >> 31) % limit;
}

/* From 1 to 2^bits, with each power of two as likely as the next. */
static inline uint64_t random_size(uint64_t *state, unsigned bits)
{
    uint64_t half = UINT64_C(1) << random_below(state, bits);
    return half + random_below(state, half + 1);
}

/* Listens on a free port, which it puts on the board, and makes each cut that is ordered. */
pid_t proxy_start(void);

/* Works until the board says to end. `number` picks the route and the user. */
pid_t client_start(unsigned number, uint64_t seed);

#endif
