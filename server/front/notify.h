/* Tells a service manager how the daemon stands, by systemd's $NOTIFY_SOCKET protocol. */
#ifndef DEV_SERVER_FRONT_NOTIFY_H
#define DEV_SERVER_FRONT_NOTIFY_H

/* Takes the variable out of the environment, so that no child's library speaks for the daemon.
 * Comes before any thread starts. Without the variable the others do nothing. */
void notify_open(void);

void notify_ready(void);
void notify_reloading(void);
void notify_stopping(void);

#endif
