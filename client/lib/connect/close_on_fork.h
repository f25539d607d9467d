/* Keeps a descriptor out of the children of fork(). A child that held its parent's connection open
 * would keep the session, and its memory, alive after the parent's death. */
#ifndef DEV_CLIENT_CONNECT_CLOSE_ON_FORK_H
#define DEV_CLIENT_CONNECT_CLOSE_ON_FORK_H

#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

/* Zeroed, it holds nothing. It must not move while it holds something. */
typedef struct dev_close_on_fork {
    LIST_ENTRY(dev_close_on_fork) link;
    bool listed;
    int descriptor;
    ino_t inode;
} dev_close_on_fork_t;

/* Has each child close this socket, in place of any earlier one. Its owner may close it at any
 * time: whatever then takes its number is left alone. */
void dev_close_on_fork_hold(dev_close_on_fork_t *entry, int descriptor);
void dev_close_on_fork_release(dev_close_on_fork_t *entry);

/* Changes only in the child of a fork(), while that has one thread. Far cheaper than getpid(). */
extern unsigned dev_fork_count;

#endif
