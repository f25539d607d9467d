#include "server/worker/peer_copy/peer_copy.h"

#include <stdlib.h>

#include "proto/wire/command.h"
#include "server/worker/modules/modules.h"

/* ---- Payloads ---- */

static void set_view(payload_t *payload, storage_t *storage, dev_view_t view)
{
    storage_release(&payload->storage);
    payload->storage = storage_retain(storage);
    payload->view = view;
    payload->offset = 0;
    payload->size = view.spans[DEV_SPAN_DATA].size + view.spans[DEV_SPAN_SCALES].size;
}

static payload_t payload_of_tensor(const tensor_t *tensor)
{
    payload_t payload = {.module = NULL};
    set_view(&payload, tensor->storage, tensor->view);
    return payload;
}

void payload_release(payload_t *payload)
{
    storage_release(&payload->storage);
    module_release(&payload->module);
    *payload = (payload_t){.module = NULL};
}

bool payload_seek(payload_t *payload)
{
    const module_t *module = payload->module;
    while (payload->offset == payload->size && module &&
           payload->next_entry < module->holding_count) {
        size_t index = payload->next_entry++;
        const tensor_t entry = module_tensor(module, index);
        if (!dev_manifest_is_tied(&module->manifest, index))
            set_view(payload, entry.storage, entry.view);
    }
    return payload->offset < payload->size;
}

dev_span_t payload_take(payload_t *payload, size_t most)
{
    dev_span_t span = dev_view_locate(&payload->view, payload->offset,
                                      DEV_MIN(payload->size - payload->offset, most));
    payload->offset += span.size;
    return span;
}

/* ---- Commands ---- */

typedef struct session_peer_copy {
    export_t export;
    import_t import;
} session_peer_copy_t;

static dev_status_t prepare(attempt_t *attempt)
{
    session_t *session = attempt->session;
    if (!session->peer_copy && !(session->peer_copy = calloc(1, sizeof *session->peer_copy)))
        return dev_out_of_memory(&attempt->err);
    return DEV_OK;
}

/* A tensor that holds an error is exported all the same, so that its error follows it. */
static dev_status_t run_export(attempt_t *attempt)
{
    DEV_TRY(prepare(attempt));
    const tensor_t *tensor = session_find(attempt->session, attempt->command->inputs[0]);
    if (!tensor)
        return no_such_handle(attempt, attempt->command->inputs[0]);
    if (tensor->fault)
        return export_start(&attempt->session->peer_copy->export, attempt,
                            (payload_t){.module = NULL}, tensor->fault);
    DEV_TRY(dev_view_require_dense(&tensor->view, "in", &attempt->err));
    return export_start(&attempt->session->peer_copy->export, attempt, payload_of_tensor(tensor),
                        NULL);
}

static dev_status_t run_export_module(attempt_t *attempt)
{
    module_t *module;
    DEV_TRY(prepare(attempt));
    DEV_TRY(modules_find(attempt->session, attempt->command->inputs[0], &module, &attempt->err));
    return export_start(&attempt->session->peer_copy->export, attempt,
                        (payload_t){.module = module_retain(module)}, NULL);
}

static dev_status_t find_payload(attempt_t *attempt, payload_t *out_payload)
{
    if (attempt->command->code == DEV_CMD_IMPORT_MODULE)
        return module_create(attempt->session->account, &out_payload->module, &attempt->err);
    tensor_t *tensor;
    DEV_TRY(find(attempt, attempt->command->target, &tensor));
    DEV_TRY(dev_view_check_writable(&tensor->view, &attempt->err));
    DEV_TRY(dev_view_require_dense(&tensor->view, "out", &attempt->err));
    *out_payload = payload_of_tensor(tensor);
    return DEV_OK;
}

static dev_status_t run_import(attempt_t *attempt)
{
    payload_t payload = {.module = NULL};
    DEV_TRY(prepare(attempt));
    if (attempt->command->code != DEV_CMD_IMPORT_MORE && !attempt->session->resumed) {
        DEV_TRY(find_payload(attempt, &payload));
        DEV_TRY(import_start(&attempt->session->peer_copy->import, attempt, payload));
    }
    return import_continue(&attempt->session->peer_copy->import, attempt);
}

static void withdraw(session_t *session)
{
    if (!session->peer_copy)
        return;
    export_end(&session->peer_copy->export);
    import_end(&session->peer_copy->import);
    free(session->peer_copy);
    session->peer_copy = NULL;
}

static dev_status_t run_withdraw(attempt_t *attempt)
{
    withdraw(attempt->session);
    return DEV_OK;
}

static const handler_t handlers[] = {
    [DEV_CMD_EXPORT] = {run_export, IS_ANSWERED, true},
    [DEV_CMD_EXPORT_MODULE] = {run_export_module, IS_ANSWERED, true},
    [DEV_CMD_IMPORT] = {run_import, IS_ANSWERED, true},
    [DEV_CMD_IMPORT_MODULE] = {run_import, IS_ANSWERED, true},
    [DEV_CMD_IMPORT_MORE] = {run_import, IS_ANSWERED, true},
    [DEV_CMD_WITHDRAW] = {run_withdraw, IS_ONLY_NOTED, false},
};

const command_group_t peer_copy_group = {
    .handlers = handlers,
    .handler_count = DEV_COUNT(handlers),
    .close_session = withdraw,
    .step = exports_step,
};
