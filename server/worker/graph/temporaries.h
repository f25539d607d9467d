/* A graph's temporaries share memory where their lives do not overlap.
 *
 * A storage is a candidate while each read of it by the graph comes after the graph wrote those
 * bytes. It becomes a temporary when nothing but that graph holds it any more, during the recording
 * or after it: its ops then move to a storage that other temporaries use at other times. */
#ifndef DEV_SERVER_WORKER_GRAPH_TEMPORARIES_H
#define DEV_SERVER_WORKER_GRAPH_TEMPORARIES_H

#include "server/worker/graph/graph.h"

/* Notes the operands of the op that the graph has just gained. */
dev_status_t temporaries_note_op(graph_t *graph, dev_error_t *err);

/* For a storage whose handle is about to be freed. Returns about how many records it passed. */
size_t temporaries_note_free(storage_t *storage);

/* While the graph still holds its storages. */
void temporaries_destroy(graph_t *graph);

#endif
