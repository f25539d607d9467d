/* Copies and moves between two sessions. The library carries only the ticket. */
#include "client/lib/module/module.h"
#include "proto/ops/layout.h"
#include "proto/wire/command.h"

/* In the order of their addresses, so two threads that copy opposite ways cannot deadlock. */
static dev_status_t enter_both(dev_session_t *a, dev_session_t *b)
{
    dev_session_t *first = (uintptr_t)a < (uintptr_t)b ? a : b, *second = first == a ? b : a;
    DEV_TRY(dev_session_enter(first));
    dev_status_t status = first == second ? DEV_OK : dev_session_enter(second);
    return status == DEV_OK ? DEV_OK : dev_session_leave(first, status);
}

static dev_status_t leave_both(dev_session_t *a, dev_session_t *b, dev_status_t status)
{
    if (a != b)
        dev_session_leave(a, status);
    return dev_session_leave(b, status);
}

/* Waits for the queued work, and leaves its errors for the caller's own wait. */
static dev_status_t catch_up(dev_session_t *session, dev_error_t *err)
{
    return dev_queue_ask(session, (dev_command_t){.code = DEV_CMD_WAIT, .params = {{0}, {true}}},
                         NULL, err);
}

static dev_status_t import(dev_session_t *to, dev_command_t command, const dev_document_t *ticket,
                           dev_error_t *err)
{
    if (ticket->size != DEV_TICKET_BYTES)
        return dev_fail(err, DEV_ERR_PROTOCOL, "the daemon gave a ticket of %zu bytes, not %d",
                        ticket->size, DEV_TICKET_BYTES);
    command.data = ticket->data;
    command.data_size = ticket->size;
    for (uint64_t more = 1; more; command = (dev_command_t){.code = DEV_CMD_IMPORT_MORE}) {
        dev_session_restart_deadline(to);
        DEV_TRY(dev_queue_ask_for(to, command, (dev_awaited_t){.value = &more}, err));
    }
    return DEV_OK;
}

/* A session that is lost says so again at its next call. */
static void withdraw(dev_session_t *session)
{
    dev_error_t later;
    if (session->lost.status == DEV_OK &&
        dev_queue_command(session, &(dev_command_t){.code = DEV_CMD_WITHDRAW}, &later) == DEV_OK)
        dev_queue_nudge(session, &later);
}

/* The importer sees only that the exporter has gone. The exporter's session knows why. */
static dev_status_t explain(dev_session_t *from, dev_error_t *err)
{
    dev_error_t cause;
    dev_session_restart_deadline(from);
    if (catch_up(from, &cause) != DEV_OK && !dev_wait_gave_up(cause.status))
        *err = cause;
    return err->status;
}

static dev_status_t copy_by_ticket(dev_session_t *from, dev_command_t export, dev_session_t *to,
                                   dev_command_t first_import, dev_error_t *err)
{
    /* The ticket must not grow old behind the importer's other work. */
    DEV_TRY(dev_queue_nudge(from, err));
    DEV_TRY(catch_up(to, err));
    dev_document_t ticket;
    dev_status_t status = dev_queue_ask(from, export, &ticket, err);
    if (status == DEV_OK)
        status = import(to, first_import, &ticket, err);
    dev_document_destroy(&ticket);
    if (status == DEV_OK)
        return DEV_OK;
    withdraw(from);
    withdraw(to);
    if (dev_wait_gave_up(status))
        return dev_error_append(err, "; the transfer between the devices was given up");
    return status == DEV_ERR_CANCELLED || status == DEV_ERR_NOT_FOUND ? explain(from, err) : status;
}

static dev_status_t check_copy(dev_session_t *from, dev_tensor_t in, dev_session_t *to,
                               dev_tensor_t out, dev_error_t *err)
{
    const dev_view_t *source = dev_handles_find(&from->tensors, in.id, "in", err);
    const dev_view_t *target = source ? dev_handles_find(&to->tensors, out.id, "out", err) : NULL;
    if (!target)
        return DEV_ERR_HANDLE;
    DEV_TRY(dev_view_check_writable(target, err));
    DEV_TRY(dev_view_require_dense(source, "in", err));
    DEV_TRY(dev_view_require_dense(target, "out", err));
    bool same_type = source->layout.dtype == target->layout.dtype;
    if (!same_type || !dev_layout_same_shape(&source->layout, &target->layout))
        return dev_fail(err, same_type ? DEV_ERR_SHAPE : DEV_ERR_TYPE,
                        "in is %s and out is %s, but a copy between devices converts nothing",
                        dev_layout_text(&source->layout).text,
                        dev_layout_text(&target->layout).text);
    if (from == to && source->storage == target->storage &&
        dev_operands_overlap(&source->operand, source->spans, &target->operand, target->spans))
        return dev_fail(err, DEV_ERR_INVALID, "in and out overlap");
    return DEV_OK;
}

dev_status_t dev_copy_between(dev_session_t *from, dev_tensor_t in, dev_session_t *to,
                              dev_tensor_t out)
{
    dev_error_t *err = dev_call_error();
    dev_command_t export = {.code = DEV_CMD_EXPORT, .inputs = {dev_handle_slot(in.id)}};
    dev_command_t first_import = {.code = DEV_CMD_IMPORT, .target = dev_handle_slot(out.id)};
    DEV_TRY(enter_both(from, to));
    dev_status_t status = check_copy(from, in, to, out, err);
    if (status == DEV_OK)
        status = copy_by_ticket(from, export, to, first_import, err);
    return leave_both(from, to, status);
}

static dev_status_t move(dev_session_t *from, dev_module_t *module, dev_session_t *to,
                         dev_error_t *err)
{
    dev_remote_t *remote;
    dev_module_t moved;
    DEV_TRY(dev_modules_find(from, *module, &remote, err));
    DEV_TRY(dev_modules_reserve(to, &moved, err));
    dev_command_t export = {.code = DEV_CMD_EXPORT_MODULE, .inputs = {dev_handle_slot(module->id)}};
    dev_command_t first_import = {.code = DEV_CMD_IMPORT_MODULE,
                                  .target = dev_handle_slot(moved.id)};
    dev_status_t status = copy_by_ticket(from, export, to, first_import, err);
    if (status != DEV_OK) {
        dev_modules_discard(to, &moved);
        return status;
    }
    dev_modules_hand_over(from, *module, to, moved);
    dev_modules_discard(from, module);
    *module = moved;
    return DEV_OK;
}

dev_status_t dev_module_move(dev_session_t *from, dev_module_t *module, dev_session_t *to)
{
    DEV_TRY(dev_call_require(module));
    DEV_TRY(enter_both(from, to));
    return leave_both(from, to, move(from, module, to, dev_call_error()));
}
