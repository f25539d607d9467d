#include "server/store/store.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/fd_socket.h"
#include "proto/base/thread.h"
#include "proto/base/units.h"
#include "server/log.h"
#include "server/store/service.h"

#define DEFAULT_SHARE   4                               /* divides the file system's size */
#define UNSIZED_LIMIT   (16 * UINT64_C(1024) * DEV_MIB) /* for one that does not give its size */
#define USER_BLOBS      (UINT64_C(4) << 20) /* each takes about 150 bytes of memory, however small */
#define CLOSE_TIMEOUT_S 3
#define TRIM_NS         (2 * DEV_S) /* between looks at a disk that other programs may be filling */

/* Requests on their way from one thread to the other. */
typedef struct {
    pthread_mutex_t mutex;
    STAILQ_HEAD(, store_request) requests;
    int wakeup;
} request_queue_t;

struct store {
    folder_t folder;
    blob_index_t blobs;
    registry_t registry;
    service_t service;
    request_queue_t submitted, done;
    pthread_t thread;
    bool running;
    atomic_bool stopping;
};

static void queue_open(request_queue_t *queue)
{
    pthread_mutex_init(&queue->mutex, NULL);
    STAILQ_INIT(&queue->requests);
    queue->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

static void queue_put(request_queue_t *queue, store_request_t *request)
{
    pthread_mutex_lock(&queue->mutex);
    STAILQ_INSERT_TAIL(&queue->requests, request, link);
    eventfd_write(queue->wakeup, 1);
    pthread_mutex_unlock(&queue->mutex);
}

static store_request_t *request_queue_take(request_queue_t *queue)
{
    eventfd_t count;
    pthread_mutex_lock(&queue->mutex);
    store_request_t *request = STAILQ_FIRST(&queue->requests);
    if (request)
        STAILQ_REMOVE_HEAD(&queue->requests, link);
    else
        eventfd_read(queue->wakeup, &count);
    pthread_mutex_unlock(&queue->mutex);
    return request;
}

static void queue_close(request_queue_t *queue)
{
    for (store_request_t *request; (request = request_queue_take(queue)); free(request))
        if (request->kind == STORE_CONNECT)
            close(request->socket);
    close(queue->wakeup);
    pthread_mutex_destroy(&queue->mutex);
}

static void serve_request(store_t *store, store_request_t *request)
{
    const store_cursor_t *about = &request->about;
    service_take_reports(&store->service);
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
        registry_list(&store->registry, about, &answer);
        request->answer_size = answer.size;
    }
    queue_put(&store->done, request);
}

static void *serve(void *argument)
{
    store_t *store = argument;
    int64_t trim_ns = DEV_NEVER;
    while (!store->stopping) {
        if (dev_now_ns() >= trim_ns) {
            blob_index_trim(&store->blobs);
            trim_ns = DEV_NEVER;
        }
        if (trim_ns == DEV_NEVER && blob_index_has_unused(&store->blobs))
            trim_ns = dev_now_ns() + TRIM_NS;
        struct epoll_event event;
        store_request_t *request;
        if (epoll_wait(store->service.poller, &event, 1, dev_ms_until(trim_ns)) != 1)
            continue;
        if (event.data.ptr)
            service_on_input(&store->service, event.data.ptr);
        else if ((request = request_queue_take(&store->submitted)))
            serve_request(store, request);
    }
    return NULL;
}

static void run_without_store(folder_t *folder, const char *why)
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
    run_without_store(folder, err->message);
    return DEV_OK;
}

static uint64_t limit_of(const folder_t *folder, const store_options_t *options)
{
    if (folder->root < 0)
        return 0;
    uint64_t share = folder_disk(folder).capacity / DEFAULT_SHARE;
    return options->size ? options->size : share ? share : UNSIZED_LIMIT;
}

/* A store that cannot list its packs could neither count its bytes nor number a new pack. */
static void open_blob_index(store_t *store, const store_options_t *options)
{
    blob_index_t *blobs = &store->blobs;
    blobs->folder = &store->folder;
    blobs->user_blobs = options->user_blobs ? options->user_blobs : USER_BLOBS;
    int error = blob_index_open(blobs);
    if (error) {
        dev_error_t why;
        dev_error_set(&why, DEV_ERR_SYSTEM, "cannot list %.700s/packs: %s", store->folder.path,
                      strerror(error));
        run_without_store(&store->folder, why.message);
    }
    blobs->limit = limit_of(&store->folder, options);
}

static dev_status_t start(store_t *store, const store_options_t *options, dev_error_t *err)
{
    if (epoll_ctl(store->service.poller, EPOLL_CTL_ADD, store->submitted.wakeup,
                  &(struct epoll_event){EPOLLIN, {NULL}}) != 0 ||
        store->done.wakeup < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start the store: %s", strerror(errno));
    DEV_TRY(open_folder(&store->folder, options, err));
    open_blob_index(store, options);
    registry_open(&store->registry, &store->blobs);
    blob_index_trim(&store->blobs);
    if (store->folder.root >= 0)
        log_line(LOG_INFO, "the store in %s has %s of at most %s; kept modules: %zu",
                 store->folder.path, dev_size_text(store->blobs.bytes).text,
                 dev_size_text(store->blobs.limit).text, (size_t)store->registry.count);
    int error = dev_thread_start(&store->thread, "devd-store", serve, store);
    if (error)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start a thread: %s", strerror(error));
    store->running = true;
    return DEV_OK;
}

dev_status_t store_open(const store_options_t *options, store_t **out_store, dev_error_t *err)
{
    store_t *store = calloc(1, sizeof *store);
    if (!store)
        return dev_out_of_memory(err);
    store->folder = FOLDER_CLOSED;
    store->service.registry = &store->registry;
    store->service.poller = epoll_create1(EPOLL_CLOEXEC);
    queue_open(&store->submitted);
    queue_open(&store->done);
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
    eventfd_write(self->submitted.wakeup, 1);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += CLOSE_TIMEOUT_S;
    if (self->running && pthread_timedjoin_np(self->thread, NULL, &deadline) != 0) {
        log_line(LOG_WARNING, "stopping without waiting for the disk of %s", self->folder.path);
        return;
    }
    service_close(&self->service);
    registry_close(&self->registry);
    blob_index_close(&self->blobs);
    folder_close(&self->folder);
    queue_close(&self->submitted);
    queue_close(&self->done);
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
    queue_put(&store->submitted, request);
}

int store_fd(const store_t *store)
{
    return store->done.wakeup;
}

store_request_t *store_collect(store_t *store)
{
    return request_queue_take(&store->done);
}

store_figures_t store_figures(const store_t *store)
{
    const blob_index_t *blobs = &store->blobs;
    return (store_figures_t){
        .bytes = blobs->bytes,
        .limit = blobs->limit,
        .entries = blobs->blob_count,
        .modules = store->registry.count,
        .hits = blobs->hits,
        .misses = blobs->misses,
        .evictions = blobs->evictions,
        .damaged = blobs->damaged,
    };
}
