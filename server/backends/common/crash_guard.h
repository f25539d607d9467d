/* Guards the first run of a fast path on a device. If the worker ends during it, by a crash, a hang
 * or a lost device, the front remembers, and later workers leave that path off. */
#ifndef DEV_SERVER_BACKENDS_COMMON_CRASH_GUARD_H
#define DEV_SERVER_BACKENDS_COMMON_CRASH_GUARD_H

#include "proto/base/error.h"

#define CRASH_GUARD_MAX_FAILED 256

#define CRASH_GUARD_CRASHED "it crashed its check, and stays off until devd is started again"

/* It lies in the status page. All zeros means that nothing has crashed or is being guarded. */
typedef struct {
    size_t failed_count;
    uint64_t failed[CRASH_GUARD_MAX_FAILED];
    uint64_t current;
    char current_name[64]; /* "" outside a guarded run */
} crash_guard_t;

/* The worker's first call. */
void crash_guard_attach(crash_guard_t *crash_guard);

/* False if that name, with that code, has ended a worker. `code` may be NULL. */
bool crash_guard_begin(const char *name, const void *code, size_t code_size);

/* A hash of some bytes, for a `code` that has several parts. */
uint64_t crash_guard_digest(const void *bytes, size_t size);

/* Not after DEV_ERR_DEVICE_LOST, which counts as a crash. */
void crash_guard_end(void);

/* For the front: adds the guarded run that a lost worker was in to `kept`. False if there was none.
 */
bool crash_guard_note_loss(crash_guard_t *kept, const crash_guard_t *workers);

#endif
