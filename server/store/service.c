#include "server/store/service.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/log.h"
#include "server/store/post.h"

/* A worker, or one of its lines. */
struct peer {
    postbox_t box;
    LIST_ENTRY(peer) link;

    char device[MAX_DEVICE_NAME + 1];
    LIST_HEAD(, peer) lines;

    peer_t *worker; /* NULL for a worker */
    user_t user;
    hold_t hold;
    reservation_t reservation;
};

static peer_t *open_peer(service_t *service, int socket)
{
    dev_error_t ignored;
    peer_t *peer = calloc(1, sizeof *peer);
    if (!peer)
        close(socket);
    else if (postbox_open(&peer->box, socket, service->poller, peer, &ignored) == DEV_OK)
        return peer;
    free(peer);
    return NULL;
}

static void close_peer(service_t *service, peer_t *peer)
{
    catalog_commit(service->names->catalog, &peer->hold, &peer->reservation, false);
    catalog_release(service->names->catalog, &peer->hold);
    postbox_close(&peer->box);
    LIST_REMOVE(peer, link);
    free(peer);
}

static void close_worker(service_t *service, peer_t *worker)
{
    for (peer_t *line = LIST_FIRST(&worker->lines), *next; line; line = next) {
        next = LIST_NEXT(line, link);
        close_peer(service, line);
    }
    names_lose_device(service->names, worker->device);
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

static notice_t notice_of(notice_kind_t kind, const published_t *module)
{
    notice_t notice = {.kind = kind,
                       .version = module->version,
                       .durability = module->durability,
                       .manifest = module->about.manifest};
    memcpy(notice.name, module->about.name, sizeof notice.name);
    memcpy(notice.owner, module->about.owner, sizeof notice.owner);
    dev_error_set(&notice.error, DEV_OK, "%s", module->detail);
    return notice;
}

static void notify(peer_t *worker, notice_t notice)
{
    if (worker)
        postbox_send(&worker->box, &notice, sizeof notice);
}

static dev_status_t drop_at(service_t *service, size_t index, const user_t *user, dev_error_t *err)
{
    const published_t *module = service->names->modules[index];
    const record_head_t about = module->about;
    notice_t notice = notice_of(NOTICE_DROPPED, module);
    DEV_TRY(names_drop(service->names, index, err));
    notify(worker_of(service, about.device), notice);
    log_about((log_subject_t){.device = about.device, .user = user->name, .module = about.name},
              LOG_INFO, "%s dropped the module \"%s\" on %s", user->name, about.name, about.device);
    return DEV_OK;
}

/* ---- Lines ---- */

static void find_places(catalog_t *catalog, peer_t *line, const errand_t *errand,
                        outcome_t *outcome)
{
    size_t hits = 0;
    for (size_t i = 0; i < errand->count; i++) {
        outcome->places[i] =
            catalog_find(catalog, &line->hold, &errand->keys[i], errand->kind == ERRAND_FETCH);
        hits += outcome->places[i].pack != 0;
        if (!outcome->places[i].pack && errand->kind == ERRAND_FIND)
            catalog_pin(catalog, &line->hold, &errand->keys[i]);
    }
    if (errand->kind == ERRAND_ASK) {
        catalog->hits += hits;
        catalog->misses += errand->count - hits;
    }
}

/* The owner's share does not bind an admin who replaces or moves their module. */
static uint64_t share_of(const peer_t *line)
{
    return strcmp(line->hold.shelf->user, line->user.name) == 0 ? line->user.limits.user_store : 0;
}

static uint64_t reserve(catalog_t *catalog, peer_t *line, uint64_t bytes)
{
    catalog_commit(catalog, &line->hold, &line->reservation, false);
    catalog_reserve(catalog, line->hold.shelf, share_of(line), bytes, &line->reservation);
    return line->reservation.number;
}

static dev_status_t claim(names_t *names, peer_t *line, errand_t *errand, dev_error_t *err)
{
    record_head_t *module = &errand->module;
    memcpy(module->device, line->worker->device, sizeof module->device);
    return names_claim(names, &line->user, module, &errand->options, err);
}

static dev_status_t work_for_owner(names_t *names, peer_t *line, errand_t *errand,
                                   outcome_t *outcome)
{
    const record_head_t *module = &errand->module;
    DEV_TRY(claim(names, line, errand, &outcome->error));
    shelf_t *shelf = catalog_shelf(names->catalog, module->owner);
    if (!shelf)
        return dev_out_of_memory(&outcome->error);
    catalog_release(names->catalog, &line->hold);
    line->hold.shelf = shelf;
    memcpy(outcome->owner, module->owner, sizeof outcome->owner);
    return DEV_OK;
}

/* Fails unless the line holds all of its module. Sets *out_has_room if the rest would fit. */
static dev_status_t require_blobs(catalog_t *catalog, peer_t *line, const errand_t *errand,
                                  bool *out_has_room, dev_error_t *err)
{
    shelf_t *shelf = line->hold.shelf;
    if (errand->error)
        return folder_refuse(catalog->folder, "write in", errand->error, err);
    uint64_t absent_bytes = catalog_settle(catalog, &line->hold);
    if (!absent_bytes && !errand->incomplete && catalog->folder->packs >= 0)
        return DEV_OK;
    DEV_TRY(catalog_make_room(catalog, shelf, share_of(line), absent_bytes, err));
    *out_has_room = true;
    if (shelf->trouble.status == DEV_OK)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "some of its blobs were evicted or damaged after the load: load it again");
    *err = shelf->trouble;
    return err->status;
}

