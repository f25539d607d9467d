/* The work of one client. Every result has one right value, to the bit. */
#ifndef DEV_TESTS_CHAOS_TASKS_H
#define DEV_TESTS_CHAOS_TASKS_H

#include "tests/chaos/chaos.h"

#define WIDTH 16

typedef struct {
    unsigned number;
    uint64_t random;
    dev_session_t *home, *away; /* on the two devices */

    /* A tally lasts as long as its session. Each step turns its elements by one place and adds a
     * random row, so a step that is skipped, repeated or out of turn spoils every later value. */
    dev_tensor_t tally, next, turn, row;
    float expected[WIDTH];

    /* A task's memory, which outlives it since a failed session may still have borrowed it. */
    uint8_t *sent, *received;
    dev_state_t *state;
} client_t;

#define MAX_UPLOAD (12 * DEV_MIB) /* more than the window */

extern const char *const task_names[TASKS];

dev_status_t tasks_begin(client_t *client);

/* A wrong result is reported, and gives DEV_ERR_MISMATCH. */
dev_status_t tasks_run(client_t *client, task_t task);

/* Uploads that many bytes, copies them on the device or to the other, and reads them back. */
dev_status_t tasks_transfer(client_t *client, dev_session_t *to, size_t size);

#endif
