#include "client/lib/connect/close_on_fork.h"

#include <pthread.h>
#include <unistd.h>

#include "proto/transport/socket.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, dev_close_on_fork) close_on_fork = LIST_HEAD_INITIALIZER(close_on_fork);

unsigned dev_fork_count;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void give_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_all_in_child(void)
{
    for (dev_close_on_fork_t *entry = LIST_FIRST(&close_on_fork); entry;
         entry = LIST_NEXT(entry, link)) {
        if (entry->inode && dev_socket_inode(entry->descriptor) == entry->inode)
            close(entry->descriptor);
        entry->listed = false;
    }
    LIST_INIT(&close_on_fork);
    dev_fork_count++;
    give_lock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, give_lock, close_all_in_child);
}

void dev_close_on_fork_hold(dev_close_on_fork_t *entry, int descriptor)
{
    take_lock();
    if (!entry->listed)
        LIST_INSERT_HEAD(&close_on_fork, entry, link);
    entry->listed = true;
    entry->descriptor = descriptor;
    entry->inode = dev_socket_inode(descriptor);
    give_lock();
}

void dev_close_on_fork_release(dev_close_on_fork_t *entry)
{
    if (!entry->listed)
        return;
    take_lock();
    LIST_REMOVE(entry, link);
    entry->listed = false;
    give_lock();
}
