/* What the front needs of its process: descriptors, the allocator and signals. */
#ifndef DEV_SERVER_FRONT_PROCESS_H
#define DEV_SERVER_FRONT_PROCESS_H

/* Comes before any thread starts. Returns a signalfd for the signals that the front handles, which
 * the caller closes, or -1. */
int process_prepare(void);

#endif
