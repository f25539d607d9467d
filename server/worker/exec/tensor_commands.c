#include <stdlib.h>

#include "server/log.h"
#include "server/worker/exec/commands.h"
#include "server/worker/graph/temporaries.h"

/* A read of a strided view moves this many contiguous runs in a step. */
#define RUNS_A_STEP 256
#define RUN_COST    512 /* in bytes that would take as long */

/* A write that moves to another huge page may have that zeroed whole, and so ends its step. */
#define PAGE_BYTES (2 * DEV_MIB)
#define PAGE_COST  (256 * DEV_KIB)

static dev_status_t run_create(attempt_t *attempt)
{
    session_t *session = attempt->session;
    tensor_t tensor = {.fault = NULL};
    DEV_TRY(session_prepare_handle(session, attempt->command->target, &attempt->err));
    DEV_TRY(
        dev_view_create(attempt->command, session->command_number, &tensor.view, &attempt->err));
    if (storage_create(session->account, dev_view_storage_bytes(&tensor.view), &tensor.storage,
                       &attempt->err) != DEV_OK)
        return dev_error_prefix(&attempt->err, "%s: ", dev_layout_text(&tensor.view.layout).text);
    attempt->bytes = DEV_MIN(tensor.storage->size / 4, DEV_MIB); /* about what zeroing it costs */
    return session_bind(session, attempt->command->target, tensor, &attempt->err);
}

static dev_status_t run_view(attempt_t *attempt)
{
    tensor_t *base, tensor = {.fault = NULL};
    DEV_TRY(session_prepare_handle(attempt->session, attempt->command->target, &attempt->err));
    DEV_TRY(find(attempt, attempt->command->inputs[0], &base));
    DEV_TRY(dev_view_derive(&base->view, attempt->command, &tensor.view, &attempt->err));
    tensor.storage = storage_retain(base->storage);
    return session_bind(attempt->session, attempt->command->target, tensor, &attempt->err);
}

static dev_status_t run_free(attempt_t *attempt)
{
    const tensor_t *tensor = session_find(attempt->session, attempt->command->target);
    if (!tensor)
        return no_such_handle(attempt, attempt->command->target);
    if (tensor->storage && tensor->storage->lifetime)
        attempt->bytes = temporaries_note_free(tensor->storage) * 64; /* about what that costs */
    session_unbind(attempt->session, attempt->command->target);
    return DEV_OK;
}

static dev_status_t run_write(attempt_t *attempt)
{
    device_t *device = attempt->device;
    size_t offset = (size_t)attempt->command->params[0].integer;
    size_t size = (size_t)attempt->command->params[1].integer;
    tensor_t *tensor;
    DEV_TRY(find(attempt, attempt->command->target, &tensor));
    DEV_TRY(dev_view_check_range(&tensor->view, offset, size, &attempt->err));
    DEV_TRY(dev_view_check_writable(&tensor->view, &attempt->err));
    storage_t *storage = tensor->storage;
    if (storage->jobs)
        return await(attempt, STEP_AWAITING_DEVICE);
    size_t *done = &attempt->session->bytes_moved;
    for (size_t run = 0; attempt->bytes < PAGE_COST && *done < size; run++) {
        dev_span_t span = dev_view_locate(&tensor->view, offset + *done, size - *done);
        if (span.offset / PAGE_BYTES != storage->written_page)
            attempt->bytes += PAGE_COST;
        storage->written_page = span.offset / PAGE_BYTES;
        dev_status_t status =
            device->backend->upload(device->handle, storage->address + span.offset,
                                    attempt->session->payload + *done, span.size, &attempt->err);
        DEV_TRY(device_outcome(device, status, &attempt->err));
        if (storage->marks.count)
            marks_set(&storage->marks, &(dev_footprint_t){.span = span}, NULL);
        *done += span.size;
        attempt->bytes += span.size + (run ? RUN_COST : 0);
        ACCOUNT_COUNT(attempt->session->account, bytes_written, span.size);
    }
    attempt->unfinished = *done < size;
    return DEV_OK;
}

