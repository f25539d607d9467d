/* The rows of what an op costs beside its kernel: queued and replayed, among many tensors, and from
 * many clients. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/cpu.h"
#include "tests/bench/remote.h"
#include "tests/bench/sockets.h"

enum { OUT, A, B, OPERANDS };
enum { BURST = 1024, MOST_CLIENTS = 64 };

typedef struct {
    dev_session_t *session;
    dev_op_t op;
    dev_tensor_t tensors[OPERANDS];
    size_t ops; /* in a repetition */
    dev_graph_t graph;
    dev_tensor_t *outputs; /* that the ops stride through, if not NULL */
    size_t output_count, turn;
} job_t;

/* With a NULL `session`, it opens one of its own. */
static job_t job_open(const bench_t *bench, dev_session_t *session, dev_dtype_t dtype, int64_t side,
                      size_t ops)
{
    dev_operand_t square = {.layout = {dtype, 2, {side, side}}};
    job_t job = {
        session, {.code = DEV_OP_MATMUL, .out = square, .in = {square, square}}, .ops = ops};
    dev_connect_options_t options = {.size = sizeof options,
                                     .endpoint = dev_session_endpoint(bench->session)};
    if (!session)
        must(dev_session_open(&options, &job.session));
    job.tensors[OUT] = remote_random(job.session, &job.op.out, 1);
    job.tensors[A] = remote_random(job.session, &job.op.in[DEV_IN_A], 2);
    job.tensors[B] = remote_random(job.session, &job.op.in[DEV_IN_B], 3);
    return job;
}

/* Returns whether the result was right. */
static bool job_close(const bench_t *bench, job_t *job)
{
    bool right =
        remote_verify(job->session, job->op, job->outputs ? job->outputs[0] : job->tensors[OUT]);
    must(dev_graph_free(job->session, &job->graph));
    remote_free(job->session, &job->op, job->tensors, OPERANDS);
    free(job->outputs);
    if (job->session != bench->session)
        dev_session_close(&job->session);
    return right;
}

static void queue(void *context)
{
    job_t *job = context;
    for (size_t i = 0; i < job->ops; i++) {
        dev_tensor_t out =
            job->outputs ? job->outputs[job->turn++ * 7919 % job->output_count] : job->tensors[OUT];
        must(dev_matmul(job->session, job->tensors[A], job->tensors[B], out, NULL));
    }
}

static void replay(void *context)
{
    job_t *job = context;
    must(dev_graph_run(job->session, job->graph, job->tensors, OPERANDS));
}

/* A repetition is as many ops as should take the time of one echo. */
static void small_ops(bench_t *bench, const char *name, size_t ops, bool replayed)
{
    if (!bench_wants(bench, name))
        return;
    job_t job = job_open(bench, bench->session, DEV_F32, 16, ops);
    if (replayed) {
        must(dev_graph_begin(job.session));
        queue(&job);
        must(dev_graph_end(job.session, job.tensors, OPERANDS, &job.graph));
    }
    side_t echo = sockets_zmq_echo();
    comparison_t comparison =
        bench_compare((side_t){replayed ? replay : queue, remote_wait, &job}, echo);
    sockets_end(echo);
    bench_report(bench,
                 (row_t){name, "a libzmq echo", .target = 1, .verified = job_close(bench, &job)},
                 comparison);
}

typedef struct {
    dev_cpu_t *cpu;
    dev_op_t op;
} in_process_t;

static void call_kernel(void *context)
{
    in_process_t *call = context;
    const char *kernel;
    dev_error_t error;
    must_locally(dev_cpu_run(call->cpu, &call->op, &kernel, &error), &error);
}

