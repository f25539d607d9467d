/* The published modules: whose each name is, which blobs it holds, and the records of those that
 * are kept. For the store's thread alone. */
#ifndef DEV_SERVER_STORE_REGISTRY_H
#define DEV_SERVER_STORE_REGISTRY_H

#include "proto/wire/codec.h"
#include "server/log.h"
#include "server/store/blob_index.h"
#include "server/store/store.h"

#define MAX_USER_MODULES 4096

typedef enum { MODULE_READY, MODULE_RESTORING, MODULE_FAILED } module_state_t;

typedef struct {
    char user[MAX_USER_NAME + 1];
    size_t sessions;
} attacher_t;

typedef struct {
    record_head_t about;
    uint64_t version;
    module_state_t state;
    durability_t durability;
    char detail[sizeof(dev_error_t)];
    unsigned restores;     /* that a worker began, since one last ended */
    log_ration_t failures; /* any client's attach may start another restore */
    hold_t hold;
    uint64_t record_bytes; /* that its owner is charged, if it is kept */
    attacher_t *attachers; /* by name */
    size_t attacher_count;
} published_t;

typedef struct {
    blob_index_t *blobs;
    published_t **modules; /* by name, then device */
    _Atomic size_t count;
    uint64_t last_version;
    bool has_unreadable;    /* a record could not be read, so it may name any blob that was there */
    hold_t unknown_records; /* the blobs of records that may be on the disk, and are not listed */
} registry_t;

/* Reads the records. Their modules count as failed until their device has a worker. */
void registry_open(registry_t *registry, blob_index_t *blobs);
void registry_close(registry_t *registry);

/* The index of the first module that is not before that name and device. */
size_t registry_seek(const registry_t *registry, const char *name, const char *device);

/* NULL if it has been dropped or replaced. */
published_t *registry_find_version(const registry_t *registry, uint64_t version);

/* Checks that `user` may publish that module, and fills in its owner. */
dev_status_t registry_claim(const registry_t *registry, const user_t *user, record_head_t *module,
                            const publish_options_t *options, dev_error_t *err);

/* A module must last as long as the one that it replaces, and as the one that it is moved from. */
durability_t registry_least_durability(const registry_t *registry, const record_head_t *about,
                                       const publish_options_t *options);

/* Publishes a claimed module, and takes over the hold unless there is a reason `why_volatile`. It
 * fails if the module cannot have the `least` durability. The record of one that is kept must fit
 * in its owner's `share`. A failure leaves the name as it was.
 */
dev_status_t registry_publish(registry_t *registry, const record_head_t *about, durability_t least,
                              uint64_t share, hold_t *hold, const dev_error_t *why_volatile,
                              const published_t **out_module, dev_error_t *err);

/* Finds the modules that a drop of that name means, on one device or with "" on all. */
dev_status_t registry_find_to_drop(const registry_t *registry, const user_t *user, const char *name,
                                   const char *device, size_t *out_first, size_t *out_count,
                                   dev_error_t *err);
dev_status_t registry_drop(registry_t *registry, size_t index, dev_error_t *err);

/* A device's worker has gone, and its volatile modules with it. */
void registry_lose_device(registry_t *registry, const char *device);

/* Sets *out_refusal if a new worker should not try to restore the module. */
void registry_offer_restore(published_t *module, dev_error_t *out_refusal);

void registry_begin_restore(published_t *module);

/* The error's status is DEV_OK if the module is back. */
void registry_end_restore(published_t *module, const dev_error_t *outcome);

void registry_count_session(published_t *module, const char *user, int change);

/* Packs a page of the answer to MODULES. `answer` has room for DEV_MAX_BODY bytes. */
void registry_list(const registry_t *registry, const store_cursor_t *after, dev_writer_t *answer);

#endif
