#include "server/worker/modules/stacking.h"

#include <stdlib.h>

void stacking_close(stacking_t *stacking)
{
    storage_release(&stacking->stack.storage);
    module_release(&stacking->module);
    free(stacking->entries);
    *stacking = (stacking_t){.module = NULL};
}

static holding_t *holding_at(const stacking_t *stacking, size_t place)
{
    return &stacking->module->holdings[stacking->entries[place]];
}

/* The module's storage that is this very stack, or NULL. */
static storage_t *find_shared(const stacking_t *stacking)
{
    storage_t *storage = holding_at(stacking, 0)->storage;
    for (size_t i = 0; i < stacking->count; i++) {
        const holding_t *holding = holding_at(stacking, i);
        if (holding->storage != storage || holding->stacked != stacking->count ||
            holding->place != i)
            return NULL;
    }
    return storage;
}

/* An entry moves once, and to one place, so no session can make a module grow. */
static bool claim_places(const stacking_t *stacking)
{
    for (size_t i = 0; i < stacking->count; i++) {
        if (holding_at(stacking, i)->stacked)
            return false;
        holding_at(stacking, i)->place = (uint32_t)i;
    }
    for (size_t i = 0; i < stacking->count; i++)
        if (holding_at(stacking, i)->place != i)
            return false;
    return true;
}

/* Another session may have finished the same stack meanwhile. The owner's charge never grows: the
 * session that had room for the stack pays for any old memory that tensors still hold. */
static void share(stacking_t *stacking, account_t *account)
{
    storage_t *shared = find_shared(stacking), **own = &stacking->stack.storage;
    if (shared) {
        storage_release(own);
        *own = storage_retain(shared);
    } else if (stacking->module->published && claim_places(stacking)) {
        storage_give(*own, stacking->module->account);
        for (size_t i = 0; i < stacking->count; i++) {
            holding_t *holding = holding_at(stacking, i);
            storage_give(holding->storage, account);
            storage_release(&holding->storage);
            holding->storage = storage_retain(*own);
            holding->stacked = (uint32_t)stacking->count;
        }
    }
}

dev_status_t stacking_open(stacking_t *stacking, module_t *module, const char *list, size_t count,
                           account_t *account, dev_error_t *err)
{
    *stacking = (stacking_t){.module = module_retain(module), .count = count};
    if (count < 1)
        return dev_fail(err, DEV_ERR_RANGE, "a stack has one or more entries, of 4 bytes each");
    if (!(stacking->entries = malloc(count * sizeof *stacking->entries)))
        return dev_out_of_memory(err);
    dev_layout_t layout = {0};
    for (size_t i = 0; i < count; i++) {
        const uint32_t index = dev_handle_list_get(list, i);
        DEV_TRY(module_check_index(module, index, err));
        const dev_manifest_entry_t *entry = &module->manifest.entries[index];
        DEV_TRY(dev_stack_grow(&layout, entry->name, &entry->layout, err));
        stacking->entries[i] = entry->owner;
    }
    stacking->stack.view = dev_manifest_view(&layout);
    storage_t *shared = find_shared(stacking);
    if (!shared)
        return storage_create(account, dev_view_storage_bytes(&stacking->stack.view),
                              &stacking->stack.storage, err);
    stacking->stack.storage = storage_retain(shared);
    stacking->copied = count;
    return DEV_OK;
}

static dev_status_t copy_next(stacking_t *stacking, attempt_t *attempt)
{
    job_t *job = jobs_next(attempt->jobs);
    if (!job)
        return await(attempt, STEP_AWAITING_DEVICE);
    tensor_t in = module_tensor(stacking->module, stacking->entries[stacking->copied]);
    tensor_t out = {.storage = stacking->stack.storage,
                    .view = dev_stack_view(&in.view.layout, stacking->count, stacking->copied)};
    out.view.storage = (uintptr_t)out.storage;
    out.view.read_only = false;
    tensor_t *tensors[DEV_MAX_OPERANDS] = {&out, &in};
    const dev_param_t params[DEV_MAX_OP_PARAMS] = {{0}};
    DEV_TRY(job_fill(job, attempt->device, &dev_op_copy, tensors, params, &attempt->err));
    if (!job_may_start(job, attempt->session))
        return await(attempt, STEP_AWAITING_DEVICE);
    jobs_start(attempt->jobs, job, attempt->session);
    stacking->copied++;
    attempt->unfinished = true;
    return DEV_OK;
}

dev_status_t stacking_continue(stacking_t *stacking, attempt_t *attempt)
{
    const tensor_t *stack = &stacking->stack;
    fault_t *fault = storage_fault(stack->storage, &stack->view.operand, stack->view.spans);
    if (fault)
        return dev_fail(&attempt->err, fault->status, "%s", fault->message);
    if (stacking->copied < stacking->count)
        return copy_next(stacking, attempt);
    share(stacking, attempt->session->account);
    storage_retain(stack->storage);
    return session_bind(attempt->session, attempt->command->target, *stack, &attempt->err);
}
