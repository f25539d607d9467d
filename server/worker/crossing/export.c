#include "server/worker/crossing/export.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "proto/crossing_commands.h"
#include "server/ticket.h"
#include "server/worker/part.h"

_Static_assert(sizeof(dev_token_t) == DEV_TICKET_BYTES, "a ticket is a token");

/* Those that may be able to send, in turn. */
static TAILQ_HEAD(, export) busy = TAILQ_HEAD_INITIALIZER(busy);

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
    cargo_release(&export->cargo);
}

/* The importer hangs up once it has everything, or has failed. */
static void hear_bell(watch_t *bell)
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
    export->label.kind = CARGO_FAULT;
    dev_error_set(&export->label.error, fault->status, "%s", fault->message);
    unreported_remove(&export->session->unreported, fault);
}

static dev_status_t download(device_t *device, cargo_t *cargo, char *bulk, uint64_t *size,
                             dev_error_t *err)
{
    const char *base = cargo->storage->address;
    dev_span_t rest = dev_view_locate(&cargo->view, cargo->offset, cargo->size - cargo->offset);
    if (rest.size > DEV_MAX_BULK && device->backend->prefetch)
        DEV_TRY(device->backend->prefetch(device->handle, base + rest.offset, rest.size, err));
    dev_span_t span = cargo_take(cargo, DEV_MAX_BULK - *size);
    bulk += *size;
    *size += span.size;
    return device->backend->download(device->handle, bulk, base + span.offset, span.size, err);
}

/* Small tensors share a record, and a large one starts its own. Returns false if a job that the
 * session has queued since is writing the bytes. */
static bool fill_with_bytes(export_t *export, char *bulk)
{
    device_t *device = export->session->account->device;
    cargo_t *cargo = &export->cargo;
    label_t *label = &export->label;
    for (size_t cost = 0; label->kind == CARGO_BYTES && label->size + cost < DEV_MAX_BULK;
         cost += CARGO_COPY_COST) {
        if (!cargo_seek(cargo)) {
            label->kind = label->size ? CARGO_BYTES : CARGO_END;
            break;
        }
        if (cargo->storage->writers ||
            (label->size && cargo->size - cargo->offset > DEV_MAX_BULK - label->size))
            return label->size;
        fault_t *fault = marks_find(&cargo->storage->marks, cargo->view.spans);
        if (fault)
            pass_on(export, fault);
        else if (device_outcome(device, download(device, cargo, bulk, &label->size, &label->error),
                                &label->error) != DEV_OK)
            label->kind = CARGO_FAULT;
    }
    return true;
}

static bool fill(export_t *export, char *bulk)
{
    label_t *label = &export->label;
    label->size = 0;
    if (label->kind == CARGO_MANIFEST) {
        label->size = dev_manifest_pack_some(&export->cargo.module->manifest, true, &export->cursor,
                                             bulk, DEV_MAX_RECORD_BYTES);
        label->kind = label->size ? CARGO_MANIFEST : CARGO_BYTES;
    }
    return label->kind != CARGO_BYTES || fill_with_bytes(export, bulk);
}

static void send_record(export_t *export, const dev_record_t *record)
{
    label_t *label = &export->label;
    memcpy(record->body, label, sizeof *label);
    dev_channel_commit(export->channel);
    account_serve(export->session->account, (int64_t)label->size / 8);
    if (label->kind == CARGO_TENSOR || label->kind == CARGO_MODULE)
        label->kind = label->kind == CARGO_TENSOR ? CARGO_BYTES : CARGO_MANIFEST;
    export->finished = label->kind == CARGO_END || label->kind == CARGO_FAULT;
    if (export->finished)
        cargo_release(&export->cargo);
}

bool exports_step(void)
{
    export_t *export = TAILQ_FIRST(&busy);
    dev_record_t record;
    if (!export)
        return false;
    if (!dev_channel_reserve(export->channel, sizeof(label_t), DEV_MAX_BULK, &record)) {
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
    if (getrandom(&note.ticket, sizeof note.ticket, 0) != sizeof note.ticket)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot draw a ticket: %s", strerror(errno));
    int fds[DEV_CHANNEL_FDS];
    DEV_TRY(dev_channel_create(&export->channel, fds, err));
    dev_channel_end_lending(export->channel);
    export->bell = (watch_t){dev_channel_bell(export->channel), hear_bell};
    dev_status_t status =
        ticket_post(attempt->device->ticket_socket, &note, fds, DEV_CHANNEL_FDS, err);
    for (int i = 0; i < DEV_CHANNEL_FDS; i++)
        close(fds[i]);
    *out_ticket = note.ticket;
    return status == DEV_OK ? worker_watch(&export->bell, err) : status;
}

dev_status_t export_start(export_t *export, attempt_t *attempt, cargo_t cargo, fault_t *fault)
{
    export_end(export);
    *export = (export_t){
        .session = attempt->session,
        .cargo = cargo,
        .label = {.kind = cargo.module ? CARGO_MODULE : CARGO_TENSOR, .layout = cargo.view.layout},
    };
    dev_token_t *ticket = malloc(sizeof *ticket);
    dev_status_t status =
        ticket ? offer(export, attempt, ticket) : dev_out_of_memory(&attempt->err);
    if (status != DEV_OK) {
        free(ticket);
        export_end(export);
        return status;
    }
    if (cargo.module)
        memcpy(export->label.lender, cargo.module->lender, sizeof export->label.lender);
    if (fault)
        pass_on(export, fault);
    set_busy(export, true);
    worker_wake(attempt->session); /* for another round, and so a step */
    attach_document(attempt, ticket, sizeof *ticket);
    return answer(attempt, 0);
}
