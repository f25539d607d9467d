#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/transport/socket.h"
#include "proto/wire/command.h"
#include "server/control.h"
#include "server/worker/peer_copy/peer_copy.h"

_Static_assert(sizeof(dev_token_t) == DEV_TICKET_BYTES, "a ticket is a token");

/* Those that may be able to send, in turn. */
static TAILQ_HEAD(, exporter) busy = TAILQ_HEAD_INITIALIZER(busy);

static void set_busy(export_t *export, bool is_busy)
{
    if (export->busy)
        TAILQ_REMOVE(&busy, export, link);
    if (is_busy)
        TAILQ_INSERT_TAIL(&busy, export, link);
    export->busy = is_busy;
}

void export_end(export_t *export)
{
    if (export->channel)
        worker_unwatch(&export->bell);
    set_busy(export, false);
    dev_channel_destroy(&export->channel);
    payload_release(&export->payload);
}

/* The importer closes the channel once it has everything, or has failed. */
static void on_bell(watch_t *bell)
{
    export_t *export = (export_t *)bell;
    dev_channel_answer_bell(export->channel);
    if (dev_channel_broken(export->channel))
        export_end(export);
    else
        set_busy(export, !export->finished);
}

/* The importer's client hears of it, so it counts as reported. */
static void pass_on(export_t *export, fault_t *fault)
{
    export->header.kind = PAYLOAD_FAULT;
    dev_error_set(&export->header.error, fault->status, "%s", fault->message);
    unreported_remove(&export->session->unreported, fault);
}

static dev_status_t download(device_t *device, payload_t *payload, char *bulk, uint64_t *size,
                             dev_error_t *err)
{
    const char *base = payload->storage->address;
    dev_span_t rest =
        dev_view_locate(&payload->view, payload->offset, payload->size - payload->offset);
    if (rest.size > DEV_MAX_BULK && device->backend->prefetch)
        DEV_TRY(device->backend->prefetch(device->handle, base + rest.offset, rest.size, err));
    dev_span_t span = payload_take(payload, DEV_MAX_BULK - *size);
    bulk += *size;
    *size += span.size;
    return device->backend->download(device->handle, bulk, base + span.offset, span.size, err);
}

/* Small tensors share a record, and a large one starts its own. Returns false if a job that the
 * session has queued since is writing the bytes. */
static bool fill_with_bytes(export_t *export, char *bulk)
{
    device_t *device = export->session->account->device;
    payload_t *payload = &export->payload;
    payload_header_t *header = &export->header;
    for (size_t cost = 0; header->kind == PAYLOAD_BYTES && header->size + cost < DEV_MAX_BULK;
         cost += PAYLOAD_COPY_COST) {
        if (!payload_seek(payload)) {
            header->kind = header->size ? PAYLOAD_BYTES : PAYLOAD_END;
            break;
        }
        if (payload->storage->writers ||
            (header->size && payload->size - payload->offset > DEV_MAX_BULK - header->size))
            return header->size;
        fault_t *fault =
            storage_fault(payload->storage, &payload->view.operand, payload->view.spans);
        if (fault)
            pass_on(export, fault);
        else if (device_outcome(device,
                                download(device, payload, bulk, &header->size, &header->error),
                                &header->error) != DEV_OK)
            header->kind = PAYLOAD_FAULT;
    }
    return true;
}

static bool fill(export_t *export, char *bulk)
{
    payload_header_t *header = &export->header;
    header->size = 0;
    if (header->kind == PAYLOAD_MANIFEST) {
        header->size = dev_manifest_pack_some(&export->payload.module->manifest, true,
                                              &export->cursor, bulk, DEV_MAX_RECORD_BYTES);
        header->kind = header->size ? PAYLOAD_MANIFEST : PAYLOAD_BYTES;
    }
    return header->kind != PAYLOAD_BYTES || fill_with_bytes(export, bulk);
}

static void send_record(export_t *export, const dev_record_t *record)
{
    payload_header_t *header = &export->header;
    memcpy(record->body, header, sizeof *header);
    dev_channel_commit(export->channel);
    account_serve(export->session->account, (int64_t)header->size / 8);
    if (header->kind == PAYLOAD_TENSOR || header->kind == PAYLOAD_MODULE)
        header->kind = header->kind == PAYLOAD_TENSOR ? PAYLOAD_BYTES : PAYLOAD_MANIFEST;
    export->finished = header->kind == PAYLOAD_END || header->kind == PAYLOAD_FAULT;
    if (export->finished)
        payload_release(&export->payload);
}

bool exports_step(void)
{
    export_t *export = TAILQ_FIRST(&busy);
    dev_record_t record;
    if (!export)
        return false;
    if (!dev_channel_reserve(export->channel, sizeof(payload_header_t), DEV_MAX_BULK, &record)) {
        set_busy(export, !dev_channel_broken(export->channel) && !dev_channel_arm(export->channel));
    } else if (fill(export, record.bulk)) {
        send_record(export, &record);
        set_busy(export, !export->finished);
    } else {
        /* The end of the job brings another round. */
        set_busy(export, true);
        return TAILQ_FIRST(&busy) != export;
    }
    return !TAILQ_EMPTY(&busy);
}

static dev_status_t offer(export_t *export, attempt_t *attempt, dev_token_t *out_ticket)
{
    dev_error_t *err = &attempt->err;
    ticket_note_t note = {.kind = TICKET_OFFER};
    memcpy(note.user, attempt->session->admission.user.name, sizeof note.user);
    DEV_TRY(dev_random_secret(&note.ticket, sizeof note.ticket, err));
    int fds[DEV_CHANNEL_FDS];
    DEV_TRY(dev_channel_create(&export->channel, fds, err));
    dev_channel_end_lending(export->channel);
    export->bell = (watch_t){dev_channel_bell(export->channel), on_bell};
    dev_status_t status =
        ticket_post(attempt->device->ticket_socket, &note, fds, DEV_CHANNEL_FDS, err);
    for (int i = 0; i < DEV_CHANNEL_FDS; i++)
        close(fds[i]);
    *out_ticket = note.ticket;
    return status == DEV_OK ? worker_watch(&export->bell, err) : status;
}

dev_status_t export_start(export_t *export, attempt_t *attempt, payload_t payload, fault_t *fault)
{
    export_end(export);
    *export = (export_t){
        .session = attempt->session,
        .payload = payload,
        .header = {.kind = payload.module ? PAYLOAD_MODULE : PAYLOAD_TENSOR,
                   .layout = payload.view.layout},
    };
    dev_token_t *ticket = malloc(sizeof *ticket);
    dev_status_t status =
        ticket ? offer(export, attempt, ticket) : dev_out_of_memory(&attempt->err);
    if (status != DEV_OK) {
        free(ticket);
        export_end(export);
        return status;
    }
    if (payload.module)
        memcpy(export->header.blob_owner, payload.module->blob_owner,
               sizeof export->header.blob_owner);
    if (fault)
        pass_on(export, fault);
    set_busy(export, true);
    worker_wake(attempt->session); /* for another round, and so a step */
    session_set_document(attempt->session, ticket, sizeof *ticket);
    return answer(attempt, 0);
}
