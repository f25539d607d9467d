/* A module in its worker: a manifest, and storage for each entry that is not tied. Handles,
 * published names and loads each hold a reference. A tensor holds only its own storage. */
#ifndef DEV_SERVER_WORKER_MODULES_MODULE_H
#define DEV_SERVER_WORKER_MODULES_MODULE_H

#include "proto/wire/manifest.h"
#include "server/store/format.h"
#include "server/worker/memory/storage.h"

/* Where an entry's bytes are. */
typedef struct {
    storage_t *storage;      /* NULL for a tied entry */
    uint32_t stacked, place; /* it is one of that many in the storage; or 0, if it has all of it */
} holding_t;

typedef struct {
    dev_manifest_t manifest;
    holding_t *holdings;  /* by entry. Only a published module has stacks */
    size_t holding_count; /* the entries that module_allocate() has allocated */
    /* Whose blobs its hashes name. That is its creator, unless it is a copy of another's. */
    char blob_owner[MAX_USER_NAME + 1];
    account_t *account; /* that it and its storages are charged to */
    bool published;     /* now or ever: others may be using it, so it never changes again */

    /* Private. */
    size_t references, holding_capacity;
    size_t footprint; /* the host memory that `account` is charged */
    char *document;
    size_t document_size;
} module_t;

/* An empty one, whose memory will be charged to `account`. */
dev_status_t module_create(account_t *account, module_t **out_module, dev_error_t *err);
module_t *module_retain(module_t *module);
void module_release(module_t **module);

/* Gives storage to the entries that have been added to the manifest since the last call. */
dev_status_t module_allocate(module_t *module, dev_error_t *err);

dev_status_t module_check_index(const module_t *module, uint64_t index, dev_error_t *err);

/* An entry, read-only. It holds no reference to the storage. */
tensor_t module_tensor(const module_t *module, size_t index);

/* The key of an entry's blob. Its size is 0 if the entry is tied or empty. */
blob_key_t module_key(const module_t *module, size_t index);

/* For a message. */
dev_text_t module_entry_name(const module_t *module, size_t index);

/* The user to whom it is charged. */
const char *module_owner(const module_t *module);

/* Marks it as published, and the first time moves its charge to that user. */
void module_publish(module_t *module, const char *owner);

/* The packed manifest of a published module, without the hashes, if the reader has room for it.
 * The caller frees it. */
dev_status_t module_document(module_t *module, const account_t *reader, char **out_bytes,
                             size_t *out_size, dev_error_t *err);

#endif
