#include "server/worker/crossing/crossing.h"

#include <stdlib.h>

#include "proto/crossing_commands.h"
#include "server/worker/crossing/export.h"
#include "server/worker/crossing/import.h"
#include "server/worker/modules/modules.h"

typedef struct session_crossing {
    export_t export;
    import_t import;
} session_crossing_t;

static dev_status_t prepare(attempt_t *attempt, session_crossing_t **out_own)
{
    session_t *session = attempt->session;
    if (!session->crossing && !(session->crossing = calloc(1, sizeof *session->crossing)))
        return dev_out_of_memory(&attempt->err);
    *out_own = session->crossing;
    return DEV_OK;
}

/* A tensor that is spoiled is exported all the same, so that its error follows it. */
static dev_status_t run_export(attempt_t *attempt)
{
    session_crossing_t *own;
    DEV_TRY(prepare(attempt, &own));
    const tensor_t *tensor = session_find(attempt->session, attempt->command->inputs[0]);
    if (!tensor)
        return no_such_handle(attempt, attempt->command->inputs[0]);
    if (tensor->fault)
        return export_start(&own->export, attempt, (cargo_t){.module = NULL}, tensor->fault);
    return export_start(&own->export, attempt, cargo_of_tensor(tensor), NULL);
}

static dev_status_t run_export_module(attempt_t *attempt)
{
    session_crossing_t *own;
    module_t *module;
    DEV_TRY(prepare(attempt, &own));
    DEV_TRY(module_handles_find(modules_of(attempt->session), attempt->command->inputs[0], &module,
                                &attempt->err));
    return export_start(&own->export, attempt, cargo_of_module(module), NULL);
}

static dev_status_t find_cargo(attempt_t *attempt, cargo_t *out_cargo)
{
    if (attempt->command->code == DEV_CMD_IMPORT_MODULE) {
        module_t *module;
        DEV_TRY(module_create(attempt->session->account, &module, &attempt->err));
        *out_cargo = cargo_of_module(module);
        module_release(&module);
        return DEV_OK;
    }
    tensor_t *tensor;
    DEV_TRY(find(attempt, attempt->command->target, &tensor));
    DEV_TRY(dev_view_check_writable(&tensor->view, &attempt->err));
    *out_cargo = cargo_of_tensor(tensor);
    return DEV_OK;
}

static dev_status_t run_import(attempt_t *attempt)
{
    session_crossing_t *own;
    cargo_t cargo;
    DEV_TRY(prepare(attempt, &own));
    if (attempt->command->code != DEV_CMD_IMPORT_MORE && !attempt->session->resumed) {
        DEV_TRY(find_cargo(attempt, &cargo));
        DEV_TRY(import_start(&own->import, attempt, cargo));
    }
    return import_continue(&own->import, attempt);
}

static void withdraw(session_t *session)
{
    if (!session->crossing)
        return;
    export_end(&session->crossing->export);
    import_end(&session->crossing->import);
    free(session->crossing);
    session->crossing = NULL;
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

const part_t crossing_part = {
    .handlers = handlers,
    .handler_count = DEV_COUNT(handlers),
    .close_session = withdraw,
    .step = exports_step,
};
