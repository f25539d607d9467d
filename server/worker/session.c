#include "server/worker/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/spares.h"

/* These do not count as handles, or the error that names that limit could not be kept. */
#define MAX_FAILED_HANDLES 16384

#define PREFETCH_FROM_SLOTS                                                                        \
    512 /* a table that is no larger stays in the cache, with its tensors                          \
         */
#define COMMANDS_AHEAD 16
#define CACHE_LINE     64

_Static_assert(sizeof(tensor_t) + 2 * sizeof(size_t) <= HANDLE_HOST_BYTES,
               "with malloc's own bytes");

static spares_t spare_tensors;

dev_status_t session_create(device_t *device, const admission_t *admission,
                            const int fds[DEV_CHANNEL_FDS], session_t **out_session,
                            dev_error_t *err)
{
    dev_channel_t *channel;
    DEV_TRY(dev_channel_attach(fds, &channel, err));
    session_t *session = calloc(1, sizeof *session);
    account_t *account = session ? account_of_session(device, admission) : NULL;
    if (!account || dev_reader_init(&session->reader, err) != DEV_OK) {
        account_release(&account);
        free(session);
        dev_channel_destroy(&channel);
        return dev_out_of_memory(err);
    }
    session->channel = channel;
    session->admission = *admission;
    session->account = account;
    unreported_init(&session->unreported);
    dev_writer_init(&session->replies, session->reply_bytes, sizeof session->reply_bytes);
    *out_session = session;
    return DEV_OK;
}

void session_close(session_t *session)
{
    dev_channel_destroy(&session->channel);
    for (size_t handle = 0; handle < session->tensors.capacity; handle++)
        if (session_find(session, handle))
            session_unbind(session, handle);
    table_destroy(&session->tensors, session->account);
    session->account->usage = NULL;
}

void session_destroy(session_t **session)
{
    unreported_clear(&(*session)->unreported);
    fault_release(&(*session)->cancelled);
    fault_release(&(*session)->answer.fault);
    session_set_document(*session, NULL, 0);
    account_release(&(*session)->account);
    dev_reader_destroy(&(*session)->reader);
    free(*session);
    *session = NULL;
}

/* ---- Commands in ---- */

static bool batch_done(const session_t *session)
{
    return dev_reader_done(&session->reader) && session->bulk_size == 0;
}

/* The peer can change the ring at any time, so the body is decoded from a copy. */
static bool fetch_batch(session_t *session)
{
    if (session->has_batch)
        dev_channel_release(session->channel);
    dev_record_t record;
    session->has_batch = dev_channel_peek(session->channel, &record);
    if (!session->has_batch)
        return false;
    session->trimmed = false;
    memcpy(session->body, record.body, record.body_size);
    dev_reader_start(&session->reader, session->body, record.body_size);
    session->prefetched = 0;
    session->bulk = record.bulk;
    session->bulk_size = record.bulk_size;
    return true;
}

static void prefetch(const void *record, size_t size)
{
    for (size_t at = 0; at < size; at += CACHE_LINE)
        __builtin_prefetch((const char *)record + at);
    __builtin_prefetch((const char *)record + size - 1);
}

/* Finding an operand among many tensors takes three cache misses in a row: its slot, its tensor and
 * its storage. Prefetching those of the next few commands overlaps the misses, without which small
 * ops among 100,000 tensors run about a fifth slower. Returns how many of the commands' bytes it
 * has covered. */
