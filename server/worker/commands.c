/* A command changes nothing until it can succeed, so one that must wait is simply tried again. One
 * that fails first waits for the session's jobs, which keeps errors and marks in the queue's order,
 * and lets a create use the memory that those jobs were still holding. */
#include "server/worker/commands.h"

#include <inttypes.h>
#include <string.h>

/* One attempt at a command. It has failed if a handler returns an error, which is in `err` unless
 * the command met an earlier one's `fault`. Otherwise `step` says how it went. */
typedef struct {
    session_t *session;
    jobs_t *jobs;
    device_t *device;
    const dev_command_t *command;
    step_t step;
    bool unfinished; /* a long read has more to send */
    fault_t *fault;
    dev_error_t err;
} attempt_t;

static dev_status_t await(attempt_t *attempt, step_t step)
{
    attempt->step = step;
    return DEV_OK;
}

static dev_status_t meet(attempt_t *attempt, fault_t *fault)
{
    attempt->fault = fault;
    return fault->status;
}

static dev_status_t no_such_handle(attempt_t *attempt, uint64_t handle)
{
    return dev_fail(&attempt->err, DEV_ERR_HANDLE,
                    "this session has no tensor %" PRIu64 ": it was freed, or never made", handle);
}

static dev_status_t find(attempt_t *attempt, uint64_t handle, tensor_t **out_tensor)
{
    tensor_t *tensor = *out_tensor = session_find(attempt->session, handle);
    if (!tensor)
        return no_such_handle(attempt, handle);
    return tensor->fault ? meet(attempt, tensor->fault) : DEV_OK;
}

static dev_status_t run_create(attempt_t *attempt)
{
    session_t *session = attempt->session;
    tensor_t tensor = {.fault = NULL};
    DEV_TRY(session_prepare_handle(session, attempt->command->target, &attempt->err));
    DEV_TRY(
        dev_view_create(attempt->command, session->command_number, &tensor.view, &attempt->err));
    if (storage_create(&session->account, dev_view_storage_bytes(&tensor.view), &tensor.storage,
                       &attempt->err) != DEV_OK)
        return dev_error_prefix(&attempt->err, "%s: ", dev_layout_text(&tensor.view.layout).text);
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
    if (!session_find(attempt->session, attempt->command->target))
        return no_such_handle(attempt, attempt->command->target);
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
    storage_t *storage = tensor->storage;
    if (storage->jobs)
        return await(attempt, STEP_AWAITING_DEVICE);
    for (size_t done = 0; done < size;) {
        dev_span_t span = dev_view_locate(&tensor->view, offset + done, size - done);
        dev_status_t status =
            device->backend->upload(device->handle, storage->address + span.offset,
                                    attempt->session->payload + done, span.size, &attempt->err);
        DEV_TRY(device_outcome(device, status, &attempt->err));
        marks_set(&storage->marks, span, NULL);
        done += span.size;
    }
    return DEV_OK;
}

static uint64_t reply_id(const attempt_t *attempt)
{
    return (uint64_t)attempt->command->params[0].integer;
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
    if (storage->jobs || session->clocks)
        return await(attempt, STEP_AWAITING_DEVICE);
    fault_t *fault = marks_find(&storage->marks, tensor->view.spans);
    if (fault)
        return meet(attempt, fault);

    dev_span_t span =
        dev_view_locate(&tensor->view, offset + session->bytes_read, size - session->bytes_read);
    if (span.size > DEV_MAX_BULK && device->backend->prefetch) {
        dev_status_t status = device->backend->prefetch(
            device->handle, storage->address + span.offset, span.size, &attempt->err);
        DEV_TRY(device_outcome(device, status, &attempt->err));
    }
    span.size = DEV_MIN(span.size, DEV_MAX_BULK);
    dev_reply_t reply = {.id = reply_id(attempt), .value = span.size};
    char *bulk;
    if (!session_reserve_reply(session, &reply, span.size, &bulk))
        return await(attempt, STEP_AWAITING_CHANNEL);
    if (span.size) {
        dev_status_t status = device->backend->download(
            device->handle, bulk, storage->address + span.offset, span.size, &attempt->err);
        DEV_TRY(device_outcome(device, status, &attempt->err));
    }
    session_commit_reply(session);
    session->bytes_read += span.size;
    attempt->unfinished = session->bytes_read < size;
    return DEV_OK;
}

