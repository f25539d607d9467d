#include "server/store/service.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/log.h"
#include "server/store/send_queue.h"

/* A worker, or one of its connections. */
struct peer {
    send_queue_t queue;
    LIST_ENTRY(peer) link;

    char device[MAX_DEVICE_NAME + 1];
    LIST_HEAD(, peer) connections;

    peer_t *worker; /* NULL for a worker */
    user_t user;
    hold_t hold, hold_before_claim;
    reservation_t reservation;
};

static peer_t *open_peer(service_t *service, int socket)
{
    peer_t *peer = calloc(1, sizeof *peer);
    if (peer && send_queue_open(&peer->queue, socket, service->poller, peer))
        return peer;
    close(socket);
    free(peer);
    return NULL;
}

static void close_peer(service_t *service, peer_t *peer)
{
    blob_index_t *blobs = service->registry->blobs;
    blob_index_commit(blobs, &peer->hold, &peer->reservation, false);
    blob_index_release(blobs, &peer->hold_before_claim);
    blob_index_release(blobs, &peer->hold);
    send_queue_close(&peer->queue);
    LIST_REMOVE(peer, link);
    free(peer);
}

static void close_worker(service_t *service, peer_t *worker)
{
    for (peer_t *peer = LIST_FIRST(&worker->connections), *next; peer; peer = next) {
        next = LIST_NEXT(peer, link);
        close_peer(service, peer);
    }
    registry_lose_device(service->registry, worker->device);
    close_peer(service, worker);
}

static peer_t *worker_of(const service_t *service, const char *device)
{
    peer_t *worker;
    LIST_FOREACH (worker, &service->workers, link)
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

static dev_status_t drop_at(service_t *service, size_t index, const user_t *user, dev_error_t *err)
{
    const published_t *module = service->registry->modules[index];
    const record_head_t about = module->about;
    store_event_t event = event_of(EVENT_DROPPED, module);
    DEV_TRY(registry_drop(service->registry, index, err));
    notify(worker_of(service, about.device), event);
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
    *err = owner->last_failure;
    return err->status;
}

/* A move's source goes only once its target is as durable, so a kill leaves the name on one device
 * or on both. */
static void announce(service_t *service, peer_t *peer, const publish_request_t *asked,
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
    if (from[0] && drop_at(service, registry_seek(service->registry, about->name, from),
                           &peer->user, &event.error) != DEV_OK)
        dev_error_prefix(&event.error,
                         "it is now on %s, but could not be dropped from %s: ", about->device,
                         from);
    notify(peer->worker, event);
}

static dev_status_t publish(service_t *service, peer_t *peer, blob_request_t *request,
                            blob_reply_t *reply)
{
    registry_t *registry = service->registry;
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
    announce(service, peer, asked, module);
    return DEV_OK;
}

/* ---- Connections ---- */

static void serve_request(service_t *service, peer_t *peer, blob_request_t *request,
                          blob_reply_t *reply)
{
    blob_index_t *blobs = service->registry->blobs;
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
        claim(service->registry, peer, &request->publish, reply);
        break;
    case REQUEST_PUBLISH:
        publish(service, peer, request, reply);
        break;
    }
}

static void serve_connection(service_t *service, peer_t *peer)
{
    blob_request_t request;
    blob_reply_t reply;
    ssize_t size =
        dev_fd_receive(peer->queue.socket, &request, sizeof request, NULL, 0, MSG_DONTWAIT);
    send_queue_flush(&peer->queue);
    if (size == DEV_FD_WOULD_BLOCK)
        return;
    if (size == DEV_FD_CLOSED || request.count > REQUEST_MAX_KEYS) {
        close_peer(service, peer);
        return;
    }
    serve_request(service, peer, &request, &reply);
    send_queue_send(&peer->queue, &reply,
                    offsetof(blob_reply_t, places) + request.count * sizeof(place_t));
}

static void add_connection(service_t *service, peer_t *worker, const user_t *user, int socket)
{
    blob_index_t *blobs = service->registry->blobs;
    const int *packs = &blobs->folder->packs;
    peer_t *peer = socket >= 0 ? open_peer(service, socket) : NULL;
    if (!peer)
        return;
    peer->worker = worker;
    peer->user = *user;
    LIST_INSERT_HEAD(&worker->connections, peer, link);
    if (!(peer->hold.user = blob_index_user(blobs, user->name)) ||
        dev_fd_send(socket, "", 1, packs, *packs >= 0, MSG_DONTWAIT) <= 0)
        close_peer(service, peer);
}

/* ---- Workers ---- */

static void serve_worker(service_t *service, peer_t *worker)
{
    report_t report;
    int socket;
    ssize_t size;
    send_queue_flush(&worker->queue);
    while ((size = dev_fd_receive(worker->queue.socket, &report, sizeof report, &socket, 1,
                                  MSG_DONTWAIT)) > 0) {
        published_t *module = registry_find_version(service->registry, report.version);
        if (report.kind == REPORT_CONNECT)
            add_connection(service, worker, &report.user, socket);
        else if (module && report.kind == REPORT_RESTORING)
            registry_begin_restore(module);
        else if (module && report.kind == REPORT_RESTORED)
            registry_end_restore(module, &report.error);
        else if (module)
            registry_count_session(module, report.user.name, report.change);
    }
    if (size == DEV_FD_CLOSED)
        close_worker(service, worker);
}

void service_add_worker(service_t *service, const char *device, int socket)
{
    peer_t *worker = worker_of(service, device);
    if (worker)
        close_worker(service, worker);
    if (!(worker = open_peer(service, socket)))
        return;
    snprintf(worker->device, sizeof worker->device, "%s", device);
    LIST_INSERT_HEAD(&service->workers, worker, link);
    for (size_t i = 0; i < service->registry->count; i++) {
        published_t *module = service->registry->modules[i];
        if (strcmp(module->about.device, device) != 0)
            continue;
        store_event_t event = event_of(EVENT_RESTORE, module);
        registry_offer_restore(module, &event.error);
        notify(worker, event);
    }
    notify(worker, (store_event_t){.kind = EVENT_UP_TO_DATE});
}

void service_on_input(service_t *service, peer_t *peer)
{
    if (peer->worker)
        serve_connection(service, peer);
    else
        serve_worker(service, peer);
}

void service_take_reports(service_t *service)
{
    for (peer_t *worker = LIST_FIRST(&service->workers), *next; worker; worker = next) {
        next = LIST_NEXT(worker, link);
        serve_worker(service, worker);
    }
}

dev_status_t service_drop(service_t *service, const user_t *user, const char *name,
                          const char *device, dev_error_t *err)
{
    size_t first, count;
    DEV_TRY(registry_find_to_drop(service->registry, user, name, device, &first, &count, err));
    for (; count > 0; count--)
        DEV_TRY(drop_at(service, first, user, err));
    return DEV_OK;
}

void service_close(service_t *service)
{
    for (peer_t *worker = LIST_FIRST(&service->workers), *next; worker; worker = next) {
        next = LIST_NEXT(worker, link);
        close_worker(service, worker);
    }
}
