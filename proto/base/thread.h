#ifndef DEV_PROTO_BASE_THREAD_H
#define DEV_PROTO_BASE_THREAD_H

#include <pthread.h>
#include <signal.h>

/* Starts a thread that takes no signal. Returns 0 or an errno. */
static inline int dev_thread_start(pthread_t *out_thread, const char *name, void *(*run)(void *),
                                   void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(out_thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error)
        pthread_setname_np(*out_thread, name);
    return error;
}

#endif
