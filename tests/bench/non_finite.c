/* The rows of matmuls with an Inf or a NaN in each row of an operand, against finite operands. */
#include "tests/kernels/non_finite.h"

#include <stdio.h>

#include "tests/bench/remote.h"

typedef struct {
    dev_session_t *session;
    dev_tensor_t tensors[3]; /* a, b and out */
} job_t;

typedef struct {
    dev_dtype_t a, b;
    int64_t m;
    int input;
    double value;
} case_t;

enum { N = 1024, K = 2048, OUT = 2 };

static void queue(void *context)
{
    job_t *job = context;
    must(dev_matmul(
        job->session, job->tensors[DEV_IN_A], job->tensors[DEV_IN_B], job->tensors[OUT],
        &(dev_matmul_options_t){.size = sizeof(dev_matmul_options_t), .transpose_b = true}));
}

static job_t upload(dev_session_t *session, case_t shape, dev_op_t *op)
{
    *op = (dev_op_t){.code = DEV_OP_MATMUL, .params = {{false}, {true}}};
    op->in[DEV_IN_A].layout = (dev_layout_t){shape.a, 2, {shape.m, K}};
    op->in[DEV_IN_B].layout = (dev_layout_t){shape.b, 2, {N, K}};
    op->out.layout = (dev_layout_t){DEV_F32, 2, {shape.m, N}};
    return (job_t){session,
                   {remote_random(session, &op->in[DEV_IN_A], 1),
                    remote_random(session, &op->in[DEV_IN_B], 2),
                    remote_random(session, &op->out, 3)}};
}

static void measure(bench_t *bench, case_t shape)
{
    char name[64];
    snprintf(name, sizeof name, "non-finite %s*%s %d, %s in %s", dev_dtype_name(shape.a),
             dev_dtype_name(shape.b), (int)shape.m, isnan(shape.value) ? "NaN" : "Inf",
             shape.input == DEV_IN_A ? "a" : "b");
    if (!bench_wants(bench, name))
        return;
    dev_op_t op, finite_op;
    job_t job = upload(bench->session, shape, &op);
    job_t finite = upload(bench->session, shape, &finite_op);
    const dev_operand_t *input = &op.in[shape.input];
    spread_non_finite(input, ONE_IN_EACH_ROW, shape.value);
    must(dev_tensor_write(job.session, job.tensors[shape.input], 0, input->data,
                          dev_layout_bytes(&input->layout)));

    comparison_t comparison =
        bench_compare((side_t){queue, remote_wait, &job}, (side_t){queue, remote_wait, &finite});
    row_t row = {name, "finite operands", .target = 2};
    row.verified = remote_verify(job.session, op, job.tensors[OUT]);
    bench_report_time(bench, row, comparison);
    remote_free(job.session, &op, job.tensors, DEV_COUNT(job.tensors));
    remote_free(job.session, &finite_op, finite.tensors, DEV_COUNT(finite.tensors));
}

void bench_non_finite(bench_t *bench)
{
    static const case_t cases[] = {
        {DEV_F16, DEV_MXFP4, 256, DEV_IN_A, INFINITY}, {DEV_BF16, DEV_MXFP4, 256, DEV_IN_A, NAN},
        {DEV_BF16, DEV_MXFP4, 1, DEV_IN_A, INFINITY},  {DEV_BF16, DEV_MXFP8, 256, DEV_IN_B, NAN},
        {DEV_QINT8, DEV_QINT8, 256, DEV_IN_A, NAN},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++)
        measure(bench, cases[i]);
}
