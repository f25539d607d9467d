/* A session's graphs, and the commands that record and replay them. */
#ifndef DEV_SERVER_WORKER_GRAPH_GRAPH_COMMANDS_H
#define DEV_SERVER_WORKER_GRAPH_GRAPH_COMMANDS_H

#include "server/worker/exec/commands.h"

extern const command_group_t graphs_group;

/* While a session is recording, the first handles its ops, and the second takes their faults. */
dev_status_t graphs_record(attempt_t *attempt);
void graphs_fail_recording(session_t *session, fault_t *fault);

/* Marks all that the run in hand, which cannot start, would have written. */
void graphs_fail_run(attempt_t *attempt, fault_t *fault);

#endif