static void large_op(bench_t *bench)
{
    row_t row = {"ops: queued bf16 1024x1024x1024", "the kernel itself", "GOP/s", 0x1p31,
                 .target = 0.97};
    if (!bench_wants(bench, row.name))
        return;
    job_t job = job_open(bench, bench->session, DEV_BF16, 1024, 1);
    in_process_t call = {.op = job.op};
    dev_error_t error;
    dev_operand_t *operands[OPERANDS] = {&call.op.out, &call.op.in[DEV_IN_A],
                                         &call.op.in[DEV_IN_B]};
    size_t bytes = dev_layout_bytes(&call.op.out.layout);
    for (int i = 0; i < OPERANDS; i++)
        operands[i]->data = memcpy(bench_alloc(bytes), operands[i]->data, bytes);
    must_locally(dev_op_check(&call.op, &error), &error);
    must_locally(
        dev_cpu_create(getenv("DEVD_CPU_ISA"), dev_pool_threads(bench->pool), &call.cpu, &error),
        &error);
    comparison_t comparison =
        bench_compare((side_t){queue, remote_wait, &job}, (side_t){call_kernel, NULL, &call});
    dev_cpu_destroy(&call.cpu);
    for (int i = 0; i < OPERANDS; i++)
        free(operands[i]->data);
    row.verified = job_close(bench, &job);
    bench_report(bench, row, comparison);
}

/* The ops write the same number of tensors however many are live, so that their bytes fill the
 * caches alike. Those are spread evenly among the handles. */
static job_t open_among(const bench_t *bench, size_t live)
{
    job_t job = job_open(bench, NULL, DEV_F32, 16, BURST);
    job.output_count = 1000;
    job.outputs = bench_alloc(job.output_count * sizeof *job.outputs);
    for (size_t i = 0; i < live; i++)
        must(dev_tensor_create(job.session, &job.op.out.layout,
                               &job.outputs[i * job.output_count / live]));
    must(dev_session_wait(job.session));
    return job;
}

static void many_tensors(bench_t *bench)
{
    row_t row = {"ops: among 100,000 tensors", "among 1,000", .target = 0.9};
    if (!bench_wants(bench, row.name))
        return;
    job_t many = open_among(bench, 100000), few = open_among(bench, 1000);
    comparison_t comparison =
        bench_compare((side_t){queue, remote_wait, &many}, (side_t){queue, remote_wait, &few});
    row.verified = job_close(bench, &many);
    row.verified &= job_close(bench, &few);
    bench_report(bench, row, comparison);
}

typedef struct {
    job_t jobs[MOST_CLIENTS];
    size_t count;
} crowd_t;

static void queue_bursts(void *context)
{
    crowd_t *crowd = context;
    for (size_t i = 0; i < MOST_CLIENTS; i++) {
        queue(&crowd->jobs[i % crowd->count]);
        must(dev_session_flush(crowd->jobs[i % crowd->count].session));
    }
}

/* Clients wait side by side. One after another, they would measure 64 round trips. */
static void wait_for_crowd(void *context)
{
    crowd_t *crowd = context;
    dev_read_t reads[MOST_CLIENTS];
    float results[MOST_CLIENTS];
    for (size_t i = 0; i < crowd->count; i++)
        must(dev_read_start(crowd->jobs[i].session, crowd->jobs[i].tensors[OUT], 0, &results[i],
                            sizeof results[i], &reads[i]));
    for (size_t i = 0; i < crowd->count; i++)
        must(dev_read_finish(crowd->jobs[i].session, &reads[i]));
}

static void many_clients(bench_t *bench)
{
    static crowd_t crowds[2] = {{.count = MOST_CLIENTS}, {.count = 1}};
    row_t row = {"ops: from 64 clients", "from one", .target = 0.9, .verified = true};
    if (!bench_wants(bench, row.name))
        return;
    for (crowd_t *crowd = crowds; crowd < crowds + 2; crowd++)
        for (size_t i = 0; i < crowd->count; i++)
            crowd->jobs[i] = job_open(bench, NULL, DEV_F32, 16, BURST);
    comparison_t comparison = bench_compare((side_t){queue_bursts, wait_for_crowd, &crowds[0]},
                                            (side_t){queue_bursts, wait_for_crowd, &crowds[1]});
    for (crowd_t *crowd = crowds; crowd < crowds + 2; crowd++)
        for (size_t i = 0; i < crowd->count; i++)
            row.verified &= job_close(bench, &crowd->jobs[i]);
    bench_report(bench, row, comparison);
}

void bench_queues(bench_t *bench)
{
    small_ops(bench, "ops: 40 queued 16x16x16", 40, false);
    small_ops(bench, "ops: 80 replayed 16x16x16", 80, true);
    large_op(bench);
    many_tensors(bench);
    many_clients(bench);
}