__attribute__((noinline)) static size_t prefetch_operands(const table_t *tensors,
                                                          const char *commands, size_t size)
{
    void *const *slots[COMMANDS_AHEAD * DEV_MAX_OPERANDS];
    uint64_t last[DEV_MAX_OPERANDS] = {0};
    dev_command_t command;
    size_t count = 0, covered = 0;
    for (int i = 0; i < COMMANDS_AHEAD; i++) {
        size_t bytes = dev_command_read_plain(commands + covered, size - covered, &command);
        if (!bytes)
            break;
        covered += bytes;
        const dev_op_def_t *def = dev_op_def(command.code);
        for (unsigned at = 0; at < (def ? def->operand_count : 2); at++) {
            uint64_t handle = dev_command_operand(&command, at);
            if (handle != last[at] && handle < tensors->capacity)
                __builtin_prefetch(slots[count++] = &tensors->slots[handle]);
            last[at] = handle;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (*slots[i])
            prefetch(*slots[i], offsetof(tensor_t, view.operand.strides));
    for (size_t i = 0; i < count; i++) {
        const tensor_t *tensor = *slots[i];
        if (tensor && tensor->storage)
            prefetch(tensor->storage, sizeof(storage_t));
    }
    return covered;
}

static dev_status_t decode(session_t *session, dev_error_t *err)
{
    if (dev_reader_done(&session->reader))
        return dev_fail(err, DEV_ERR_PROTOCOL, "%zu bulk bytes belong to no write",
                        session->bulk_size);
    size_t offset = session->reader.offset;
    if (session->tensors.capacity > PREFETCH_FROM_SLOTS && offset >= session->prefetched)
        session->prefetched = offset + prefetch_operands(&session->tensors, session->body + offset,
                                                         session->reader.size - offset);
    DEV_TRY(dev_command_read(&session->reader, &session->command, err));
    uint64_t size = dev_command_bulk(&session->command);
    if (size > session->bulk_size)
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "a %s claims %" PRId64 " bytes, but the message has %zu left",
                        dev_command_name(session->command.code), (int64_t)size, session->bulk_size);
    session->payload = session->bulk;
    session->bulk += size;
    session->bulk_size -= (size_t)size;
    return DEV_OK;
}

bool session_fetch(session_t *session)
{
    if (batch_done(session) && !fetch_batch(session))
        return false;
    if (batch_done(session))
        return true;
    session->has_command = true;
    session->command_number++;
    session->bytes_moved = 0;
    session->malformed.status = decode(session, &session->malformed);
    if (session->malformed.status != DEV_OK) {
        /* There is no telling where the next command or its bulk bytes start. */
        dev_reader_start(&session->reader, session->body, 0);
        session->bulk_size = 0;
    }
    return true;
}

fault_t *session_fault(session_t *session, const char *name, const dev_error_t *cause)
{
    return fault_create(session->account, session->command_number, name, cause);
}

fault_t *session_cancellation(session_t *session, uint64_t number, const char *name)
{
    uint64_t last = session->channel ? dev_channel_cancelled(session->channel) : UINT64_MAX;
    if (number > last)
        return NULL;
    if (session->cancelled_up_to != last) {
        static const dev_error_t cause = {DEV_ERR_CANCELLED,
                                          "the session cancelled this, and the ops that were "
                                          "queued after it: compute the tensor again"};
        fault_release(&session->cancelled);
        session->cancelled = fault_create(session->account, number, name, &cause);
        session->cancelled_up_to = last;
    }
    return session->cancelled;
}

/* ---- Handles ---- */

dev_status_t session_prepare_handle(session_t *session, uint64_t handle, dev_error_t *err)
{
    account_t *account = session->account;
    DEV_TRY(table_check_unused(&session->tensors, "handle", handle, err));
    DEV_TRY(
        account_check(account, RESOURCE_HOST_MEMORY, table_growth(&session->tensors, handle), err));
    DEV_TRY(table_make_slot(&session->tensors, account, handle, err));
    return account_check(account, RESOURCE_HANDLES, 1, err);
}

/* `count` is 1, or -1 to give back. */
static void charge_handle(session_t *session, const tensor_t *tensor, int64_t count)
{
    if (tensor->storage) {
        account_charge(session->account, RESOURCE_HANDLES, count);
    } else {
        account_charge(session->account, RESOURCE_HOST_MEMORY, count * HANDLE_HOST_BYTES);
        session->failed_handles += (size_t)count;
    }
}

static void release_tensor(tensor_t *tensor)
{
    storage_release(&tensor->storage);
    fault_release(&tensor->fault);
}

dev_status_t session_bind(session_t *session, uint64_t handle, tensor_t tensor, dev_error_t *err)
{
    tensor_t *bound = session->tensors.slots[handle] = spares_take(&spare_tensors, sizeof *bound);
    if (!bound) {
        release_tensor(&tensor);
        return dev_out_of_memory(err);
    }
    *bound = tensor;
    bound->view.storage = (uintptr_t)tensor.storage; /* which tells shared ones apart too */
    charge_handle(session, bound, 1);
    return DEV_OK;
}

void session_bind_fault(session_t *session, uint64_t handle, fault_t *fault)
{
    dev_error_t ignored;
    if (session->failed_handles < MAX_FAILED_HANDLES &&
        table_check_unused(&session->tensors, "handle", handle, &ignored) == DEV_OK &&
        account_affords_error(session->account,
                              HANDLE_HOST_BYTES + table_growth(&session->tensors, handle)) &&
        table_make_slot(&session->tensors, session->account, handle, &ignored) == DEV_OK)
        session_bind(session, handle, (tensor_t){.fault = fault_retain(fault)}, &ignored);
}

void session_unbind(session_t *session, uint64_t handle)
{
    tensor_t *tensor = session_find(session, handle);
    charge_handle(session, tensor, -1);
    release_tensor(tensor);
    spares_give(&spare_tensors, tensor);
    session->tensors.slots[handle] = NULL;
}

/* ---- Replies out ---- */

bool session_reserve_reply(session_t *session, const dev_reply_t *last, size_t bulk_size,
                           char **out_bulk)
{
    dev_writer_t *replies = &session->replies;
    size_t held = replies->size;
    if (last)
        dev_reply_pack(last, replies);
    dev_record_t record;
    bool reserved = dev_channel_reserve(session->channel, replies->size, bulk_size, &record);
    if (reserved) {
        memcpy(record.body, replies->data, replies->size);
        *out_bulk = record.bulk;
    }
    replies->size = held;
    return reserved;
}

void session_commit_reply(session_t *session)
{
    dev_channel_commit(session->channel);
    session->replies.size = 0;
    session->trimmed = false;
}

bool session_reply(session_t *session, const dev_reply_t *last)
{
    char *no_bulk;
    if (!session_reserve_reply(session, last, 0, &no_bulk))
        return false;
    session_commit_reply(session);
    return true;
}

void session_set_document(session_t *session, void *document, size_t size)
{
    answer_t *answer = &session->answer;
    account_charge(session->account, RESOURCE_HOST_MEMORY,
                   (int64_t)size - (int64_t)answer->document_size);
    free(answer->document);
    answer->document = document;
    answer->document_size = size;
}

static bool send_chunk(session_t *session, answer_t *answer)
{
    size_t size = DEV_MIN(answer->document_size - answer->document_sent, DEV_MAX_BULK);
    dev_reply_t chunk = {.id = answer->id, .value = size, .more = true};
    char *bulk;
    if (!session_reserve_reply(session, &chunk, size, &bulk))
        return false;
    memcpy(bulk, answer->document + answer->document_sent, size);
    session_commit_reply(session);
    answer->document_sent += size;
    return true;
}

bool session_send_answer(session_t *session)
{
    answer_t *answer = &session->answer;
    if (answer->document_sent < answer->document_size)
        return send_chunk(session, answer);
    const fault_t *fault = answer->fault;
    dev_reply_t reply = {.id = answer->id, .value = answer->value};
    if (fault)
        reply = (dev_reply_t){answer->id,     fault->status,          fault->command,
                              fault->message, strlen(fault->message), false};
    if (!session_reply(session, &reply))
        return false;
    fault_release(&answer->fault);
    session_set_document(session, NULL, 0);
    *answer = (answer_t){.due = false};
    return true;
}
