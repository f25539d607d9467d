#include "server/store/store.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/units.h"
#include "server/log.h"
#include "server/store/listing.h"
#include "server/store/post.h"
#include "server/store/service.h"

#define DEFAULT_SHARE 4                               /* one part in so many of the file system */
#define UNSIZED_LIMIT (16 * UINT64_C(1024) * DEV_MIB) /* for one that does not give its size */
#define USER_BLOBS    (UINT64_C(4) << 20) /* each takes about 150 bytes of memory, however small */
#define PATIENCE_S    3
#define TRIM_NS       (2 * DEV_S) /* between looks at a disk that other programs may be filling */

/* Requests on their way from one thread to the other. */
typedef struct {
    pthread_mutex_t mutex;
    STAILQ_HEAD(, store_request) requests;
    int bell;
} tray_t;

struct store {
    folder_t folder;
    catalog_t catalog;
    names_t names;
    service_t service;
    tray_t submitted, done;
    pthread_t thread;
    bool running;
    atomic_bool stopping;
};

static void tray_open(tray_t *tray)
{
    pthread_mutex_init(&tray->mutex, NULL);
    STAILQ_INIT(&tray->requests);
    tray->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

static void tray_put(tray_t *tray, store_request_t *request)
{
    pthread_mutex_lock(&tray->mutex);
    STAILQ_INSERT_TAIL(&tray->requests, request, link);
    eventfd_write(tray->bell, 1);
    pthread_mutex_unlock(&tray->mutex);
}

static store_request_t *tray_take(tray_t *tray)
{
    eventfd_t count;
    pthread_mutex_lock(&tray->mutex);
    store_request_t *request = STAILQ_FIRST(&tray->requests);
    if (request)
        STAILQ_REMOVE_HEAD(&tray->requests, link);
    else
        eventfd_read(tray->bell, &count);
    pthread_mutex_unlock(&tray->mutex);
    return request;
}

static void tray_close(tray_t *tray)
{
    for (store_request_t *request; (request = tray_take(tray)); free(request))
        if (request->kind == STORE_CONNECT)
            close(request->socket);
    close(tray->bell);
    pthread_mutex_destroy(&tray->mutex);
}

static void serve_request(store_t *store, store_request_t *request)
{
    const store_cursor_t *about = &request->about;
    service_catch_up(&store->service);
    if (request->kind == STORE_CONNECT) {
        service_add_worker(&store->service, about->device, request->socket);
        free(request);
        return;
    }
    request->error.status = DEV_OK;
    if (request->kind == STORE_DROP) {
        service_drop(&store->service, &request->user, about->name, about->device, &request->error);
    } else {
        dev_writer_t answer;
        dev_writer_init(&answer, request->answer, DEV_MAX_BODY);
        listing_pack(&store->names, about, &answer);
        request->answer_size = answer.size;
    }
    tray_put(&store->done, request);
}

static void *serve(void *argument)
{
    store_t *store = argument;
    int64_t trim_ns = DEV_NEVER;
    while (!store->stopping) {
        if (dev_now_ns() >= trim_ns) {
            catalog_trim(&store->catalog);
            trim_ns = DEV_NEVER;
        }
        if (trim_ns == DEV_NEVER && catalog_has_unused(&store->catalog))
            trim_ns = dev_now_ns() + TRIM_NS;
        struct epoll_event event;
        store_request_t *request;
        if (epoll_wait(store->service.poller, &event, 1, dev_ms_until(trim_ns)) != 1)
            continue;
        if (event.data.ptr)
            service_on_event(&store->service, event.data.ptr);
        else if ((request = tray_take(&store->submitted)))
            serve_request(store, request);
    }
    return NULL;
}

static void do_without(folder_t *folder, const char *why)
{
    log_line(LOG_WARNING, "there is no store, so modules will be volatile: %s", why);
    dev_error_set(&folder->why_closed, DEV_ERR_UNSUPPORTED, "this daemon has no store: %s", why);
    folder_close(folder);
}

static dev_status_t open_folder(folder_t *folder, const store_options_t *options, dev_error_t *err)
{
    if (!options->state_dir[0]) {
        dev_error_set(&folder->why_closed, DEV_ERR_UNSUPPORTED,
                      "this daemon has no store: run a devd with a --state-dir");
        return DEV_OK;
    }
    dev_status_t status = folder_open(folder, options->state_dir, err);
    if (status == DEV_OK || (status == DEV_ERR_DENIED && options->required))
        return status;
    do_without(folder, err->message);
    return DEV_OK;
}

static uint64_t limit_of(const folder_t *folder, const store_options_t *options)
{
    if (folder->root < 0)
        return 0;
    uint64_t share = folder_disk(folder).capacity / DEFAULT_SHARE;
    return options->size ? options->size : share ? share : UNSIZED_LIMIT;
}

/* With packs that it does not know of, a store could neither count its bytes nor number a new one.
 */
static void open_catalog(store_t *store, const store_options_t *options)
{
    catalog_t *catalog = &store->catalog;
    catalog->folder = &store->folder;
    catalog->user_blobs = options->user_blobs ? options->user_blobs : USER_BLOBS;
    int error = catalog_open(catalog);
    if (error) {
        dev_error_t why;
        dev_error_set(&why, DEV_ERR_SYSTEM, "cannot list %.700s/packs: %s", store->folder.path,
                      strerror(error));
        do_without(&store->folder, why.message);
    }
    catalog->limit = limit_of(&store->folder, options);
}

static dev_status_t start(store_t *store, const store_options_t *options, dev_error_t *err)
{
    if (epoll_ctl(store->service.poller, EPOLL_CTL_ADD, store->submitted.bell,
                  &(struct epoll_event){EPOLLIN, {NULL}}) != 0 ||
        store->done.bell < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start the store: %s", strerror(errno));
    DEV_TRY(open_folder(&store->folder, options, err));
    open_catalog(store, options);
    names_open(&store->names, &store->catalog);
    catalog_trim(&store->catalog);
    if (store->folder.root >= 0)
        log_line(LOG_INFO, "the store in %s has %s of at most %s; kept modules: %zu",
                 store->folder.path, dev_size_text(store->catalog.bytes).text,
                 dev_size_text(store->catalog.limit).text, (size_t)store->names.count);
    DEV_TRY(thread_start(&store->thread, "devd-store", serve, store, err));
    store->running = true;
    return DEV_OK;
}

dev_status_t store_open(const store_options_t *options, store_t **out_store, dev_error_t *err)
{
    store_t *store = calloc(1, sizeof *store);
    if (!store)
        return dev_out_of_memory(err);
    store->folder = FOLDER_CLOSED;
    store->service.names = &store->names;
    store->service.poller = epoll_create1(EPOLL_CLOEXEC);
    tray_open(&store->submitted);
    tray_open(&store->done);
    dev_status_t status = start(store, options, err);
    if (status == DEV_OK)
        *out_store = store;
    else
        store_close(&store);
    return status;
}

void store_close(store_t **store)
{
    store_t *self = *store;
    if (!self)
        return;
    *store = NULL;
    self->stopping = true;
    eventfd_write(self->submitted.bell, 1);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_S;
    if (self->running && pthread_timedjoin_np(self->thread, NULL, &deadline) != 0) {
        log_line(LOG_WARNING, "stopping without waiting for the disk of %s", self->folder.path);
        return;
    }
    service_close(&self->service);
    names_close(&self->names);
    catalog_close(&self->catalog);
    folder_close(&self->folder);
    tray_close(&self->submitted);
    tray_close(&self->done);
    close(self->service.poller);
    free(self);
}

dev_status_t store_connect(store_t *store, const char *device, int *out_socket, dev_error_t *err)
{
    int pair[2];
    store_request_t *request = calloc(1, sizeof *request);
    dev_status_t status = request ? dev_fd_socket_pair(pair, err) : dev_out_of_memory(err);
    if (status != DEV_OK) {
        free(request);
        return status;
    }
    request->kind = STORE_CONNECT;
    request->socket = pair[0];
    snprintf(request->about.device, sizeof request->about.device, "%s", device);
    store_submit(store, request);
    *out_socket = pair[1];
    return DEV_OK;
}

void store_submit(store_t *store, store_request_t *request)
{
    tray_put(&store->submitted, request);
}

int store_fd(const store_t *store)
{
    return store->done.bell;
}

store_request_t *store_collect(store_t *store)
{
    return tray_take(&store->done);
}

store_figures_t store_figures(const store_t *store)
{
    const catalog_t *catalog = &store->catalog;
    return (store_figures_t){
        .bytes = catalog->bytes,
        .limit = catalog->limit,
        .entries = catalog->blobs,
        .modules = store->names.count,
        .hits = catalog->hits,
        .misses = catalog->misses,
        .evictions = catalog->evictions,
        .damaged = catalog->damaged,
    };
}
