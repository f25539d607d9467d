/* Asks the kernel which Unix user owns the other end of a TCP connection within this host: what
 * SO_PEERCRED tells of a Unix socket. */
#ifndef DEV_SERVER_FRONT_ADMISSION_SOCKET_OWNER_H
#define DEV_SERVER_FRONT_ADMISSION_SOCKET_OWNER_H

#include <stdint.h>
#include <sys/types.h>

/* A socket to ask on, or minus an errno. Open it at the start, since a burst of connections can use
 * up the descriptors. */
int socket_owner_open(void);

/* `kernel` is what socket_owner_open() gave. Returns 0 or an errno. It fails unless a process in
 * this network namespace has the other end open and connected, and the kernel has tcp_diag. It
 * never blocks. */
int socket_owner_of_peer(int kernel, int descriptor, uid_t *out_uid);

/* The one uid that the kernel gives for all users who have none in this process's user namespace,
 * or -1 if every user has one. */
int64_t socket_owner_overflow_uid(void);

#endif
