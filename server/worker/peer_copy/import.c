#include "server/worker/peer_copy/peer_copy.h"

#include <string.h>
#include <unistd.h>

#include "proto/base/fd_socket.h"
#include "proto/ops/layout.h"
#include "proto/wire/command.h"
#include "server/control.h"
#include "server/worker/modules/modules.h"

/* The client's timeout is for each part. */
#define PART_BYTES (64 * DEV_MIB)

static void stop_watching(import_t *import)
{
    if (import->watched)
        worker_unwatch(&import->watch);
    import->watched = false;
}

static void end_claim(import_t *import)
{
    stop_watching(import);
    if (import->claiming)
        close(import->watch.fd);
    import->claiming = false;
}

void import_end(import_t *import)
{
    end_claim(import);
    dev_channel_destroy(&import->channel);
    payload_release(&import->payload);
    import->open = false;
}

static void on_input(watch_t *watch)
{
    import_t *import = (import_t *)watch;
    if (import->channel)
        dev_channel_answer_bell(import->channel);
    if (!import->channel || dev_channel_broken(import->channel))
        stop_watching(import);
    worker_wake(import->session);
}

static dev_status_t start_watching(import_t *import, int fd, dev_error_t *err)
{
    import->watch = (watch_t){fd, on_input};
    DEV_TRY(worker_watch(&import->watch, err));
    import->watched = true;
    return DEV_OK;
}

static dev_status_t claim(import_t *import, attempt_t *attempt)
{
    const dev_command_t *command = attempt->command;
    ticket_note_t note = {.kind = TICKET_CLAIM};
    if (command->data_size != sizeof note.ticket)
        return dev_fail(&attempt->err, DEV_ERR_INVALID, "a ticket has %d bytes, not %zu",
                        DEV_TICKET_BYTES, command->data_size);
    memcpy(&note.ticket, command->data, sizeof note.ticket);
    memcpy(note.user, attempt->session->admission.user.name, sizeof note.user);
    int pair[2];
    DEV_TRY(dev_fd_socket_pair(pair, &attempt->err));
    import->claiming = true;
    dev_status_t status = start_watching(import, pair[0], &attempt->err);
    if (status == DEV_OK)
        status = ticket_post(attempt->device->ticket_socket, &note, &pair[1], 1, &attempt->err);
    close(pair[1]);
    return status;
}

dev_status_t import_start(import_t *import, attempt_t *attempt, payload_t payload)
{
    import_end(import);
    *import = (import_t){.session = attempt->session,
                         .open = true,
                         .payload = payload,
                         .handle = attempt->command->target};
    dev_status_t status = claim(import, attempt);
    if (status != DEV_OK)
        import_end(import);
    return status;
}

/* Leaves `claiming` set while the front has not answered. */
static dev_status_t take_channel(import_t *import, dev_error_t *err)
{
    char byte;
    int fds[DEV_CHANNEL_FDS];
    ssize_t result = dev_fd_receive(import->watch.fd, &byte, 1, fds, DEV_CHANNEL_FDS, MSG_DONTWAIT);
    if (result == DEV_FD_WOULD_BLOCK)
        return DEV_OK;
    end_claim(import);
    if (result == DEV_FD_CLOSED)
        return dev_fail(err, DEV_ERR_NOT_FOUND,
                        "the ticket is used, withdrawn, over %d s old or not this user's: both "
                        "sessions must be one user's, on one daemon",
                        (int)(TICKET_LIFE_NS / DEV_S));
    DEV_TRY(dev_channel_attach(fds, &import->channel, err));
    return start_watching(import, dev_channel_bell(import->channel), err);
}

/* With a NULL `why`, clears the marks. */
static void mark(import_t *import, const dev_error_t *why)
{
    if (import->payload.module)
        return;
    fault_t *fault = why ? session_fault(import->session, "import", why) : NULL;
    storage_mark(import->payload.storage, &import->payload.view.operand, import->payload.view.spans,
                 fault);
    fault_release(&fault);
}

