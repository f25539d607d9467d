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
#include "server/store/registry.h"
#include "server/store/send_queue.h"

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
    int poller; /* each of its events for a peer comes with that peer */
    LIST_HEAD(, peer) workers;
    request_queue_t submitted, done;
    pthread_t thread;
    bool running;
    atomic_bool stopping;
};

/* A worker, or one of its connections. */
typedef struct peer {
    send_queue_t queue;
    LIST_ENTRY(peer) link;

    char device[MAX_DEVICE_NAME + 1];
    LIST_HEAD(, peer) connections;

    struct peer *worker; /* NULL for a worker */
    user_t user;
    hold_t hold, hold_before_claim;
    reservation_t reservation;
} peer_t;

static peer_t *open_peer(store_t *store, int socket)
{
    peer_t *peer = calloc(1, sizeof *peer);
    if (peer && send_queue_open(&peer->queue, socket, store->poller, peer))
        return peer;
    close(socket);
    free(peer);
    return NULL;
}

static void close_peer(store_t *store, peer_t *peer)
{
    blob_index_t *blobs = &store->blobs;
    blob_index_commit(blobs, &peer->hold, &peer->reservation, false);
    blob_index_release(blobs, &peer->hold_before_claim);
    blob_index_release(blobs, &peer->hold);
    send_queue_close(&peer->queue);
    LIST_REMOVE(peer, link);
    free(peer);
}

static void close_worker(store_t *store, peer_t *worker)
{
    for (peer_t *peer = LIST_FIRST(&worker->connections), *next; peer; peer = next) {
        next = LIST_NEXT(peer, link);
        close_peer(store, peer);
    }
    registry_lose_device(&store->registry, worker->device);
    close_peer(store, worker);
}

static peer_t *worker_of(const store_t *store, const char *device)
{
    peer_t *worker;
    LIST_FOREACH (worker, &store->workers, link)
        if (strcmp(worker->device, device) == 0)
            break;
    return worker;
}

static store_event_t event_of(int kind, const published_t *module)
{
    store_event_t event = {.kind = kind,
                           .version = module->version,
                           .durability = module->durability,
                           .manifest = module->about.manifest};
    memcpy(event.name, module->about.name, sizeof event.name);
    memcpy(event.owner, module->about.owner, sizeof event.owner);
    dev_error_set(&event.error, DEV_OK, "%s", module->detail);
    return event;
}

static void notify(peer_t *worker, store_event_t event)
{
    if (worker)
        send_queue_send(&worker->queue, &event, sizeof event);
}

static dev_status_t drop_at(store_t *store, size_t index, const user_t *user, dev_error_t *err)
{
    const published_t *module = store->registry.modules[index];
    const record_head_t about = module->about;
    store_event_t event = event_of(EVENT_DROPPED, module);
    DEV_TRY(registry_drop(&store->registry, index, err));
    notify(worker_of(store, about.device), event);
    log_about((log_subject_t){.device = about.device, .user = user->name, .module = about.name},
              LOG_INFO, "%s dropped the module \"%s\" on %s", user->name, about.name, about.device);
    return DEV_OK;
}

/* ---- Publishing ---- */

/* The owner's share does not bind an admin who replaces or moves their module. */
static uint64_t share_of(const peer_t *peer)
{
    return strcmp(peer->hold.user->name, peer->user.name) == 0 ? peer->user.limits.user_store : 0;
}

static dev_status_t check_claim(const registry_t *registry, const peer_t *peer,
                                publish_request_t *asked, dev_error_t *err)
{
    memcpy(asked->module.device, peer->worker->device, sizeof asked->module.device);
    return registry_claim(registry, &peer->user, &asked->module, &asked->options, err);
}

/* The blobs that were put since a first try stay held, but only those found anew are the module's.
 */
static dev_status_t claim(registry_t *registry, peer_t *peer, publish_request_t *asked,
                          blob_reply_t *reply)
{
    DEV_TRY(check_claim(registry, peer, asked, &reply->error));
    store_user_t *owner = blob_index_user(registry->blobs, asked->module.owner);
    if (!owner)
        return dev_out_of_memory(&reply->error);
    blob_index_release(registry->blobs, &peer->hold_before_claim);
    peer->hold_before_claim = peer->hold;
    peer->hold = (hold_t){.user = owner};
    memcpy(reply->owner, owner->name, sizeof reply->owner);
    return DEV_OK;
}

/* Fails unless the connection holds all of its module. Sets *out_has_room if the rest would fit. */
static dev_status_t require_blobs(blob_index_t *blobs, peer_t *peer, const blob_request_t *request,
                                  bool *out_has_room, dev_error_t *err)
{
    store_user_t *owner = peer->hold.user;
    if (request->error)
        return folder_refuse(blobs->folder, "write in", request->error, err);
    uint64_t absent_bytes = blob_index_dedupe(blobs, &peer->hold);
    if (!absent_bytes && !request->incomplete && blobs->folder->packs >= 0)
        return DEV_OK;
    DEV_TRY(blob_index_make_room(blobs, owner, share_of(peer), absent_bytes, err));
    *out_has_room = true;
    if (owner->last_failure.status == DEV_OK)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "some of its blobs were evicted or damaged after the load: load it again");
    return dev_error_pass(err, &owner->last_failure);
}

