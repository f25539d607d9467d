/* A fault is a failed command's error, shared by all that it has marked. */
#ifndef DEV_SERVER_WORKER_MEMORY_FAULT_H
#define DEV_SERVER_WORKER_MEMORY_FAULT_H

#include <sys/queue.h>

#include "proto/ops/footprint.h"
#include "server/worker/memory/account.h"

typedef struct fault {
    size_t references;
    account_t *account; /* a reference, or NULL. It pays for the fault and for its marks */
    size_t bytes;
    uint64_t command; /* its number in the session, from 1 */
    dev_status_t status;
    const char *message;
    bool listed; /* as unreported */
    TAILQ_ENTRY(fault) link;
} fault_t;

/* The message names the command, then gives the cause, if the account affords that. Without memory
 * the process ends. A NULL account is nobody's. */
fault_t *fault_create(account_t *account, uint64_t command, const char *command_name,
                      const dev_error_t *cause);
fault_t *fault_retain(fault_t *fault);
void fault_release(fault_t **fault);

/* The faults that a session's next wait may report, oldest first. The fields are private. */
typedef struct {
    TAILQ_HEAD(, fault) faults;
    size_t count;
} unreported_t;

void unreported_init(unreported_t *list);
void unreported_add(unreported_t *list, fault_t *fault);
void unreported_remove(unreported_t *list, fault_t *fault);
fault_t *unreported_first(const unreported_t *list);
void unreported_clear(unreported_t *list);

/* The marked parts of one storage. Zeroed, it has none. Past MAX_MARKS parts, or as many as
 * the account affords, it errs on the safe side, and marks more bytes than it was asked to. */
#define MAX_MARKS 64

/* The bytes of `footprint` that lie within `span`, which writes have narrowed. */
typedef struct {
    dev_span_t span;
    fault_t *fault;
    dev_footprint_t footprint;
} mark_t;

typedef struct {
    mark_t *marks;
    size_t count;
} marks_t;

/* How many all storages have. Mostly there are none, and no operand need be looked at. */
extern size_t marks_in_worker;

/* The earliest fault on any of those bytes, or NULL. */
fault_t *marks_find(const marks_t *marks, const dev_footprint_t *bytes);

/* Gives those bytes to `fault`, or clears them if it is NULL. Bytes with gaps between them clear
 * only a mark on the very same bytes. */
void marks_set(marks_t *marks, const dev_footprint_t *bytes, fault_t *fault);
void marks_destroy(marks_t *marks);

#endif
