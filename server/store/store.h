/* The store: blobs under --state-dir, and the names of published modules. It has a thread of its
 * own, so no call but the open waits long for the disk. See docs/store.md. */
#ifndef DEV_SERVER_STORE_STORE_H
#define DEV_SERVER_STORE_STORE_H

#include <sys/queue.h>

#include "proto/wire/wire.h"
#include "server/store/format.h"

typedef struct store store_t;

typedef struct {
    const char *state_dir; /* "": none, and every module is volatile */
    bool required;         /* it is an error if another daemon has the directory */
    uint64_t size;         /* 0: a quarter of the file system */
    uint64_t user_blobs;   /* how many each user may have. 0: about four million */
} store_options_t;

/* A directory that cannot be used is otherwise only a warning. */
dev_status_t store_open(const store_options_t *options, store_t **out_store, dev_error_t *err);

/* If the disk hangs, it waits a little and then leaves the store to end with the process. */
void store_close(store_t **store);

/* Makes the socket for a device's next worker. The caller sends it, then closes it. */
dev_status_t store_connect(store_t *store, const char *device, int *out_socket, dev_error_t *err);

/* A module, and for a list the last of its users that has been given. */
typedef struct {
    char name[MAX_MODULE_NAME + 1], device[MAX_DEVICE_NAME + 1], user[MAX_USER_NAME + 1];
} store_cursor_t;

/* The caller may put it at the start of a struct of its own, from malloc(). */
typedef struct store_request {
    enum { STORE_LIST, STORE_DROP, STORE_CONNECT } kind;
    user_t user;
    store_cursor_t about; /* what to list after, or what to drop: on all devices, for "" */

    dev_error_t error;
    char *answer; /* of a list: DEV_MAX_BODY bytes of the caller's */
    size_t answer_size;

    int socket; /* private */
    STAILQ_ENTRY(store_request) link;
} store_request_t;

/* The request comes back from store_collect(), or else the close frees it. */
void store_submit(store_t *store, store_request_t *request);

/* Readable while a request may be done. Collecting NULL, once none is, resets it. */
int store_fd(const store_t *store);
store_request_t *store_collect(store_t *store);

typedef struct {
    uint64_t bytes, limit, entries, modules;
    uint64_t hits, misses, evictions, damaged; /* blobs, since the start */
} store_figures_t;

/* From any thread. */
store_figures_t store_figures(const store_t *store);

#endif
