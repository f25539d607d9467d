#include "client/devctl/job/job.h"

#include <string.h>

#include "client/devctl/job/room.h"

dev_status_t ctl_remote_queue(dev_session_t *session, const dev_op_t *op,
                              const ctl_tensors_t *tensors, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    return ctl_call(dev_op_run(session, def, tensors->operands, def->operand_count, op->params,
                               def->param_count),
                    err);
}

dev_status_t ctl_remote_write(dev_session_t *session, dev_tensor_t tensor,
                              const dev_operand_t *operand, dev_error_t *err)
{
    size_t bytes = dev_operand_bytes(operand);
    return ctl_call(dev_tensor_write(session, tensor, 0, operand->data, bytes), err);
}

dev_status_t ctl_remote_read(dev_session_t *session, dev_tensor_t tensor,
                             const dev_operand_t *operand, dev_error_t *err)
{
    size_t bytes = dev_operand_bytes(operand);
    return ctl_call(dev_tensor_read(session, tensor, 0, operand->data, bytes), err);
}

uint64_t ctl_op_bytes(const dev_op_t *op)
{
    uint64_t bytes = 0;
    FOR_EACH_OPERAND (i, op)
        bytes += dev_operand_bytes(&op->operands[i]);
    return bytes;
}

uint64_t ctl_verify_bytes(const dev_op_t *op)
{
    uint64_t copies = dev_op_is_update(dev_op_def(op->code)) ? 3 : 1;
    return copies * ctl_op_bytes(op) + dev_verify_quickly_bytes(op);
}

static dev_role_t role_of(const ctl_job_t *job, unsigned operand)
{
    return dev_op_def(job->op.code)->operands[operand].role;
}

/* Waits, so that a limit of the daemon's shows before the host's side is allocated. */
static dev_status_t create_tensors(ctl_job_t *job, dev_error_t *err)
{
    const dev_op_t *op = &job->op;
    DEV_TRY(ctl_room_check(job->session, ctl_op_bytes(op), ctl_verify_bytes(op), err));
    FOR_EACH_OPERAND (i, op) {
        const dev_operand_t *operand = &op->operands[i];
        dev_layout_t base = dev_operand_storage(operand);
        CTL_TRY(dev_tensor_create(job->session, &base, &job->bases[i]), err);
        job->tensors.operands[i] = job->bases[i];
        if (operand->strided)
            CTL_TRY(dev_tensor_view_strided(job->session, job->bases[i], &operand->layout,
                                            operand->strides, 0, &job->tensors.operands[i]),
                    err);
    }
    return ctl_call(dev_session_wait(job->session), err);
}

static dev_status_t fill(const ctl_job_t *job, dev_op_t *op, dev_error_t *err)
{
    FOR_EACH_OPERAND (i, op)
        op->operands[i].data = NULL;
    return dev_example_fill_with(op, DEV_VALUES_RANDOM, DEV_INDICES_SPREAD, job->seed, err);
}

static dev_status_t send_inputs(const ctl_job_t *job, const dev_op_t *op, dev_error_t *err)
{
    FOR_EACH_OPERAND (i, op)
        if (role_of(job, i) != DEV_ROLE_WRITTEN)
            DEV_TRY(ctl_remote_write(job->session, job->bases[i], &op->operands[i], err));
    return DEV_OK;
}

dev_status_t ctl_job_open(ctl_job_t *job, ctl_target_t *target, const dev_op_t *variant,
                          dev_example_size_t size, uint64_t seed, dev_error_t *err)
{
    *job = (ctl_job_t){.op = *variant, .seed = seed};
    if (dev_example_shape(&job->op, size, err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    DEV_TRY(ctl_target_session(target, err));
    job->session = target->session;
    DEV_TRY(create_tensors(job, err));
    DEV_TRY(fill(job, &job->op, err));
    return send_inputs(job, &job->op, err);
}

void ctl_job_close(ctl_job_t *job)
{
    if (!job->session)
        return;
    FOR_EACH_OPERAND (i, &job->op) {
        if (job->tensors.operands[i].id != job->bases[i].id)
            dev_tensor_free(job->session, &job->tensors.operands[i]);
        dev_tensor_free(job->session, &job->bases[i]);
    }
    dev_example_free(&job->op);
}

dev_status_t ctl_job_poison(ctl_job_t *job, dev_error_t *err)
{
    FOR_EACH_OPERAND (i, &job->op) {
        const dev_operand_t *operand = &job->op.operands[i];
        if (role_of(job, i) != DEV_ROLE_WRITTEN)
            continue;
        memset(operand->data, 0xFF, dev_operand_bytes(operand));
        DEV_TRY(ctl_remote_write(job->session, job->bases[i], operand, err));
    }
    return DEV_OK;
}

static dev_status_t read_results(const ctl_job_t *job, const dev_op_t *into, dev_error_t *err)
{
    FOR_EACH_OPERAND (i, into)
        if (dev_role_writes(role_of(job, i)))
            DEV_TRY(ctl_remote_read(job->session, job->bases[i], &into->operands[i], err));
    return DEV_OK;
}

/* `other` is a second example from the job's seed. */
static dev_status_t run_again(ctl_job_t *job, dev_op_t *other, dev_verdict_t *out_verdict,
                              dev_error_t *err)
{
    DEV_TRY(fill(job, other, err));
    bool thinned = dev_example_thin(other, job->seed);
    DEV_TRY(send_inputs(job, other, err));
    DEV_TRY(ctl_job_poison(job, err));
    DEV_TRY(ctl_remote_queue(job->session, other, &job->tensors, err));
    DEV_TRY(read_results(job, other, err));
    DEV_TRY(thinned ? dev_verify_quickly(other, job->seed, out_verdict, err)
                    : dev_verify_change(&job->op, other, out_verdict, err));
    return send_inputs(job, &job->op, err);
}

dev_status_t ctl_job_verify(ctl_job_t *job, dev_verdict_t *out_verdict, dev_error_t *err)
{
    dev_op_t other = job->op;
    if (!dev_op_is_update(dev_op_def(other.code))) {
        DEV_TRY(read_results(job, &job->op, err));
        DEV_TRY(dev_verify_quickly(&job->op, job->seed, out_verdict, err));
        if (!out_verdict->passed || !dev_example_needs_thinning(&other))
            return DEV_OK;
    }
    dev_status_t status = run_again(job, &other, out_verdict, err);
    dev_example_free(&other);
    return status;
}