static dev_status_t download(attempt_t *attempt, const tensor_t *tensor, size_t offset, size_t size,
                             char *out_bytes)
{
    device_t *device = attempt->device;
    for (size_t done = 0; done < size;) {
        dev_span_t span =
            dev_view_locate(&tensor->view, offset + done, DEV_MIN(size - done, DEV_MAX_BULK));
        dev_status_t status = device->backend->download(device->handle, out_bytes + done,
                                                        tensor->storage->address + span.offset,
                                                        span.size, &attempt->err);
        DEV_TRY(device_outcome(device, status, &attempt->err));
        attempt->bytes += span.size + (done ? RUN_COST : 0);
        done += span.size;
    }
    return DEV_OK;
}

/* Sends one chunk, which the back end copies straight into the ring. */
static dev_status_t run_read(attempt_t *attempt)
{
    session_t *session = attempt->session;
    device_t *device = attempt->device;
    size_t offset = (size_t)attempt->command->params[1].integer;
    size_t size = (size_t)attempt->command->params[2].integer;
    tensor_t *tensor;
    DEV_TRY(find(attempt, attempt->command->inputs[0], &tensor));
    DEV_TRY(dev_view_check_range(&tensor->view, offset, size, &attempt->err));
    storage_t *storage = tensor->storage;
    if (storage->writers || session->clocks)
        return await(attempt, STEP_AWAITING_DEVICE);
    fault_t *fault = storage_fault(storage, &tensor->view.operand, tensor->view.spans);
    if (fault)
        return fail_with(attempt, fault);

    size_t from = offset + session->bytes_moved, left = size - session->bytes_moved;
    dev_span_t span = dev_view_locate(&tensor->view, from, left);
    if (span.size > DEV_MAX_BULK && device->backend->prefetch) {
        dev_status_t status = device->backend->prefetch(
            device->handle, storage->address + span.offset, span.size, &attempt->err);
        DEV_TRY(device_outcome(device, status, &attempt->err));
    }
    size_t chunk =
        tensor->view.operand.strided ? DEV_MIN(left, RUNS_A_STEP * span.size) : span.size;
    chunk = DEV_MIN(chunk, DEV_MAX_BULK);
    dev_reply_t reply = {.id = reply_id(attempt), .value = chunk};
    char *bulk;
    if (!session_reserve_reply(session, &reply, chunk, &bulk))
        return await(attempt, STEP_AWAITING_CHANNEL);
    DEV_TRY(download(attempt, tensor, from, chunk, bulk));
    ACCOUNT_COUNT(session->account, bytes_read, chunk);
    session_commit_reply(session);
    session->bytes_moved += chunk;
    attempt->unfinished = chunk < left;
    return DEV_OK;
}

static dev_status_t run_wait(attempt_t *attempt)
{
    session_t *session = attempt->session;
    bool keep_errors = attempt->command->params[1].integer;
    if (!keep_errors && unreported_first(&session->unreported)) {
        session->answer.fault = fault_retain(unreported_first(&session->unreported));
        unreported_clear(&session->unreported);
    }
    return answer(attempt, 0);
}

static dev_status_t run_clock(attempt_t *attempt)
{
    bool started = jobs_start_clock(attempt->jobs, attempt->session, reply_id(attempt));
    return started ? DEV_OK : await(attempt, STEP_AWAITING_DEVICE);
}

static dev_status_t run_op_supported(attempt_t *attempt)
{
    dev_op_t op;
    DEV_TRY(dev_op_get_words(attempt->command, &op, &attempt->err));
    DEV_TRY(dev_op_check(&op, &attempt->err));
    DEV_TRY(attempt->device->backend->fits(attempt->device->handle, &op, &attempt->err));
    return answer(attempt, 0);
}

/* ---- The choice of kernels ---- */

static dev_status_t check_number(const device_t *device, int64_t number, dev_error_t *err)
{
    const backend_device_t *handle = device->handle;
    if ((uint64_t)number > handle->kernel_count)
        return dev_fail(err, DEV_ERR_RANGE, "%s has %zu kernels, and so no kernel %" PRId64,
                        device->name, handle->kernel_count, number);
    const backend_kernel_t *kernel = number ? &handle->kernels[number - 1] : NULL;
    if (kernel && kernel->why_off[0])
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s is off: %s", kernel->name, kernel->why_off);
    return DEV_OK;
}

static dev_status_t run_use_kernel(attempt_t *attempt)
{
    int64_t number = attempt->command->params[1].integer;
    DEV_TRY(check_number(attempt->device, number, &attempt->err));
    attempt->session->kernel_choice.number = (size_t)number;
    return answer(attempt, 0);
}