/* Returns the notice for the worker. */
static notice_t try_to_publish(names_t *names, peer_t *line, const errand_t *errand,
                               durability_t least)
{
    const record_head_t *about = &errand->module;
    notice_t refusal = {.kind = NOTICE_REFUSED};
    dev_error_t lack;
    bool has_room = false;
    bool whole = require_blobs(names->catalog, line, errand, &has_room, &lack) == DEV_OK;
    if (has_room && errand->can_resupply) {
        line->hold.shelf->trouble.status = DEV_OK;
        refusal.kind = NOTICE_LACKING;
        memcpy(refusal.owner, about->owner, sizeof refusal.owner);
        return refusal;
    }
    const published_t *module;
    if (names_publish(names, about, least, share_of(line), &line->hold, whole ? NULL : &lack,
                      &module, &refusal.error) != DEV_OK)
        return refusal;
    log_about(
        (log_subject_t){.device = about->device, .user = line->user.name, .module = about->name},
        whole ? LOG_INFO : LOG_WARNING, "%s published the module \"%s\" on %s%s%s", line->user.name,
        about->name, about->device, whole ? "" : ", as volatile: ", module->detail);
    return notice_of(NOTICE_PUBLISHED, module);
}

/* A notice answers, unless the outcome is an error or `must_keep`. A move's source goes only once
 * its target is as durable, so a kill leaves the name on one device or on both. */
static dev_status_t publish(service_t *service, peer_t *line, errand_t *errand, outcome_t *outcome)
{
    names_t *names = service->names;
    const record_head_t *about = &errand->module;
    const publish_options_t *options = &errand->options;
    DEV_TRY(claim(names, line, errand, &outcome->error));
    if (strcmp(about->owner, line->hold.shelf->user) != 0)
        return dev_fail(&outcome->error, DEV_ERR_DENIED,
                        "the name \"%s\" changed hands while it was being published: try again",
                        about->name);
    durability_t least = names_least_durability(names, about, options);
    if ((outcome->must_keep = least == DURABILITY_KEPT && !options->keep))
        return DEV_OK;
    notice_t notice = try_to_publish(names, line, errand, least);
    if (notice.kind == NOTICE_PUBLISHED && options->from[0] &&
        drop_at(service, names_seek(names, about->name, options->from), &line->user,
                &notice.error) != DEV_OK)
        dev_error_prefix(&notice.error,
                         "it is now on %s, but could not be dropped from %s: ", about->device,
                         options->from);
    notice.tag = errand->number;
    notify(line->worker, notice);
    return DEV_OK;
}

