/* Answers DIAGNOSE. Whoever asks while the probes run shares that run. */
#ifndef DEV_SERVER_FRONT_DEVICES_DIAGNOSIS_H
#define DEV_SERVER_FRONT_DEVICES_DIAGNOSIS_H

#include "proto/transport/message.h"
#include "server/front/devices/probes.h"

#define DIAGNOSIS_MAX_ASKERS 256

typedef struct {
    dev_address_t address;
    uint64_t sequence;
    int64_t deadline_ns;
} asker_t;

typedef struct {
    void *router;
    probes_t *probes;

    asker_t askers[DIAGNOSIS_MAX_ASKERS];
    size_t asker_count;
    char answer[DEV_MAX_BODY];
} diagnosis_t;

/* Takes a request. Its answer leaves from a later diagnosis_answer(), within `wait_ms` unless that
 * is 0. */
dev_status_t diagnosis_ask(diagnosis_t *diagnosis, const dev_sender_t *sender, uint64_t sequence,
                           uint64_t wait_ms, dev_error_t *err);

/* For SIGCHLD and for a tick, after the probes have had it. Answers everyone if they have ended,
 * and otherwise those who can wait no longer. */
void diagnosis_answer(diagnosis_t *diagnosis);

#endif
