#include "client/devctl/job/job.h"

#include <string.h>

#include "client/devctl/job/room.h"

/* The error bound grows as the square of the terms in a sum. On our data it is a tenth of a typical
 * result at LONG_SUM terms, and from some 100,000 it admits nearly any result. */
#define LONG_SUM 16384
#define THIN_SUM 2048

uint64_t ctl_op_bytes(const dev_op_t *op)
{
    uint64_t bytes = dev_layout_bytes(&op->out.layout);
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        bytes += dev_layout_bytes(&op->in[i].layout);
    return bytes;
}

void ctl_draw_group_sizes(int64_t *sizes, int64_t count, int64_t total, dev_random_t *random)
{
    int64_t all_shares = 0;
    for (int64_t g = 0; g < count; g++) {
        int64_t root = 1 + dev_random_below(random, 16);
        all_shares += sizes[g] = root * root;
    }
    for (int64_t g = 0, shares = 0, given = 0; g < count; g++) {
        shares += sizes[g];
        sizes[g] = total * shares / all_shares - given;
        given += sizes[g];
    }
}

static dev_status_t check(dev_op_t *op, dev_error_t *err)
{
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        if (op->in[i].layout.dtype)
            DEV_TRY(dev_layout_check(&op->in[i].layout, err));
    DEV_TRY(dev_layout_check(&op->out.layout, err));
    return dev_op_check(op, err);
}

/* A shuffle, since a row that is named twice would come from a cache the second time. */
static void draw_indices(int64_t *indices, int64_t count, int64_t rows, dev_random_t *random)
{
    for (int64_t i = 0; i < count; i++) {
        int64_t other = dev_random_below(random, i + 1);
        indices[i] = indices[other];
        indices[other] = i % rows;
    }
}

static void draw_input(const dev_op_t *op, int place, dev_random_t *random)
{
    const dev_operand_t *input = &op->in[place];
    int64_t *values = input->data, count = dev_layout_elements(&input->layout);
    int64_t rows = dev_layout_rows(&op->in[0].layout);
    if (input->layout.dtype != DEV_INT64)
        dev_operand_randomize(input, random);
    else if (op->code == DEV_OP_GROUPED_MATMUL)
        ctl_draw_group_sizes(values, count, rows, random);
    else
        draw_indices(values, count, rows, random);
}

/* Waits, so that a limit of the daemon's shows before the host's side is allocated. */
static dev_status_t create_tensors(ctl_job_t *job, dev_error_t *err)
{
    const dev_op_t *op = &job->op;
    uint64_t bytes = ctl_op_bytes(op);
    DEV_TRY(ctl_room_check(job->session, bytes, bytes + dev_verify_quickly_bytes(op), err));
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        if (op->in[i].layout.dtype)
            CTL_TRY(dev_tensor_create(job->session, &op->in[i].layout, &job->tensors.in[i]), err);
    CTL_TRY(dev_tensor_create(job->session, &op->out.layout, &job->tensors.out), err);
    return ctl_call(dev_session_wait(job->session), err);
}

dev_status_t ctl_job_open(ctl_job_t *job, ctl_target_t *target, const dev_op_t *op, uint64_t seed,
                          dev_error_t *err)
{
    *job = (ctl_job_t){.op = *op, .seed = seed};
    if (check(&job->op, err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    DEV_TRY(ctl_target_session(target, &job->session, err));
    DEV_TRY(create_tensors(job, err));

    dev_random_t random = {seed};
    for (int i = 0; i < DEV_MAX_INPUTS; i++) {
        if (!op->in[i].layout.dtype)
            continue;
        DEV_TRY(dev_operand_alloc(&op->in[i].layout, &job->op.in[i], err));
        draw_input(&job->op, i, &random);
        DEV_TRY(ctl_remote_write(job->session, job->tensors.in[i], &job->op.in[i], err));
    }
    return dev_operand_alloc(&op->out.layout, &job->op.out, err);
}

void ctl_job_close(ctl_job_t *job)
{
    if (!job->session)
        return;
    for (int i = 0; i < DEV_MAX_INPUTS; i++) {
        dev_tensor_free(job->session, &job->tensors.in[i]);
        dev_operand_free(&job->op.in[i]);
    }
    dev_tensor_free(job->session, &job->tensors.out);
    dev_operand_free(&job->op.out);
}

dev_status_t ctl_job_poison(ctl_job_t *job, dev_error_t *err)
{
    memset(job->op.out.data, 0xFF, dev_layout_bytes(&job->op.out.layout));
    return ctl_remote_write(job->session, job->tensors.out, &job->op.out, err);
}

static dev_status_t read_and_verify(ctl_job_t *job, dev_verdict_t *out_verdict, dev_error_t *err)
{
    DEV_TRY(ctl_remote_read(job->session, job->tensors.out, &job->op.out, err));
    return dev_verify_quickly(&job->op, job->seed, out_verdict, err);
}

/* Zeroes all but about one word in `period`. Zero bits are zero in every type. */
static void thin_out(const dev_operand_t *operand, int64_t period, dev_random_t *random)
{
    const size_t word = sizeof(float), bytes = dev_layout_data_bytes(&operand->layout);
    for (size_t at = 0, gap; at < bytes; at += gap + word) {
        gap = word * (size_t)dev_random_below(random, 2 * period - 1);
        memset((char *)operand->data + at, 0, DEV_MIN(gap, bytes - at));
    }
}

/* Zero terms add nothing to the bound, so the same kernel on a thinned A has a sharp one. */
static dev_status_t verify_thinned(ctl_job_t *job, dev_verdict_t *out_verdict, dev_error_t *err)
{
    const dev_operand_t *a = &job->op.in[DEV_IN_A];
    thin_out(a, job->op.args.matmul.k / THIN_SUM, &(dev_random_t){~job->seed});
    DEV_TRY(ctl_remote_write(job->session, job->tensors.in[DEV_IN_A], a, err));
    DEV_TRY(ctl_job_poison(job, err));
    DEV_TRY(ctl_remote_queue(job->session, &job->op, &job->tensors, err));
    DEV_TRY(read_and_verify(job, out_verdict, err));
    draw_input(&job->op, DEV_IN_A, &(dev_random_t){job->seed}); /* as it was, being drawn first */
    return ctl_remote_write(job->session, job->tensors.in[DEV_IN_A], a, err);
}

dev_status_t ctl_job_verify(ctl_job_t *job, dev_verdict_t *out_verdict, dev_error_t *err)
{
    const dev_op_t *op = &job->op;
    DEV_TRY(read_and_verify(job, out_verdict, err));
    bool multiplies = op->code == DEV_OP_MATMUL || op->code == DEV_OP_GROUPED_MATMUL;
    if (out_verdict->passed && multiplies && op->args.matmul.k > LONG_SUM)
        return verify_thinned(job, out_verdict, err);
    return DEV_OK;
}
