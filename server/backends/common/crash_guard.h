/* A fast path is on trial while it first runs on a device. If the worker ends meanwhile, by a
 * crash, a hang or a lost device, the front remembers, and the workers after it leave that path
 * off. */
#ifndef DEV_SERVER_BACKENDS_COMMON_CRASH_GUARD_H
#define DEV_SERVER_BACKENDS_COMMON_CRASH_GUARD_H

#include "proto/base/error.h"

#define TRIAL_MAX_FAILED 256

#define TRIAL_CRASHED "it crashed its check, and stays off until devd is started again"

/* It lies in the status page. All zeros is no trial, past or present. */
typedef struct {
    size_t failed_count;
    uint64_t failed[TRIAL_MAX_FAILED];
    uint64_t current;
    char current_name[64]; /* "" between trials */
} trials_t;

/* The worker's first call. */
void trials_attach(trials_t *trials);

/* False if that name, with that code, has ended a worker. `code` may be NULL. */
bool trial_begin(const char *name, const void *code, size_t code_size);

/* Stands for some bytes, in a `code` that has several parts. */
uint64_t trial_digest(const void *bytes, size_t size);

/* Not after DEV_ERR_DEVICE_LOST, which counts as a crash. */
void trial_end(void);

/* For the front: adds the trial that a lost worker was in to `kept`. False if there was none. */
bool trials_note_loss(trials_t *kept, const trials_t *workers);

#endif
