/* The process that owns one device. */
#ifndef DEV_SERVER_WORKER_H
#define DEV_SERVER_WORKER_H

/* Serves the device of that name until the front closes the control socket. Returns the process's
 * exit status. */
int worker_main(const char *device_name);

#endif
