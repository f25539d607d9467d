/* What the ops need of a session's graphs. */
#ifndef DEV_CLIENT_SESSION_GRAPH_H
#define DEV_CLIENT_SESSION_GRAPH_H

#include "client/lib/session/session.h"
#include "proto/wire/outline.h"

/* The outline of the graph that is being recorded, or NULL. */
dev_outline_t *dev_graphs_recording(const dev_session_t *session);

#endif
