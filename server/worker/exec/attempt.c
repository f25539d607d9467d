#include "server/worker/exec/attempt.h"

dev_status_t make_job(attempt_t *attempt, tensor_t **out_tensors, job_t *job)
{
    const dev_command_t *command = attempt->command;
    const dev_op_def_t *def = dev_op_def(command->code);
    for (unsigned i = 1; i < def->operand_count; i++) {
        out_tensors[i] = NULL;
        if (command->inputs[i - 1])
            DEV_TRY(find(attempt, command->inputs[i - 1], &out_tensors[i]));
    }
    DEV_TRY(find(attempt, command->target, &out_tensors[0]));
    return job_fill(job, attempt->device, def, out_tensors, command->params, &attempt->err);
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