/* A move's source goes only once its target is as durable, so a kill leaves the name on one device
 * or on both. */
static void announce(store_t *store, peer_t *peer, const publish_request_t *asked,
                     const published_t *module)
{
    const record_head_t *about = &asked->module;
    const char *from = asked->options.from;
    bool stored = module->durability != DURABILITY_VOLATILE;
    log_about(
        (log_subject_t){.device = about->device, .user = peer->user.name, .module = about->name},
        stored ? LOG_INFO : LOG_WARNING, "%s published the module \"%s\" on %s%s%s",
        peer->user.name, about->name, about->device,
        stored ? "" : ", as volatile: ", module->detail);
    store_event_t event = event_of(EVENT_PUBLISHED, module);
    event.tag = asked->tag;
    if (from[0] && drop_at(store, registry_seek(&store->registry, about->name, from), &peer->user,
                           &event.error) != DEV_OK)
        dev_error_prefix(&event.error,
                         "it is now on %s, but could not be dropped from %s: ", about->device,
                         from);
    notify(peer->worker, event);
}

static dev_status_t publish(store_t *store, peer_t *peer, blob_request_t *request,
                            blob_reply_t *reply)
{
    registry_t *registry = &store->registry;
    publish_request_t *asked = &request->publish;
    DEV_TRY(check_claim(registry, peer, asked, &reply->error));
    if (strcmp(asked->module.owner, peer->hold.user->name) != 0)
        return dev_fail(&reply->error, DEV_ERR_DENIED,
                        "the name \"%s\" changed hands while it was being published: try again",
                        asked->module.name);
    durability_t least = registry_least_durability(registry, &asked->module, &asked->options);
    if ((reply->must_keep = least == DURABILITY_KEPT && !asked->options.keep))
        return DEV_OK;
    dev_error_t why_not;
    bool has_room = false;
    bool whole = require_blobs(registry->blobs, peer, request, &has_room, &why_not) == DEV_OK;
    if ((reply->needs_blobs = has_room && asked->can_supply)) {
        peer->hold.user->last_failure.status = DEV_OK;
        return DEV_OK;
    }
    const published_t *module;
    DEV_TRY(registry_publish(registry, &asked->module, least, share_of(peer), &peer->hold,
                             whole ? NULL : &why_not, &module, &reply->error));
    announce(store, peer, asked, module);
    return DEV_OK;
}

/* ---- Connections ---- */

static void serve_request(store_t *store, peer_t *peer, blob_request_t *request,
                          blob_reply_t *reply)
{
    blob_index_t *blobs = &store->blobs;
    store_user_t *user = peer->hold.user;
    memset(reply, 0, offsetof(blob_reply_t, places));
    switch (request->kind) {
    case REQUEST_FIND:
        for (size_t i = 0; i < request->count; i++)
            reply->places[i] =
                blob_index_find(blobs, &peer->hold, &request->keys[i], request->purpose);
        break;
    case REQUEST_RESERVE:
        blob_index_commit(blobs, &peer->hold, &peer->reservation, false);
        blob_index_reserve(blobs, user, share_of(peer), request->number, &peer->reservation);
        reply->number = peer->reservation.number;
        break;
    case REQUEST_EVICT:
        reply->number = blob_index_evict(blobs, peer->reservation.bytes);
        break;
    case REQUEST_COMMIT:
        if (request->error)
            folder_refuse(blobs->folder, "write in", request->error, &user->last_failure);
        blob_index_commit(blobs, &peer->hold, &peer->reservation, request->error);
        break;
    case REQUEST_REJECT:
        blob_index_reject(blobs, user, &request->keys[0], request->number, request->error);
        break;
    case REQUEST_CONFIRM:
        blob_index_confirm(blobs, user, &request->keys[0], request->number);
        break;
    case REQUEST_CLAIM:
        claim(&store->registry, peer, &request->publish, reply);
        break;
    case REQUEST_PUBLISH:
        publish(store, peer, request, reply);
        break;
    }
}

static void serve_connection(store_t *store, peer_t *peer)
{
    blob_request_t request;
    blob_reply_t reply;
    ssize_t size =
        dev_fd_receive(peer->queue.socket, &request, sizeof request, NULL, 0, MSG_DONTWAIT);
    send_queue_flush(&peer->queue);
    if (size == DEV_FD_WOULD_BLOCK)
        return;
    if (size == DEV_FD_CLOSED || request.count > REQUEST_MAX_KEYS) {
        close_peer(store, peer);
        return;
    }
    serve_request(store, peer, &request, &reply);
    send_queue_send(&peer->queue, &reply,
                    offsetof(blob_reply_t, places) + request.count * sizeof(place_t));
}

