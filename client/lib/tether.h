/* Keeps a descriptor out of the children of fork(). A child that held its parent's connection open
 * would keep the session, and its memory, alive after the parent's death. */
#ifndef DEV_CLIENT_TETHER_H
#define DEV_CLIENT_TETHER_H

#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

/* Zeroed, it holds nothing. It must not move while it holds something. */
typedef struct dev_tether {
    LIST_ENTRY(dev_tether) link;
    bool listed;
    int descriptor;
    ino_t inode;
} dev_tether_t;

/* Has each child close this socket, in place of any earlier one. Its owner may close it at any
 * time: whatever then takes its number is left alone. */
void dev_tether_hold(dev_tether_t *tether, int descriptor);
void dev_tether_release(dev_tether_t *tether);

#endif