static bool reply_fault(session_t *session, uint64_t id, const fault_t *fault)
{
    dev_reply_t reply = {id, fault->status, fault->command, fault->message, strlen(fault->message)};
    return session_reply(session, &reply);
}

static dev_status_t run_wait(attempt_t *attempt)
{
    session_t *session = attempt->session;
    if (session->jobs)
        return await(attempt, STEP_AWAITING_DEVICE);
    bool keep_errors = attempt->command->params[1].integer;
    const fault_t *fault = keep_errors ? NULL : unreported_first(&session->unreported);
    if (fault ? !reply_fault(session, reply_id(attempt), fault)
              : !session_reply(session, &(dev_reply_t){.id = reply_id(attempt)}))
        return await(attempt, STEP_AWAITING_CHANNEL);
    if (!keep_errors)
        unreported_clear(&session->unreported);
    return DEV_OK;
}

static dev_status_t run_clock(attempt_t *attempt)
{
    bool started = jobs_start_clock(attempt->jobs, attempt->session, reply_id(attempt));
    return started ? DEV_OK : await(attempt, STEP_AWAITING_DEVICE);
}

static dev_status_t change_kernels(attempt_t *attempt)
{
    const dev_command_t *command = attempt->command;
    kernel_choice_t *choice = &attempt->session->kernel_choice;
    if (command->code == DEV_CMD_USE_KERNEL)
        return kernels_use(attempt->device, choice, command->params[1].integer, &attempt->err);
    if (command->code == DEV_CMD_KEEP_KERNEL)
        return kernels_keep(attempt->device, choice, &attempt->err);
    tensor_t *bundle;
    DEV_TRY(find(attempt, command->inputs[0], &bundle));
    fault_t *fault = marks_find(&bundle->storage->marks, bundle->view.spans);
    return fault ? meet(attempt, fault) : kernels_add(attempt->device, bundle, &attempt->err);
}

static dev_status_t run_kernels(attempt_t *attempt)
{
    session_t *session = attempt->session;
    char *no_bulk;
    if (session->jobs)
        return await(attempt, STEP_AWAITING_DEVICE);
    if (!session_reserve_reply(session, &(dev_reply_t){.id = reply_id(attempt)}, 0, &no_bulk))
        return await(attempt, STEP_AWAITING_CHANNEL);
    DEV_TRY(change_kernels(attempt));
    session_commit_reply(session);
    return DEV_OK;
}

static dev_status_t run_op(attempt_t *attempt)
{
    dev_op_t *op = jobs_next_op(attempt->jobs);
    if (!op)
        return await(attempt, STEP_AWAITING_DEVICE);
    tensor_t *tensors[JOB_TENSORS] = {NULL};
    const dev_view_t *inputs[DEV_MAX_INPUTS] = {NULL};
    for (int i = 0; i < DEV_MAX_INPUTS; i++) {
        if (!attempt->command->inputs[i])
            continue;
        DEV_TRY(find(attempt, attempt->command->inputs[i], &tensors[i]));
        inputs[i] = &tensors[i]->view;
    }
    DEV_TRY(find(attempt, attempt->command->target, &tensors[JOB_OUT]));
    DEV_TRY(dev_views_make_op(attempt->command, &tensors[JOB_OUT]->view, inputs,
                              &attempt->device->handle->info.caps, op, &attempt->err));
    jobs_start_op(attempt->jobs, attempt->session, tensors);
    return DEV_OK;
}

/* What becomes of a command's error, besides being kept for the next wait. */
typedef enum {
    MARKS_TARGET, /* whoever reads the target meets it */
    BINDS_TARGET, /* the new handle stands for it */
    IS_ANSWERED,  /* it is the reply, and so counts as reported */
    IS_ONLY_NOTED,
} consequence_t;

typedef struct {
    dev_status_t (*run)(attempt_t *attempt);
    consequence_t consequence;
} handler_t;

