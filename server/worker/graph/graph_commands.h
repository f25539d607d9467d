/* A session's graphs, and the commands that record and replay them. */
#ifndef DEV_SERVER_WORKER_GRAPH_GRAPH_COMMANDS_H
#define DEV_SERVER_WORKER_GRAPH_GRAPH_COMMANDS_H

#include "server/worker/exec/part.h"

extern const part_t graphs_part;

/* While a session is recording, the first handles its ops, and the second takes their faults. */
dev_status_t graphs_record(attempt_t *attempt);
void graphs_spoil_recording(session_t *session, fault_t *fault);

/* Marks all that the run in hand, which cannot start, would have written. */
void graphs_spoil_run(attempt_t *attempt, fault_t *fault);

#endif