static dev_status_t take_heading(import_t *import, const payload_header_t *header, dev_error_t *err)
{
    static const dev_error_t unfinished = {
        DEV_ERR_CANCELLED, "a copy from another session did not finish: make it again"};
    payload_t *payload = &import->payload;
    const dev_layout_t *own = &payload->view.layout;
    if ((header->kind == PAYLOAD_MODULE) != (payload->module != NULL))
        return dev_fail(err, DEV_ERR_INVALID, "the ticket is for a %s",
                        payload->module ? "tensor" : "module");
    if (payload->module)
        memcpy(payload->module->blob_owner, header->blob_owner, MAX_USER_NAME);
    else if (own->dtype != header->layout.dtype || !dev_layout_same_shape(own, &header->layout))
        return dev_fail(err, own->dtype == header->layout.dtype ? DEV_ERR_SHAPE : DEV_ERR_TYPE,
                        "the ticket is for %s, and the target is %s",
                        dev_layout_text(&header->layout).text, dev_layout_text(own).text);
    mark(import, &unfinished);
    return DEV_OK;
}

static dev_status_t out_of_step(dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_PROTOCOL, "the other device sent what it had not announced");
}

static dev_status_t take_manifest(module_t *module, const char *bulk, size_t size, dev_error_t *err)
{
    char records[DEV_MAX_RECORD_BYTES];
    if (!module || size > sizeof records)
        return out_of_step(err);
    DEV_TRY(dev_manifest_unpack(&module->manifest, memcpy(records, bulk, size), size, err));
    return module_allocate(module, err);
}

static dev_status_t take_bytes(payload_t *payload, attempt_t *attempt, const char *bulk,
                               size_t size)
{
    device_t *device = attempt->device;
    for (size_t done = 0; done < size; attempt->bytes += PAYLOAD_COPY_COST) {
        if (!payload_seek(payload))
            return out_of_step(&attempt->err);
        dev_span_t span = payload_take(payload, size - done);
        dev_status_t status =
            device->backend->upload(device->handle, payload->storage->address + span.offset,
                                    bulk + done, span.size, &attempt->err);
        DEV_TRY(device_outcome(device, status, &attempt->err));
        done += span.size;
    }
    attempt->bytes += size;
    return DEV_OK;
}

static dev_status_t finish(import_t *import, dev_error_t *err)
{
    if (payload_seek(&import->payload))
        return out_of_step(err);
    if (import->payload.module)
        DEV_TRY(modules_bind(import->session, import->handle, import->payload.module, 0, err));
    mark(import, NULL);
    import_end(import);
    return DEV_OK;
}

static dev_status_t take_record(import_t *import, attempt_t *attempt, const dev_record_t *record)
{
    dev_error_t *err = &attempt->err;
    payload_header_t header;
    if (record->body_size != sizeof header)
        return out_of_step(err);
    memcpy(&header, record->body, sizeof header);
    size_t size = DEV_MIN(header.size, record->bulk_size);
    switch (header.kind) {
    case PAYLOAD_TENSOR:
    case PAYLOAD_MODULE:
        return take_heading(import, &header, err);
    case PAYLOAD_MANIFEST:
        attempt->bytes = DEV_MAX_BULK; /* about what its allocations cost */
        return take_manifest(import->payload.module, record->bulk, size, err);
    case PAYLOAD_BYTES:
        return take_bytes(&import->payload, attempt, record->bulk, size);
    case PAYLOAD_END:
        return finish(import, err);
    case PAYLOAD_FAULT:
        *err = header.error;
        mark(import, err);
        return err->status;
    }
    return out_of_step(err);
}

static dev_status_t go_on(import_t *import, attempt_t *attempt)
{
    if (import->claiming)
        DEV_TRY(take_channel(import, &attempt->err));
    if (import->claiming)
        return await(attempt, STEP_AWAITING_WAKE);
    dev_record_t record;
    if (!dev_channel_peek(import->channel, &record)) {
        if (dev_channel_broken(import->channel))
            return dev_fail(&attempt->err, DEV_ERR_CANCELLED,
                            "the exporting session ended or withdrew before all had been copied");
        if (!dev_channel_arm(import->channel))
            worker_wake(import->session);
        return await(attempt, STEP_AWAITING_WAKE);
    }
    DEV_TRY(take_record(import, attempt, &record));
    if (!import->open)
        return answer(attempt, 0);
    dev_channel_release(import->channel);
    attempt->unfinished = (import->part_cost += attempt->bytes) < PART_BYTES;
    if (attempt->unfinished)
        return DEV_OK;
    import->part_cost = 0;
    return answer(attempt, 1);
}

dev_status_t import_continue(import_t *import, attempt_t *attempt)
{
    if (!import->open)
        return dev_fail(&attempt->err, DEV_ERR_HANDLE,
                        "this session has no import: it is over, or never began");
    dev_status_t status = go_on(import, attempt);
    if (status != DEV_OK)
        import_end(import);
    return status;
}