static void add_connection(store_t *store, peer_t *worker, const user_t *user, int socket)
{
    blob_index_t *blobs = &store->blobs;
    const int *packs = &blobs->folder->packs;
    peer_t *peer = socket >= 0 ? open_peer(store, socket) : NULL;
    if (!peer)
        return;
    peer->worker = worker;
    peer->user = *user;
    LIST_INSERT_HEAD(&worker->connections, peer, link);
    if (!(peer->hold.user = blob_index_user(blobs, user->name)) ||
        dev_fd_send(socket, "", 1, packs, *packs >= 0, MSG_DONTWAIT) <= 0)
        close_peer(store, peer);
}

/* ---- Workers ---- */

static void serve_worker(store_t *store, peer_t *worker)
{
    report_t report;
    int socket;
    ssize_t size;
    send_queue_flush(&worker->queue);
    while ((size = dev_fd_receive(worker->queue.socket, &report, sizeof report, &socket, 1,
                                  MSG_DONTWAIT)) > 0) {
        published_t *module = registry_find_version(&store->registry, report.version);
        if (report.kind == REPORT_CONNECT)
            add_connection(store, worker, &report.user, socket);
        else if (module && report.kind == REPORT_RESTORING)
            registry_begin_restore(module);
        else if (module && report.kind == REPORT_RESTORED)
            registry_end_restore(module, &report.error);
        else if (module)
            registry_count_session(module, report.user.name, report.change);
    }
    if (size == DEV_FD_CLOSED)
        close_worker(store, worker);
}

/* Takes the socket over. The device's former worker is forgotten. */
static void add_worker(store_t *store, const char *device, int socket)
{
    peer_t *worker = worker_of(store, device);
    if (worker)
        close_worker(store, worker);
    if (!(worker = open_peer(store, socket)))
        return;
    snprintf(worker->device, sizeof worker->device, "%s", device);
    LIST_INSERT_HEAD(&store->workers, worker, link);
    for (size_t i = 0; i < store->registry.count; i++) {
        published_t *module = store->registry.modules[i];
        if (strcmp(module->about.device, device) != 0)
            continue;
        store_event_t event = event_of(EVENT_RESTORE, module);
        registry_offer_restore(module, &event.error);
        notify(worker, event);
    }
    notify(worker, (store_event_t){.kind = EVENT_UP_TO_DATE});
}

/* Takes all that the workers have reported so far. */
static void take_reports(store_t *store)
{
    for (peer_t *worker = LIST_FIRST(&store->workers), *next; worker; worker = next) {
        next = LIST_NEXT(worker, link);
        serve_worker(store, worker);
    }
}

/* Drops a name on one device, or with "" on all, and tells their workers. */
static dev_status_t drop_name(store_t *store, const user_t *user, const char *name,
                              const char *device, dev_error_t *err)
{
    size_t first, count;
    DEV_TRY(registry_find_to_drop(&store->registry, user, name, device, &first, &count, err));
    for (; count > 0; count--)
        DEV_TRY(drop_at(store, first, user, err));
    return DEV_OK;
}

static void close_workers(store_t *store)
{
    for (peer_t *worker = LIST_FIRST(&store->workers), *next; worker; worker = next) {
        next = LIST_NEXT(worker, link);
        close_worker(store, worker);
    }
}

/* ---- The front, and the thread ---- */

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

static void serve_front(store_t *store, store_request_t *request)
{
    const store_cursor_t *about = &request->about;
    take_reports(store);
    if (request->kind == STORE_CONNECT) {
        add_worker(store, about->device, request->socket);
        free(request);
        return;
    }
    request->error.status = DEV_OK;
    if (request->kind == STORE_DROP) {
        drop_name(store, &request->user, about->name, about->device, &request->error);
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
        struct epoll_event event; /* one at a time, since serving it may end any peer */
        store_request_t *request;
        if (epoll_wait(store->poller, &event, 1, dev_ms_until(trim_ns)) != 1)
            continue;
        peer_t *peer = event.data.ptr;
        if (peer && peer->worker)
            serve_connection(store, peer);
        else if (peer)
            serve_worker(store, peer);
        else if ((request = request_queue_take(&store->submitted)))
            serve_front(store, request);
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
    if (epoll_ctl(store->poller, EPOLL_CTL_ADD, store->submitted.wakeup,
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
    store->poller = epoll_create1(EPOLL_CLOEXEC);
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
    close_workers(self);
    registry_close(&self->registry);
    blob_index_close(&self->blobs);
    folder_close(&self->folder);
    queue_close(&self->submitted);
    queue_close(&self->done);
    close(self->poller);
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