static dev_status_t require_admin(attempt_t *attempt)
{
    const user_t *user = &attempt->session->admission.user;
    if (user->admin)
        return DEV_OK;
    return dev_fail(&attempt->err, DEV_ERR_DENIED,
                    "only an admin may change the kernels that every session runs, and %s is not "
                    "one: ask the node's operator",
                    user->name);
}

static dev_status_t run_keep_kernel(attempt_t *attempt)
{
    device_t *device = attempt->device;
    const kernel_choice_t *choice = &attempt->session->kernel_choice;
    DEV_TRY(require_admin(attempt));
    if (!choice->latest.code)
        return dev_fail(&attempt->err, DEV_ERR_INVALID,
                        "the session has run no matmul, so there is no shape");
    DEV_TRY(check_number(device, (int64_t)choice->number, &attempt->err));
    const char *name = choice->number ? device->handle->kernels[choice->number - 1].name : NULL;
    DEV_TRY(tuning_store(&device->tuning, &choice->latest, name, &attempt->err));
    return answer(attempt, 0);
}

static dev_status_t run_add_kernels(attempt_t *attempt)
{
    device_t *device = attempt->device;
    dev_error_t *err = &attempt->err;
    tensor_t *bundle;
    DEV_TRY(require_admin(attempt));
    DEV_TRY(find(attempt, attempt->command->inputs[0], &bundle));
    fault_t *fault = storage_fault(bundle->storage, &bundle->view.operand, bundle->view.spans);
    if (fault)
        return fail_with(attempt, fault);
    if (!device->backend->add_kernels)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s takes no kernel bundles", device->name);
    if (!device->page->allow_sent_kernels)
        return dev_fail(err, DEV_ERR_UNSUPPORTED,
                        "this devd runs no code that a client sends; its operator can allow that "
                        "with --allow-sent-kernels");
    DEV_TRY(dev_view_require_dense(&bundle->view, "the bundle", err));
    size_t size = bundle->view.spans[DEV_SPAN_DATA].size;
    if (size == 0 || size > DEV_MAX_BUNDLE_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT, "the bundle has %zu bytes, but must have from 1 to %d",
                        size, DEV_MAX_BUNDLE_BYTES);
    char *bytes = malloc(size);
    if (!bytes)
        return dev_out_of_memory(err);
    log_line(LOG_INFO, "%s: a client has sent a kernel bundle of %zu bytes", device->name, size);
    dev_status_t status = download(attempt, bundle, 0, size, bytes);
    if (status == DEV_OK)
        status = device->backend->add_kernels(device->handle, bytes, size, err);
    free(bytes);
    DEV_TRY(device_outcome(device, status, err));
    device->tuning.version++;
    kernels_publish(device);
    return answer(attempt, 0);
}

static const handler_t handlers[DEV_CMD_END] = {
    [DEV_CMD_CREATE] = {run_create, BINDS_TARGET, false},
    [DEV_CMD_FREE] = {run_free, IS_ONLY_NOTED, false},
    [DEV_CMD_VIEW_ROWS] = {run_view, BINDS_TARGET, false},
    [DEV_CMD_VIEW_SHAPE] = {run_view, BINDS_TARGET, false},
    [DEV_CMD_VIEW_ELEMENTS] = {run_view, BINDS_TARGET, false},
    [DEV_CMD_VIEW_SCALES] = {run_view, BINDS_TARGET, false},
    [DEV_CMD_VIEW_STRIDED] = {run_view, BINDS_TARGET, false},
    [DEV_CMD_WRITE] = {run_write, MARKS_TARGET, false},
    [DEV_CMD_READ] = {run_read, IS_ANSWERED, false},
    [DEV_CMD_WAIT] = {run_wait, IS_ANSWERED, true},
    [DEV_CMD_CLOCK] = {run_clock, IS_ANSWERED, false},
    [DEV_CMD_USE_KERNEL] = {run_use_kernel, IS_ANSWERED, true},
    [DEV_CMD_KEEP_KERNEL] = {run_keep_kernel, IS_ANSWERED, true},
    [DEV_CMD_ADD_KERNELS] = {run_add_kernels, IS_ANSWERED, true},
    [DEV_CMD_OP_SUPPORTED] = {run_op_supported, IS_ANSWERED, false},
};

const command_group_t tensor_group = {.handlers = handlers, .handler_count = DEV_COUNT(handlers)};
