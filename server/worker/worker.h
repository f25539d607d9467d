/* The process that owns one device. */
#ifndef DEV_SERVER_WORKER_H
#define DEV_SERVER_WORKER_H

#include "proto/base/error.h"

/* A descriptor that the worker's loop watches. It usually sits inside its owner's struct. */
typedef struct watch {
    int fd;
    void (*ready)(struct watch *watch); /* for as long as it is readable, or has hung up */
} watch_t;

/* The watch is borrowed until it is ended, which must come before the descriptor is closed. */
dev_status_t worker_watch(watch_t *watch, dev_error_t *err);
void worker_unwatch(watch_t *watch);

/* Serves the device of that name until the front closes the control socket. Returns the process's
 * exit status. */
int worker_main(const char *device_name);

#endif
