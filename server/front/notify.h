/* Tells a service manager how the daemon stands, by systemd's $NOTIFY_SOCKET protocol. */
#ifndef DEV_SERVER_FRONT_NOTIFY_H
#define DEV_SERVER_FRONT_NOTIFY_H

/* Takes the variable out of the environment, so that no child's library speaks for the daemon.
 * Comes before any thread starts. Without the variable nothing is sent. */
void notify_open(void);

/* A state, such as "READY=1". */
void notify_send(const char *text);

#endif
