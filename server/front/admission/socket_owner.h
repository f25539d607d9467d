/* Asks the kernel which Unix user owns the other end of a TCP connection within this host: what
 * SO_PEERCRED tells of a Unix socket. */
#ifndef DEV_SERVER_FRONT_ADMISSION_SOCKET_OWNER_H
#define DEV_SERVER_FRONT_ADMISSION_SOCKET_OWNER_H

#include <sys/types.h>

/* Returns 0 or an errno. It fails unless a process in this network namespace has the other end
 * open and connected, and the kernel has tcp_diag. It never blocks. */
int socket_owner_of_peer(int descriptor, uid_t *out_uid);

#endif
