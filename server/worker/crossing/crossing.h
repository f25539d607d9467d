/* The part of the worker that serves the commands of proto/crossing_commands.h. */
#ifndef DEV_SERVER_WORKER_CROSSING_CROSSING_H
#define DEV_SERVER_WORKER_CROSSING_CROSSING_H

#include "server/worker/part.h"

extern const part_t crossing_part;

#endif