static handler_t handler_of(uint64_t code)
{
    static const handler_t handlers[DEV_CMD_END] = {
        [DEV_CMD_CREATE] = {run_create, BINDS_TARGET},
        [DEV_CMD_FREE] = {run_free, IS_ONLY_NOTED},
        [DEV_CMD_VIEW_ROWS] = {run_view, BINDS_TARGET},
        [DEV_CMD_VIEW_SHAPE] = {run_view, BINDS_TARGET},
        [DEV_CMD_VIEW_ELEMENTS] = {run_view, BINDS_TARGET},
        [DEV_CMD_VIEW_SCALES] = {run_view, BINDS_TARGET},
        [DEV_CMD_WRITE] = {run_write, MARKS_TARGET},
        [DEV_CMD_READ] = {run_read, IS_ANSWERED},
        [DEV_CMD_WAIT] = {run_wait, IS_ANSWERED},
        [DEV_CMD_CLOCK] = {run_clock, IS_ANSWERED},
        [DEV_CMD_USE_KERNEL] = {run_kernels, IS_ANSWERED},
        [DEV_CMD_KEEP_KERNEL] = {run_kernels, IS_ANSWERED},
        [DEV_CMD_ADD_KERNELS] = {run_kernels, IS_ANSWERED},
    };
    return code < DEV_CMD_END && handlers[code].run ? handlers[code]
                                                    : (handler_t){run_op, MARKS_TARGET};
}

static step_t spread(attempt_t *attempt, fault_t *fault, consequence_t consequence)
{
    session_t *session = attempt->session;
    uint64_t target = attempt->command->target;
    if (consequence == IS_ANSWERED) {
        if (!reply_fault(session, reply_id(attempt), fault))
            return STEP_AWAITING_CHANNEL;
        unreported_remove(&session->unreported, fault);
        return STEP_DONE;
    }
    tensor_t *tensor = session_find(session, target);
    if (consequence == MARKS_TARGET && tensor && tensor->storage)
        storage_mark(tensor->storage, tensor->view.spans, fault);
    if (consequence == BINDS_TARGET &&
        session_prepare_handle(session, target, &attempt->err) == DEV_OK)
        session_bind(session, target, (tensor_t){.fault = fault_retain(fault)}, &attempt->err);
    unreported_add(&session->unreported, fault);
    return STEP_DONE;
}

static step_t run_command(attempt_t *attempt)
{
    const dev_command_t *command = attempt->command;
    handler_t handler = handler_of(command->code);
    dev_status_t status =
        command->too_new
            ? dev_fail(&attempt->err, DEV_ERR_UNSUPPORTED,
                       "devd %s does not know code %" PRIu64
                       ", or an input or a parameter that it was given: upgrade the daemon",
                       dev_version(), command->code)
            : handler.run(attempt);
    if (status == DEV_OK)
        return attempt->step;
    if (attempt->session->jobs)
        return STEP_AWAITING_DEVICE;
    fault_t *fault = attempt->fault ? fault_retain(attempt->fault)
                                    : fault_create(attempt->session->command_number,
                                                   dev_command_name(command->code), &attempt->err);
    step_t step = spread(attempt, fault, handler.consequence);
    fault_release(&fault);
    return step;
}

/* The client may be waiting for a reply that was in the dropped part, so it is told at once. */
static step_t refuse_batch(session_t *session)
{
    if (session->jobs)
        return STEP_AWAITING_DEVICE;
    fault_t *fault = fault_create(session->command_number, "the rest of a batch was dropped",
                                  &session->malformed);
    bool sent = reply_fault(session, 0, fault);
    fault_release(&fault);
    return sent ? STEP_DONE : STEP_AWAITING_CHANNEL;
}

step_t commands_step(session_t *session, jobs_t *jobs)
{
    if (session->replies.size > REPLIES_HELD && !session_reply(session, NULL))
        return STEP_AWAITING_CHANNEL;
    if (!session->has_command && !session_fetch(session))
        return STEP_AWAITING_CHANNEL;

    /* Field by field, to leave the error's kilobyte untouched. */
    attempt_t attempt;
    attempt.session = session;
    attempt.jobs = jobs;
    attempt.device = jobs->device;
    attempt.command = &session->command;
    attempt.step = STEP_DONE;
    attempt.unfinished = false;
    attempt.fault = NULL;
    step_t step =
        session->malformed.status == DEV_OK ? run_command(&attempt) : refuse_batch(session);
    session->has_command = step != STEP_DONE || attempt.unfinished;
    return step;
}
