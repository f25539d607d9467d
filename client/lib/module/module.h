/* A session's modules, as the rest of the library sees them. Every call here is for a public call
 * that has entered the session. */
#ifndef DEV_CLIENT_MODULE_MODULE_H
#define DEV_CLIENT_MODULE_MODULE_H

#include "client/lib/checkpoint/state.h"
#include "client/lib/session/queue/queue.h"
#include "proto/wire/command.h"
#include "proto/wire/manifest.h"

/* How an entry came to its type. */
typedef struct {
    bool converted; /* the device quantised it, and so takes floats for it */
    dev_scale_rounding_t rounding;
} dev_conversion_t;

/* What the library knows of a module. Its entries are in the worker's order. */
typedef struct dev_remote {
    dev_state_t *state;            /* its entries' bytes can be read only while `reader` is set */
    dev_conversion_t *conversions; /* by entry */
    struct dev_module_reader *reader;
} dev_remote_t;

/* Picks a handle for a module that the worker is about to make. Until it is given a description,
 * only the calls below take it. */
dev_status_t dev_modules_reserve(dev_session_t *session, dev_module_t *out_module,
                                 dev_error_t *err);

/* Describes a reserved handle's module. */
dev_status_t dev_modules_describe(dev_session_t *session, dev_module_t module,
                                  const dev_manifest_t *manifest, dev_error_t *err);

/* Hands the description of a module of `from` to a reserved handle of `to`. It cannot fail. */
void dev_modules_hand_over(dev_session_t *from, dev_module_t old, dev_session_t *to,
                           dev_module_t new);

/* Frees a handle, reserved or described, on both ends, with any load that it stands for. It leaves
 * the thread's error alone. */
void dev_modules_discard(dev_session_t *session, dev_module_t *module);

dev_status_t dev_modules_find(dev_session_t *session, dev_module_t module,
                              dev_remote_t **out_remote, dev_error_t *err);

/* Queues the look-up of an entry. */
dev_status_t dev_modules_tensor(dev_session_t *session, dev_module_t module,
                                const dev_state_entry_t *entry, dev_tensor_t *out_tensor,
                                dev_error_t *err);

/* The source of a module's entries, from fetch.c. Its context is the dev_remote_t. */
dev_entry_reader_t dev_modules_read;

/* ---- Progress, for a caller who may interrupt a long transfer ---- */

/* Zeroed but for `session`, the caller's function and the total, it is at the start. */
typedef struct {
    dev_session_t *session;
    void (*report)(void *context, const dev_progress_t *progress);
    void *context;
    dev_progress_t progress;
    uint64_t reported;
    int64_t due_ns;
} dev_reporter_t;

/* Call it after each part of the work. It restarts the timeout, and every so often reports progress
 * and checks for an interruption, which otherwise only a long wait would do. */
dev_status_t dev_reporter_step(dev_reporter_t *reporter, dev_error_t *err);

/* Reports that all is done. */
void dev_reporter_finish(dev_reporter_t *reporter);

/* ---- A load, which load.c plans and sender.c sends ---- */

typedef struct {
    dev_manifest_t manifest;
    const dev_state_entry_t **sources; /* of each entry of the manifest */
    dev_module_t handle;               /* reserved for it */
    dev_module_t base;                 /* the module that gets its values; zero for a new one */
} dev_load_t;

/* Fills `out_sources`, which starts as NULLs, with the source of each of the module's entries that
 * is not tied and that the state has under any of its names. Otherwise it fails the thread's call
 * with a list of every entry that does not fit. Floats fit the entries that `takes_floats` marks.
 */
dev_status_t dev_load_match(const dev_state_t *module, const bool *takes_floats,
                            const dev_state_t *state, bool strict,
                            const dev_state_entry_t **out_sources);

/* Sends the manifest, each entry's hash, and the bytes that the store lacks. Returns once the
 * worker has committed it. After a failure the caller discards its handle. */
dev_status_t dev_load_send(const dev_load_t *load, dev_reporter_t *reporter, dev_error_t *err);

#endif
