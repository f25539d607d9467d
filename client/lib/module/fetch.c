/* Brings a module back, into memory or through the writer of checkpoints. Many reads are in flight
 * at once, so neither small entries nor a long link cost a round trip each. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/module/module.h"

#define MAX_READS  1024 /* in flight */
#define READ_BYTES (4 * DEV_MIB)
#define MAX_AHEAD  (16 * DEV_MIB)

/* The writer asks for one entry at a time, so small ones are read ahead, a window at a time. */
#define SMALL_BYTES  (64 * DEV_KIB)
#define WINDOW_BYTES (4 * DEV_MIB)

typedef struct dev_module_reader {
    dev_reporter_t reporter;
    dev_module_t module;
    dev_remote_t *remote;

    struct {
        uint64_t id;
        size_t size;
    } reads[MAX_READS];
    size_t started, finished, bytes_ahead;
    dev_error_t failure; /* of any of them */

    /* The small entries among `count` from `first`, and where each is in `bytes`. */
    struct {
        size_t first, count;
        size_t offsets[MAX_READS];
        char *bytes;
    } window;
} reader_t;

static dev_status_t finish_read(reader_t *reader, dev_error_t *err)
{
    size_t at = reader->finished % MAX_READS;
    DEV_TRY(dev_queue_await(reader->reporter.session, reader->reads[at].id, err));
    reader->finished++;
    reader->bytes_ahead -= reader->reads[at].size;
    dev_session_restart_deadline(reader->reporter.session);
    return dev_error_pass(err, &reader->failure);
}

/* Unless they all succeed, their memory is never touched again. */
static dev_status_t finish_reads(reader_t *reader, dev_status_t status, dev_error_t *err)
{
    while (status == DEV_OK && reader->finished < reader->started)
        status = finish_read(reader, err);
    for (; reader->finished < reader->started; reader->finished++)
        dev_replies_abandon(&reader->reporter.session->replies,
                            reader->reads[reader->finished % MAX_READS].id);
    return status;
}

/* A wait sends the open batch, so it waits for half of the reads at once. */
static dev_status_t make_room(reader_t *reader, dev_error_t *err)
{
    if (reader->started - reader->finished == MAX_READS)
        while (reader->started - reader->finished > MAX_READS / 2)
            DEV_TRY(finish_read(reader, err));
    while (reader->bytes_ahead > MAX_AHEAD)
        DEV_TRY(finish_read(reader, err));
    return DEV_OK;
}

static dev_status_t start_read(reader_t *reader, const dev_state_entry_t *entry, uint64_t offset,
                               void *data, size_t size, dev_error_t *err)
{
    dev_session_t *session = reader->reporter.session;
    dev_tensor_t tensor;
    DEV_TRY(make_room(reader, err));
    DEV_TRY(dev_queue_reserve(session, 3, 0, err)); /* so that the free cannot fail */
    DEV_TRY(dev_modules_tensor(session, reader->module, entry, &tensor, err));
    dev_command_t command = {.code = DEV_CMD_READ,
                             .inputs = {dev_handle_slot(tensor.id)},
                             .params = {{0}, {(int64_t)offset}, {(int64_t)size}}};
    dev_awaited_t awaited = {.data = data, .size = size, .failure = &reader->failure};
    size_t at = reader->started % MAX_READS;
    dev_status_t status = dev_queue_question(session, command, awaited, &reader->reads[at].id, err);
    if (status == DEV_OK) {
        reader->started++;
        reader->bytes_ahead += reader->reads[at].size = size;
    }
    dev_error_t never;
    dev_tensors_free(session, &tensor, &never);
    return status;
}

static dev_status_t count_bytes(reader_t *reader, size_t size, dev_error_t *err)
{
    dev_progress_t *progress = &reader->reporter.progress;
    progress->bytes_sent += size;
    progress->bytes_done = DEV_MIN(progress->bytes_sent, progress->bytes);
    return dev_reporter_step(&reader->reporter, err);
}

/* ---- Into a file ---- */

static dev_status_t start_window(reader_t *reader, size_t first, dev_error_t *err)
{
    const dev_state_t *state = reader->remote->state;
    if (!reader->window.bytes && !(reader->window.bytes = malloc(WINDOW_BYTES)))
        return dev_out_of_memory(err);
    size_t most = DEV_MIN(dev_state_count(state) - first, MAX_READS), used = 0, count = 0;
    for (; count < most && used + SMALL_BYTES <= WINDOW_BYTES; count++) {
        const dev_state_entry_t *entry = dev_state_entry(state, first + count);
        size_t size = entry->info.bytes;
        if (entry->original || !size || size > SMALL_BYTES)
            continue;
        reader->window.offsets[count] = used;
        DEV_TRY(start_read(reader, entry, 0, reader->window.bytes + used, size, err));
        used += size;
    }
    reader->window.first = first;
    reader->window.count = count;
    return DEV_OK;
}