/* False if its outcome could not be sent. A line waits for each, so its socket has room. */
static bool run_errand(service_t *service, peer_t *line)
{
    catalog_t *catalog = service->names->catalog;
    errand_t *errand = &service->errand;
    outcome_t *outcome = &service->outcome;
    size_t fd_count = 0;
    memset(outcome, 0, offsetof(outcome_t, places));
    switch (errand->kind) {
    case ERRAND_FOLDER:
        fd_count = catalog->folder->packs >= 0;
        break;
    case ERRAND_ASK:
    case ERRAND_FIND:
    case ERRAND_FETCH:
        find_places(catalog, line, errand, outcome);
        break;
    case ERRAND_SIZES:
        for (size_t i = 0; i < errand->count; i++)
            outcome->places[i] =
                (place_t){shelf_may_have(line->hold.shelf, errand->keys[i].size), 0};
        break;
    case ERRAND_RESERVE:
        outcome->number = reserve(catalog, line, errand->number);
        break;
    case ERRAND_EVICT:
        outcome->number = catalog_evict(catalog, line->reservation.bytes);
        break;
    case ERRAND_COMMIT:
        if (errand->error)
            folder_refuse(catalog->folder, "write in", errand->error, &line->hold.shelf->trouble);
        catalog_commit(catalog, &line->hold, &line->reservation, errand->error);
        break;
    case ERRAND_COMPLAIN:
        catalog_complain(catalog, line->hold.shelf, &errand->keys[0], errand->number,
                         errand->error);
        break;
    case ERRAND_CLAIM:
        work_for_owner(service->names, line, errand, outcome);
        break;
    case ERRAND_PUBLISH:
        publish(service, line, errand, outcome);
        break;
    }
    return dev_fd_send(line->box.socket, outcome,
                       offsetof(outcome_t, places) + errand->count * sizeof(place_t),
                       &catalog->folder->packs, fd_count, MSG_DONTWAIT) > 0;
}

static void serve_line(service_t *service, peer_t *line)
{
    errand_t *errand = &service->errand;
    ssize_t result =
        dev_fd_receive(line->box.socket, errand, sizeof *errand, NULL, 0, MSG_DONTWAIT);
    if (result == DEV_FD_WOULD_BLOCK)
        return;
    if (result == DEV_FD_CLOSED || errand->count > ERRAND_MAX_KEYS || !run_errand(service, line))
        close_peer(service, line);
}

/* ---- Workers ---- */

static void add_line(service_t *service, peer_t *worker, const user_t *user, int socket)
{
    peer_t *line = socket >= 0 ? open_peer(service, socket) : NULL;
    if (!line)
        return;
    line->worker = worker;
    line->user = *user;
    LIST_INSERT_HEAD(&worker->lines, line, link);
    if (!(line->hold.shelf = catalog_shelf(service->names->catalog, user->name)))
        close_peer(service, line);
}

static void serve_worker(service_t *service, peer_t *worker)
{
    report_t report;
    int socket;
    ssize_t result;
    postbox_flush(&worker->box);
    while ((result = dev_fd_receive(worker->box.socket, &report, sizeof report, &socket, 1,
                                    MSG_DONTWAIT)) > 0) {
        published_t *module = names_find_version(service->names, report.version);
        if (report.kind == REPORT_LINE)
            add_line(service, worker, &report.user, socket);
        else if (module && report.kind == REPORT_RESTORING)
            names_begin_restore(module);
        else if (module && report.kind == REPORT_RESTORED)
            names_end_restore(module, &report.error);
        else if (module)
            names_count_session(module, report.user.name, report.change);
    }
    if (result == DEV_FD_CLOSED)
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
    for (size_t i = 0; i < service->names->count; i++) {
        published_t *module = service->names->modules[i];
        if (strcmp(module->about.device, device) != 0)
            continue;
        notice_t notice = notice_of(NOTICE_RESTORE, module);
        names_offer_restore(module, &notice.error);
        notify(worker, notice);
    }
    notify(worker, (notice_t){.kind = NOTICE_UP_TO_DATE});
}

void service_on_event(service_t *service, peer_t *peer)
{
    if (peer->worker)
        serve_line(service, peer);
    else
        serve_worker(service, peer);
}

void service_catch_up(service_t *service)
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
    DEV_TRY(names_select(service->names, user, name, device, &first, &count, err));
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
