#include "client/devctl/job/audit.h"

#include <string.h>

#include "client/devctl/cli/output/text.h"
#include "client/devctl/job/room.h"

/* The multiply-adds of attention that the reference works through in about a second. */
#define ATTENTION_WORK 2e8

dev_status_t ctl_audit_collect(ctl_audit_t *audit, dev_error_t *err)
{
    for (size_t i = 0; i < audit->timer_count; i++) {
        dev_timing_t timing = {.size = sizeof timing};
        CTL_TRY(dev_timer_finish(audit->session, &audit->timers[i].timer, &timing), err);
        audit->ops[DEV_OP_INDEX(audit->timers[i].code)].device_us += timing.device_us;
    }
    audit->timer_count = 0;
    return DEV_OK;
}

static dev_status_t run(ctl_audit_t *audit, const dev_op_t *op, const ctl_tensors_t *tensors,
                        dev_error_t *err)
{
    dev_timer_t timer;
    if (audit->untimed)
        return ctl_remote_queue(audit->session, op, tensors, err);
    if (audit->timer_count == CTL_AUDIT_TIMERS)
        DEV_TRY(ctl_audit_collect(audit, err));
    CTL_TRY(dev_timer_start(audit->session, &timer), err);
    DEV_TRY(ctl_remote_queue(audit->session, op, tensors, err));
    CTL_TRY(dev_timer_stop(audit->session, timer), err);
    audit->timers[audit->timer_count].timer = timer;
    audit->timers[audit->timer_count++].code = op->code;
    audit->ops[DEV_OP_INDEX(op->code)].calls++;
    return DEV_OK;
}

static bool is_new_kind(ctl_audit_t *audit, const dev_op_t *op)
{
    uint64_t kind = op->code;
    FOR_EACH_OPERAND (i, op) {
        const dev_layout_t *layout = &op->operands[i].layout;
        kind = dev_random_next(&(dev_random_t){kind ^ layout->dtype});
        for (uint32_t d = 0; d < layout->rank; d++)
            kind = dev_random_next(&(dev_random_t){kind ^ ((uint64_t)layout->shape[d] << 8 | i)});
    }
    for (size_t i = 0; i < audit->kind_count; i++)
        if (audit->kinds[i] == kind)
            return false;
    if (audit->kind_count < CTL_AUDIT_KINDS)
        audit->kinds[audit->kind_count++] = kind;
    return true;
}

/* Makes dense copies on the host of the operands that the op writes, or else that it reads. */
static dev_status_t fetch(dev_session_t *session, const ctl_tensors_t *tensors, bool written,
                          dev_op_t *op, dev_error_t *err)
{
    FOR_EACH_OPERAND (i, op) {
        dev_role_t role = dev_op_def(op->code)->operands[i].role;
        dev_layout_t layout = op->operands[i].layout;
        if (written ? !dev_role_writes(role) : role == DEV_ROLE_WRITTEN)
            continue;
        DEV_TRY(dev_operand_alloc(&layout, &op->operands[i], err));
        DEV_TRY(ctl_remote_read(session, tensors->operands[i], &op->operands[i], err));
    }
    return DEV_OK;
}

static dev_operand_t *operand_named(dev_op_t *op, const char *name)
{
    unsigned i = 0;
    while (strcmp(dev_op_def(op->code)->operands[i].name, name) != 0)
        i++;
    return &op->operands[i];
}

static void keep_entries(dev_operand_t *operand, int64_t first, int64_t count)
{
    operand->layout.shape[0] = first;
    operand->data = (char *)operand->data + dev_layout_bytes(&operand->layout);
    operand->layout.shape[0] = count;
}

/* A long prompt's attention is judged by its last queries, which see the most keys. */
static void narrow_attention(dev_op_t *op)
{
    dev_operand_t *counts = operand_named(op, "counts"), *q = operand_named(op, "q");
    double share = ATTENTION_WORK / dev_op_cost(op).multiply_adds;
    if (share >= 1 || !counts->layout.dtype || operand_named(op, "mask")->layout.dtype)
        return;
    int64_t wanted = 8 + (int64_t)(share * (double)q->layout.shape[0]), first = 0, kept = 0;
    for (int64_t i = counts->layout.shape[0]; i-- > 0;) {
        int64_t count = dev_operand_get_integer(counts, 0, i),
                taken = DEV_MIN(count, wanted - kept);
        dev_operand_set_integer(counts, 0, i, taken);
        kept += taken;
        first += count - taken;
    }
    keep_entries(q, first, kept);
    keep_entries(&op->out, first, kept);
}

/* `before` has what the op read, and `after` what it wrote. */
static dev_status_t verify(const dev_op_t *before, const dev_op_t *after, uint64_t seed,
                           dev_verdict_t *out_verdict, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(before->code);
    dev_op_t op = *before;
    FOR_EACH_OPERAND (i, &op)
        if (def->operands[i].role == DEV_ROLE_WRITTEN)
            op.operands[i] = after->operands[i];
    DEV_TRY(dev_op_check(&op, err));
    if (op.code == DEV_OP_ATTENTION) {
        narrow_attention(&op);
        DEV_TRY(dev_op_check(&op, err));
    }
    return dev_op_is_update(def) ? dev_verify_change(&op, after, out_verdict, err)
                                 : dev_verify_quickly(&op, seed, out_verdict, err);
}

static dev_status_t judge(ctl_audit_t *audit, dev_op_t *before, dev_op_t *after,
                          const ctl_tensors_t *tensors, dev_error_t *err)
{
    dev_verdict_t verdict;
    DEV_TRY(dev_op_check(before, err));
    DEV_TRY(ctl_room_check(NULL, 0, ctl_verify_bytes(before), err));
    DEV_TRY(fetch(audit->session, tensors, false, before, err));
    DEV_TRY(run(audit, before, tensors, err));
    DEV_TRY(fetch(audit->session, tensors, true, after, err));
    DEV_TRY(verify(before, after, audit->seed, &verdict, err));
    audit->ops[DEV_OP_INDEX(before->code)].judged++;
    if (!verdict.passed)
        audit->first_wrong = ctl_text("%s into %s: %s", dev_op_def(before->code)->name,
                                      dev_layout_text(&before->out.layout).text, verdict.text.text);
    return DEV_OK;
}

dev_status_t ctl_audit_op(ctl_audit_t *audit, bool candidate, const dev_op_def_t *def,
                          const dev_tensor_t *operands, size_t count, const dev_param_t *params,
                          size_t param_count, dev_error_t *err)
{
    dev_op_t op = {.code = def->code};
    ctl_tensors_t tensors = {0};
    for (size_t i = 0; i < param_count; i++)
        op.params[i] = params[i];
    for (size_t i = 0; i < count; i++)
        if ((tensors.operands[i] = operands[i]).id)
            CTL_TRY(dev_tensor_layout(audit->session, operands[i], &op.operands[i].layout), err);
    if (!candidate || *audit->first_wrong.text || !is_new_kind(audit, &op))
        return run(audit, &op, &tensors, err);
    dev_op_t after = op;
    dev_status_t status = judge(audit, &op, &after, &tensors, err);
    dev_example_free(&op);
    dev_example_free(&after);
    return status;
}
