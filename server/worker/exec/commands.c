#include "server/worker/exec/commands.h"

#include "server/worker/graph/graph_commands.h"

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

/* An operand that the command would have updated stays as it is. */
static void mark_outputs(session_t *session, fault_t *fault)
{
    const dev_op_def_t *def = dev_op_def(session->command.code);
    for (unsigned i = 0; i < (def ? def->operand_count : 1); i++) {
        tensor_t *tensor = session_find(session, dev_command_operand(&session->command, i));
        if (tensor && tensor->storage && !tensor->view.read_only &&
            (!def || def->operands[i].role == DEV_ROLE_WRITTEN))
            storage_mark(tensor->storage, &tensor->view.operand, tensor->view.spans, fault);
    }
}

static dev_status_t run_op(attempt_t *attempt)
{
    session_t *session = attempt->session;
    fault_t *cancelled = cancellation(attempt);
    if (cancelled) {
        if (session->jobs)
            return await(attempt, STEP_AWAITING_DEVICE);
        mark_outputs(session, cancelled);
        return DEV_OK;
    }
    job_t *job = jobs_next(attempt->jobs);
    if (!job)
        return await(attempt, STEP_AWAITING_DEVICE);
    tensor_t *tensors[DEV_MAX_OPERANDS];
    DEV_TRY(make_job(attempt, tensors, job));
    if (!job_may_start(job, session))
        return await(attempt, STEP_AWAITING_DEVICE);
    jobs_start(attempt->jobs, job, session);
    return DEV_OK;
}

static void report_fault(attempt_t *attempt, fault_t *fault, consequence_t consequence)
{
    session_t *session = attempt->session;
    uint64_t target = attempt->command->target;
    if (consequence == IS_ANSWERED) {
        answer(attempt, 0);
        session->answer.fault = fault_retain(fault);
        unreported_remove(&session->unreported, fault);
        return;
    }
    if (consequence == FAILS_RECORDING) {
        graphs_fail_recording(session, fault);
        return;
    }
    if (consequence == MARKS_TARGET)
        mark_outputs(session, fault);
    if (consequence == FAILS_RUN)
        graphs_fail_run(attempt, fault);
    if (consequence == BINDS_TARGET)
        session_bind_fault(session, target, fault);
    unreported_add(&session->unreported, fault);
}

static dev_status_t refuse_unknown(attempt_t *attempt)
{
    return dev_fail(&attempt->err, DEV_ERR_UNSUPPORTED,
                    "devd %s does not know code %" PRIu64
                    ", or an input or a parameter that it was given: upgrade the daemon",
                    dev_version(), attempt->command->code);
}

/* An unknown code is taken for an op. */
static const handler_t *handler_of(const session_t *session)
{
    static const handler_t op = {run_op, MARKS_TARGET, false};
    static const handler_t unknown = {refuse_unknown, MARKS_TARGET, false};
    static const handler_t recorded = {graphs_record, FAILS_RECORDING, false};
    static const handler_t unknown_recorded = {refuse_unknown, FAILS_RECORDING, false};
    if (dev_op_def(session->command.code))
        return session->recording ? &recorded : &op;
    const handler_t *handler = command_groups_handler(session->command.code);
    return handler ? handler : session->recording ? &unknown_recorded : &unknown;
}

/* Ops, and the commands on handles that come between them. */
static bool continues_run(const handler_t *handler, uint64_t code)
{
    return handler->run == run_op || handler->consequence == BINDS_TARGET || code == DEV_CMD_FREE ||
           code == DEV_CMD_GRAPH_RUN;
}

static step_t run_command(attempt_t *attempt)
{
    session_t *session = attempt->session;
    const dev_command_t *command = attempt->command;
    const handler_t *handler = handler_of(session);
    if (!continues_run(handler, command->code))
        jobs_end_run(attempt->jobs);
    if (handler->after_jobs && session->jobs)
        return STEP_AWAITING_DEVICE;
    dev_status_t status = command->too_new ? refuse_unknown(attempt) : handler->run(attempt);
    if (status == DEV_OK)
        return attempt->step;
    if (session->jobs) {
        session_set_document(attempt->session, NULL, 0);
        return STEP_AWAITING_DEVICE;
    }
    fault_t *fault = fault_of_attempt(attempt);
    report_fault(attempt, fault, handler->consequence);
    fault_release(&fault);
    attempt->unfinished = false;
    return STEP_DONE;
}

/* The client may be waiting for a reply that was in the dropped part, so it is told at once. */
static step_t refuse_batch(session_t *session)
{
    if (session->jobs)
        return STEP_AWAITING_DEVICE;
    fault_t *fault = session_fault(session, "the rest of a batch was dropped", &session->malformed);
    session->answer = (answer_t){.due = true, .fault = fault};
    return STEP_DONE;
}

/* Replies keep their order, so an answer follows the clocks that are in flight. */
static step_t send_answer(session_t *session, size_t *bytes)
{
    if (session->clocks)
        return STEP_AWAITING_DEVICE;
    *bytes += DEV_MIN(session->answer.document_size, DEV_MAX_BULK);
    return session_send_answer(session) ? STEP_DONE : STEP_AWAITING_CHANNEL;
}

step_t commands_step(session_t *session, jobs_t *jobs, size_t *bytes)
{
    if (session->replies.size > REPLIES_HELD && !session_reply(session, NULL))
        return STEP_AWAITING_CHANNEL;
    if (session->answer.due)
        return send_answer(session, bytes);
    if (!session->has_command && !session_fetch(session))
        return STEP_AWAITING_CHANNEL;
    if (!session->has_command)
        return STEP_DONE;

    /* Field by field, to leave the error's kilobyte untouched. */
    attempt_t attempt;
    attempt.session = session;
    attempt.jobs = jobs;
    attempt.device = jobs->device;
    attempt.command = &session->command;
    attempt.step = STEP_DONE;
    attempt.unfinished = false;
    attempt.bytes = 0;
    attempt.fault = NULL;
    step_t step =
        session->malformed.status == DEV_OK ? run_command(&attempt) : refuse_batch(session);
    session->has_command = step != STEP_DONE || attempt.unfinished;
    session->resumed = session->has_command;
    *bytes += attempt.bytes;
    return step;
}
