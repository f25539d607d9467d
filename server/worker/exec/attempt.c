#include "server/worker/exec/attempt.h"

dev_status_t make_op(attempt_t *attempt, tensor_t *out_tensors[JOB_TENSORS], dev_op_t *out_op)
{
    const dev_command_t *command = attempt->command;
    const dev_view_t *inputs[DEV_MAX_INPUTS] = {NULL};
    for (int i = 0; i < DEV_MAX_INPUTS; i++) {
        out_tensors[i] = NULL;
        if (!command->inputs[i])
            continue;
        DEV_TRY(find(attempt, command->inputs[i], &out_tensors[i]));
        inputs[i] = &out_tensors[i]->view;
    }
    DEV_TRY(find(attempt, command->target, &out_tensors[JOB_OUT]));
    return dev_views_make_op(command, &out_tensors[JOB_OUT]->view, inputs,
                             &attempt->device->handle->info.caps, out_op, &attempt->err);
}

fault_t *fault_of_attempt(const attempt_t *attempt)
{
    if (attempt->fault)
        return fault_retain(attempt->fault);
    return session_fault(attempt->session, dev_command_name(attempt->command->code), &attempt->err);
}

dev_status_t answer(attempt_t *attempt, uint64_t value)
{
    answer_t *held = &attempt->session->answer;
    held->due = true;
    held->id = reply_id(attempt);
    held->value = value;
    return DEV_OK;
}

void attach_document(attempt_t *attempt, void *document, size_t size)
{
    session_set_document(attempt->session, document, size);
}