dev_status_t dev_modules_read(void *context, const dev_state_entry_t *entry, uint64_t offset,
                              void *data, size_t size, dev_error_t *err)
{
    reader_t *reader = ((dev_remote_t *)context)->reader;
    entry = entry->original ? entry->original : entry;
    if (entry->info.bytes > SMALL_BYTES) {
        DEV_TRY(finish_reads(reader, start_read(reader, entry, offset, data, size, err), err));
        return count_bytes(reader, size, err);
    }
    if (entry->index - reader->window.first >= reader->window.count)
        DEV_TRY(finish_reads(reader, start_window(reader, entry->index, err), err));
    size_t at = reader->window.offsets[entry->index - reader->window.first];
    memcpy(data, reader->window.bytes + at + offset, size);
    return count_bytes(reader, size, err);
}

/* ---- Into memory ---- */

static dev_status_t start_copy(reader_t *reader, dev_state_t *copy, dev_error_t *err)
{
    const dev_contents_t *contents = dev_state_contents(reader->remote->state);
    for (size_t i = 0; i < contents->metadata_count; i++)
        DEV_TRY(
            dev_state_set_metadata(copy, contents->metadata[i]->key, contents->metadata[i]->value));
    for (size_t i = 0; i < contents->entry_count; i++) {
        const dev_state_entry_t *entry = dev_state_entry(reader->remote->state, i);
        size_t bytes = entry->original ? 0 : entry->info.bytes;
        char *memory = bytes ? dev_arena_allocate(&copy->arena, bytes) : NULL;
        if (bytes && !memory)
            return dev_out_of_memory(err);
        dev_source_t source = {.kind = DEV_SOURCE_MEMORY, .memory = memory};
        DEV_TRY(dev_state_append(copy, &entry->info, entry->spelling, &source, err));
        for (size_t at = 0, size; at < bytes; at += size) {
            size = DEV_MIN(bytes - at, READ_BYTES);
            DEV_TRY(start_read(reader, entry, at, memory + at, size, err));
            DEV_TRY(count_bytes(reader, size, err));
        }
    }
    return DEV_OK;
}

static dev_status_t copy_state(reader_t *reader, dev_state_t **out_state, dev_error_t *err)
{
    dev_state_t *copy;
    DEV_TRY(dev_state_create(&copy));
    dev_status_t status = finish_reads(reader, start_copy(reader, copy, err), err);
    if (status == DEV_OK)
        *out_state = copy;
    else
        dev_state_destroy(&copy);
    return status;
}

/* To `path`, or if that is NULL to *out_state. */
static dev_status_t bring_back(dev_session_t *session, dev_module_t module,
                               const dev_fetch_options_t *options, const char *path,
                               dev_state_t **out_state, dev_error_t *err)
{
    dev_fetch_options_t given;
    dev_remote_t *remote;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    DEV_TRY(dev_modules_find(session, module, &remote, err));
    reader_t *reader = remote->reader = calloc(1, sizeof *reader);
    if (!reader)
        return dev_out_of_memory(err);
    reader->reporter =
        (dev_reporter_t){.session = session, .report = given.progress, .context = given.context};
    reader->reporter.progress.bytes = dev_state_contents(remote->state)->bytes;
    reader->module = module;
    reader->remote = remote;
    dev_status_t status =
        path ? dev_state_save(remote->state, path) : copy_state(reader, out_state, err);
    if (status == DEV_OK)
        dev_reporter_finish(&reader->reporter);
    free(reader->window.bytes);
    free(reader);
    remote->reader = NULL;
    return status;
}

dev_status_t dev_module_fetch(dev_session_t *session, dev_module_t module,
                              const dev_fetch_options_t *options, dev_state_t **out_state)
{
    DEV_TRY(dev_call_require(out_state));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(
        session, bring_back(session, module, options, NULL, out_state, dev_call_error()));
}

dev_status_t dev_module_save(dev_session_t *session, dev_module_t module, const char *path,
                             const dev_fetch_options_t *options)
{
    DEV_TRY(dev_call_require(path));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session,
                             bring_back(session, module, options, path, NULL, dev_call_error()));
}
