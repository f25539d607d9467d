/* The daemon under test, with keys, a folder of its own and an admin's connection. */
#ifndef DEV_TESTS_CHAOS_NODE_H
#define DEV_TESTS_CHAOS_NODE_H

#include "tests/chaos/chaos.h"

#define USERS 3 /* with keys */

/* Puts the folder and the endpoints on the board. The log is the folder's "log". */
pid_t node_start(void);

/* Reports a daemon that does not exit with 0, or whose log has a sanitizer's report. The folder is
 * kept if anything has been reported. */
void node_stop(pid_t daemon);

dev_text_t node_file(const char *name);
dev_text_t node_user_key(unsigned user);

typedef struct {
    bool ready;
    pid_t worker;
    uint64_t sessions, memory, restarts;
} device_state_t;

/* Neither leaves a thread behind, so the caller may fork. */
void node_info(device_state_t out_devices[DEVICES]);
void node_drop_modules(void);

#endif
