#include "server/store/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/wire/wire.h"

/* A module that ends its worker each time that it is restored must not keep the device down. */
#define MAX_RESTORES 3

size_t registry_seek(const registry_t *registry, const char *name, const char *device)
{
    size_t low = 0, high = registry->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const record_head_t *about = &registry->modules[middle]->about;
        int order = strcmp(about->name, name);
        if ((order ? order : strcmp(about->device, device)) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The module at that index, if it has that name and, unless that is "", that device. */
static published_t *named_at(const registry_t *registry, size_t index, const char *name,
                             const char *device)
{
    published_t *module = index < registry->count ? registry->modules[index] : NULL;
    return module && strcmp(module->about.name, name) == 0 &&
                   (!device[0] || strcmp(module->about.device, device) == 0)
               ? module
               : NULL;
}

static published_t *find(const registry_t *registry, const char *name, const char *device)
{
    return named_at(registry, registry_seek(registry, name, device), name, device);
}

published_t *registry_find_version(const registry_t *registry, uint64_t version)
{
    for (size_t i = 0; i < registry->count; i++)
        if (registry->modules[i]->version == version)
            return registry->modules[i];
    return NULL;
}

/* Also makes room for it in the list. */
static published_t *create(registry_t *registry, const record_head_t *about)
{
    published_t **modules = realloc(registry->modules, (registry->count + 1) * sizeof *modules);
    if (!modules)
        return NULL;
    registry->modules = modules;
    published_t *module = calloc(1, sizeof *module);
    if (module)
        *module = (published_t){.about = *about, .version = ++registry->last_version};
    return module;
}

static void destroy(registry_t *registry, published_t *module)
{
    if (module->record_bytes)
        blob_index_refund(registry->blobs, module->hold.user, module->record_bytes);
    blob_index_release(registry->blobs, &module->hold);
    free(module->attachers);
    free(module);
}

static void remove_at(registry_t *registry, size_t index)
{
    published_t **at = &registry->modules[index];
    destroy(registry, *at);
    memmove(at, at + 1, (--registry->count - index) * sizeof *at);
}

static void insert(registry_t *registry, published_t *module)
{
    size_t index = registry_seek(registry, module->about.name, module->about.device);
    if (named_at(registry, index, module->about.name, module->about.device))
        remove_at(registry, index);
    published_t **at = &registry->modules[index];
    memmove(at + 1, at, (registry->count++ - index) * sizeof *at);
    *at = module;
}

/* ---- Records ---- */

static dev_status_t write_record(blob_index_t *blobs, const record_head_t *about,
                                 const hold_t *hold, bool *out_renamed, dev_error_t *err)
{
    if (hold->count > RECORD_MAX_KEYS)
        return dev_fail(err, DEV_ERR_LIMIT, "it has more than %zu blobs", RECORD_MAX_KEYS);
    size_t size = record_bytes(hold->count);
    record_t *record = malloc(size);
    if (!record)
        return dev_out_of_memory(err);
    record->head = *about;
    record->head.count = hold->count;
    for (size_t i = 0; i < hold->count; i++)
        record->keys[i] = hold->entries[i]->key;
    record_seal(record);
    int error;
    do
        error = folder_replace(blobs->folder->modules,
                               record_file_name(about->name, about->device).text, record, size,
                               out_renamed);
    while (disk_is_full(error) && !*out_renamed && blob_index_evict(blobs, size));
    free(record);
    return error ? folder_refuse(blobs->folder, "write in", error, err) : DEV_OK;
}

static dev_status_t remove_record(const folder_t *folder, const record_head_t *about,
                                  dev_error_t *err)
{
    int error =
        folder->modules < 0
            ? 0
            : folder_remove(folder->modules, record_file_name(about->name, about->device).text);
    if (error)
        return dev_fail(err, DEV_ERR_SYSTEM,
                        "the kept module \"%s\" on %s would come back at the next start, since its "
                        "record cannot be removed from %.500s: %s",
                        about->name, about->device, folder->path, strerror(error));
    return DEV_OK;
}

/* If the write fails after its rename, the name gets back what it had. If that fails too, the next
 * start may find either record, so the blobs of both stay. */
static dev_status_t replace_record(registry_t *registry, const record_head_t *about, uint64_t share,
                                   const hold_t *hold, dev_error_t *err)
{
    blob_index_t *blobs = registry->blobs;
    bool renamed = false;
    DEV_TRY(blob_index_make_room(blobs, hold->user, share, record_bytes(hold->count), err));
    dev_status_t status = write_record(blobs, about, hold, &renamed, err);
    if (status == DEV_OK || !renamed)
        return status;
    dev_error_t ignored;
    const published_t *old = find(registry, about->name, about->device);
    if (!old || old->durability != DURABILITY_KEPT)
        remove_record(blobs->folder, about, &ignored);
    else if (write_record(blobs, &old->about, &old->hold, &renamed, &ignored) != DEV_OK)
        blob_index_copy_hold(blobs, &registry->unknown_records, hold);
    return status;
}

static void mark_kept(registry_t *registry, published_t *module)
{
    module->durability = DURABILITY_KEPT;
    module->record_bytes = record_bytes(module->hold.count);
    blob_index_charge(registry->blobs, module->hold.user, module->record_bytes);
}

/* Returns 0 or an errno, as does the next. */
static int add_kept(registry_t *registry, const record_t *record)
{
    published_t *module = create(registry, &record->head);
    if (!module)
        return ENOMEM;
    module->state = MODULE_FAILED;
    snprintf(module->detail, sizeof module->detail,
             "the daemon does not serve %s: start it with that --device, or drop the module",
             record->head.device);
    bool held = (module->hold.user = blob_index_user(registry->blobs, record->head.owner));
    for (size_t i = 0; held && i < record->head.count; i++)
        held = blob_index_hold(registry->blobs, &module->hold, &record->keys[i]);
    if (!held) {
        destroy(registry, module);
        return ENOMEM;
    }
    mark_kept(registry, module);
    insert(registry, module);
    return 0;
}

/* ENODATA is for one that is damaged. */
static int read_record_file(registry_t *registry, int file, uint64_t size, const char *file_name)
{
    if (size < record_bytes(0) || size > record_bytes(RECORD_MAX_KEYS))
        return ENODATA;
    record_t *record = malloc(size);
    int error = record ? dev_file_read_at(file, record, size, 0) : ENOMEM;
    if (!error)
        error = record_valid(record, size) &&
                        strcmp(file_name,
                               record_file_name(record->head.name, record->head.device).text) == 0
                    ? add_kept(registry, record)
                    : ENODATA;
    free(record);
    return error;
}

static void note_unreadable(registry_t *registry, const char *file_name, int error)
{
    registry->has_unreadable = true;
    log_line(LOG_WARNING,
             "cannot read %s/modules/%s: %s. A kept module may be missing, so nothing that the "
             "store has now will be evicted: mend that, and start the daemon again",
             registry->blobs->folder->path, file_name, strerror(error));
}

static void read_record(void *context, const char *file_name)
{
    registry_t *registry = context;
    const folder_t *folder = registry->blobs->folder;
    if (!is_record_file_name(file_name))
        return;
    uint64_t size = 0;
    int file = file_open(folder->modules, file_name, O_RDONLY, &size);
    int error = file < 0 ? errno : read_record_file(registry, file, size, file_name);
    if (file >= 0)
        close(file);
    if (error == ENODATA)
        log_line(LOG_WARNING,
                 "%s/modules/%s is damaged, so a kept module is missing: load it again, or delete "
                 "the file",
                 folder->path, file_name);
    else if (error)
        note_unreadable(registry, file_name, error);
}

void registry_open(registry_t *registry, blob_index_t *blobs)
{
    registry->blobs = blobs;
    unlinkat(blobs->folder->modules, FOLDER_DRAFT, 0);
    int error = folder_list(blobs->folder->modules, read_record, registry);
    if (error)
        note_unreadable(registry, "", error);
    if (registry->has_unreadable)
        blob_index_hold_all(blobs, &registry->unknown_records);
}

void registry_close(registry_t *registry)
{
    while (registry->count)
        remove_at(registry, registry->count - 1);
    free(registry->modules);
    blob_index_release(registry->blobs, &registry->unknown_records);
}

/* ---- Publishing and dropping ---- */

static dev_status_t require_owner(const published_t *module, const user_t *user, const char *verb,
                                  dev_error_t *err)
{
    if (user->admin || strcmp(module->about.owner, user->name) == 0)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_DENIED,
                    "the module \"%s\" belongs to %s, so %s may not %s: only its owner or an admin "
                    "may",
                    module->about.name, module->about.owner, user->name, verb);
}

/* A manifest has the hash of every entry. */
static bool same_module(const record_head_t *a, const record_head_t *b)
{
    return memcmp(&a->manifest, &b->manifest, sizeof a->manifest) == 0;
}

static dev_status_t check_move(const registry_t *registry, const record_head_t *about,
                               const publish_options_t *options, dev_error_t *err)
{
    const published_t *source = find(registry, about->name, options->from);
    const published_t *target = find(registry, about->name, about->device);
    if (!source)
        return dev_fail(
            err, DEV_ERR_NOT_FOUND,
            "no module \"%s\" is published on %s to move from: see 'devctl module list'",
            about->name, options->from);
    if (source == target)
        return dev_fail(err, DEV_ERR_INVALID, "the module \"%s\" is on %s already", about->name,
                        about->device);
    if (!same_module(&source->about, about))
        return dev_fail(err, DEV_ERR_MISMATCH,
                        "the module \"%s\" on %s is not the one that was copied to %s, so nothing "
                        "has moved. If it was replaced meanwhile, move it again",
                        about->name, options->from, about->device);
    if (target && !options->replace && !same_module(&target->about, about))
        return dev_fail(err, DEV_ERR_DENIED,
                        "%s has a different module \"%s\", so nothing has moved: drop that one, or "
                        "ask to replace it, as with devctl's --replace",
                        about->device, about->name);
    return DEV_OK;
}

dev_status_t registry_claim(const registry_t *registry, const user_t *user, record_head_t *module,
                            const publish_options_t *options, dev_error_t *err)
{
    const published_t *namesake = find(registry, module->name, "");
    if (namesake)
        DEV_TRY(require_owner(namesake, user, "publish under that name", err));
    memcpy(module->owner, namesake ? namesake->about.owner : user->name, sizeof module->owner);
    if (options->from[0])
        return check_move(registry, module, options, err);
    size_t owned = 0;
    for (size_t i = 0; i < registry->count; i++)
        owned += strcmp(registry->modules[i]->about.owner, module->owner) == 0;
    if (owned >= MAX_USER_MODULES && !find(registry, module->name, module->device))
        return dev_fail(err, DEV_ERR_LIMIT, "%s has the most published modules, %d: drop one",
                        module->owner, MAX_USER_MODULES);
    return DEV_OK;
}

/* A record that could not be read at the start counts as a kept module. */
static durability_t durability_on(const registry_t *registry, const char *name, const char *device)
{
    if (folder_has(registry->blobs->folder->modules, record_file_name(name, device).text))
        return DURABILITY_KEPT;
    const published_t *module = find(registry, name, device);
    return module ? module->durability : DURABILITY_VOLATILE;
}

durability_t registry_least_durability(const registry_t *registry, const record_head_t *about,
                                       const publish_options_t *options)
{
    if (options->keep)
        return DURABILITY_KEPT;
    durability_t replaced = durability_on(registry, about->name, about->device);
    durability_t moved = options->from[0] ? durability_on(registry, about->name, options->from)
                                          : DURABILITY_VOLATILE;
    return DEV_MAX(replaced, moved);
}

dev_status_t registry_publish(registry_t *registry, const record_head_t *about, durability_t least,
                              uint64_t share, hold_t *hold, const dev_error_t *why_volatile,
                              const published_t **out_module, dev_error_t *err)
{
    published_t *module = create(registry, about);
    if (!module)
        return dev_out_of_memory(err);
    bool keep = least == DURABILITY_KEPT;
    dev_status_t status = DEV_OK;
    if (why_volatile && least != DURABILITY_VOLATILE)
        status = dev_error_pass(err, why_volatile);
    else if (keep)
        status = replace_record(registry, about, share, hold, err);
    if (status != DEV_OK) {
        destroy(registry, module);
        return dev_error_prefix(err, "cannot %s the module \"%s\", so the name stays as it was: ",
                                keep ? "keep" : "store", about->name);
    }
    if (why_volatile) {
        snprintf(module->detail, sizeof module->detail, "%s", why_volatile->message);
    } else {
        module->durability = DURABILITY_STORED;
        module->hold = *hold;
        *hold = (hold_t){.user = hold->user};
    }
    if (keep)
        mark_kept(registry, module);
    insert(registry, module);
    *out_module = module;
    return DEV_OK;
}

dev_status_t registry_find_to_drop(const registry_t *registry, const user_t *user, const char *name,
                                   const char *device, size_t *out_first, size_t *out_count,
                                   dev_error_t *err)
{
    size_t first = registry_seek(registry, name, device), count = 0;
    while (named_at(registry, first + count, name, device))
        count++;
    if (!count)
        return dev_fail(err, DEV_ERR_NOT_FOUND,
                        "no module \"%s\" is published on %s: see 'devctl module list'", name,
                        device[0] ? device : "this node");
    *out_first = first;
    *out_count = count;
    return require_owner(registry->modules[first], user, "drop it", err);
}

dev_status_t registry_drop(registry_t *registry, size_t index, dev_error_t *err)
{
    DEV_TRY(remove_record(registry->blobs->folder, &registry->modules[index]->about, err));
    remove_at(registry, index);
    return DEV_OK;
}

/* ---- Workers ---- */

static log_subject_t subject_of(const published_t *module)
{
    const record_head_t *about = &module->about;
    return (log_subject_t){.device = about->device, .user = about->owner, .module = about->name};
}

static void mark_restoring(published_t *module)
{
    module->state = MODULE_RESTORING;
    module->detail[0] = '\0';
}

void registry_lose_device(registry_t *registry, const char *device)
{
    for (size_t i = registry->count; i-- > 0;) {
        published_t *module = registry->modules[i];
        if (strcmp(module->about.device, device) != 0)
            continue;
        if (module->durability == DURABILITY_VOLATILE) {
            log_about(subject_of(module), LOG_INFO,
                      "the volatile module \"%s\" went with the worker of %s", module->about.name,
                      device);
            remove_at(registry, i);
            continue;
        }
        mark_restoring(module);
        module->attacher_count = 0;
    }
}

void registry_offer_restore(published_t *module, dev_error_t *out_refusal)
{
    if (module->restores < MAX_RESTORES) {
        mark_restoring(module);
        return;
    }
    dev_error_set(out_refusal, DEV_ERR_NOT_FOUND, "%d workers in a row ended while restoring it",
                  MAX_RESTORES);
    registry_end_restore(module, out_refusal);
}

void registry_begin_restore(published_t *module)
{
    module->restores++;
    mark_restoring(module);
}

void registry_end_restore(published_t *module, const dev_error_t *outcome)
{
    module->restores = 0;
    module->state = outcome->status == DEV_OK ? MODULE_READY : MODULE_FAILED;
    if (module->state == MODULE_READY)
        return;
    snprintf(module->detail, sizeof module->detail, "%s", outcome->message);
    if (log_ration_take(&module->failures, "failed restores"))
        log_about(subject_of(module), LOG_WARNING, "cannot restore the module \"%s\" on %s: %s",
                  module->about.name, module->about.device, module->detail);
}

void registry_count_session(published_t *module, const char *user, int change)
{
    size_t i = 0, count = module->attacher_count;
    while (i < count && strcmp(module->attachers[i].user, user) < 0)
        i++;
    if (i == count || strcmp(module->attachers[i].user, user) != 0) {
        attacher_t *grown =
            change > 0 ? realloc(module->attachers, (count + 1) * sizeof *grown) : NULL;
        if (!grown)
            return;
        module->attachers = grown;
        memmove(&grown[i + 1], &grown[i], (module->attacher_count++ - i) * sizeof *grown);
        grown[i].sessions = 0;
        snprintf(grown[i].user, sizeof grown[i].user, "%s", user);
    }
    attacher_t *at = &module->attachers[i];
    if ((at->sessions += change) == 0)
        memmove(at, at + 1, (--module->attacher_count - i) * sizeof *at);
}

/* ---- Listing ---- */

/* A page resumes from a name, not a number, so a module that is dropped meanwhile hides no other.
 * One with many users continues on the next page. */

#define ROW_USERS 256
#define ROW_BYTES 160 /* but for its strings */

typedef struct {
    const published_t *module;
    size_t first_user, user_count;
} row_t;

static row_t row_of(const published_t *module, const char *after_user)
{
    size_t first = 0;
    while (after_user && first < module->attacher_count &&
           strcmp(module->attachers[first].user, after_user) <= 0)
        first++;
    return (row_t){module, first, DEV_MIN(module->attacher_count - first, ROW_USERS)};
}

static bool is_cut(row_t row)
{
    return row.first_user + row.user_count < row.module->attacher_count;
}

static size_t row_bytes(row_t row)
{
    return ROW_BYTES + sizeof row.module->about + strlen(row.module->detail) +
           row.user_count * sizeof(attacher_t);
}

static void pack_row(row_t row, dev_writer_t *answer)
{
    static const char *const states[] = {"ready", "restoring", "failed"};
    static const char *const durabilities[] = {"volatile", "stored", "kept"};
    const published_t *module = row.module;
    size_t sessions = 0;
    for (size_t i = 0; i < module->attacher_count; i++)
        sessions += module->attachers[i].sessions;
    msgpack_pack_map(&answer->packer, 10);
    dev_writer_key_string(answer, "name", module->about.name);
    dev_writer_key_string(answer, "device", module->about.device);
    dev_writer_key_string(answer, "owner", module->about.owner);
    dev_writer_key_string(answer, "state", states[module->state]);
    dev_writer_key_string(answer, "durability", durabilities[module->durability]);
    dev_writer_key_string(answer, "detail", module->detail);
    dev_writer_key_integer(answer, "tensors", module->about.tensors);
    dev_writer_key_integer(answer, "bytes", module->about.bytes);
    dev_writer_key_integer(answer, "sessions", sessions);
    dev_writer_string(answer, "users");
    msgpack_pack_array(&answer->packer, row.user_count);
    for (size_t i = 0; i < row.user_count; i++)
        dev_writer_string(answer, module->attachers[row.first_user + i].user);
}

void registry_list(const registry_t *registry, const store_cursor_t *after, dev_writer_t *answer)
{
    row_t rows[DEV_MAX_BODY / (ROW_BYTES + sizeof(record_head_t))];
    size_t count = 0, bytes = ROW_BYTES, next = registry_seek(registry, after->name, after->device);
    bool more = false;
    for (; next < registry->count && !more; next++) {
        const published_t *module = registry->modules[next];
        bool begun = strcmp(module->about.name, after->name) == 0 &&
                     strcmp(module->about.device, after->device) == 0;
        row_t row = row_of(module, begun ? after->user : NULL);
        if (begun && !row.user_count)
            continue;
        more = (bytes += row_bytes(row)) > DEV_MAX_BODY;
        if (more)
            break;
        rows[count++] = row;
        more = is_cut(row);
    }
    msgpack_pack_map(&answer->packer, 2);
    dev_writer_key_integer(answer, "more", more);
    dev_writer_string(answer, "modules");
    msgpack_pack_array(&answer->packer, count);
    for (size_t i = 0; i < count; i++)
        pack_row(rows[i], answer);
}
