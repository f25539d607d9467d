/* The rows of latency: a step over each path and across a slow link, and the cost of waiting. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "tests/bench/daemon.h"
#include "tests/bench/delay.h"
#include "tests/bench/remote.h"

#define SIDE 16

/* A write, some 16×16×16 matmuls and a read. */
typedef struct {
    dev_session_t *session;
    int matmuls;
    dev_op_t op;
    dev_tensor_t tensors[3];
} step_t;

enum { A, B, OUT };

static void take_step(void *context)
{
    const step_t *step = context;
    size_t bytes = sizeof(float[SIDE][SIDE]);
    must(dev_tensor_write(step->session, step->tensors[A], 0, step->op.in[A].data, bytes));
    for (int i = 0; i < step->matmuls; i++)
        must(dev_matmul(step->session, step->tensors[A], step->tensors[B], step->tensors[OUT],
                        NULL));
    must(dev_tensor_read(step->session, step->tensors[OUT], 0, step->op.out.data, bytes));
}

static step_t prepare_step(dev_session_t *session, int64_t side, int matmuls)
{
    const dev_operand_t matrix = {.layout = {DEV_F32, 2, {side, side}}};
    step_t step = {
        session, matmuls, {.code = DEV_OP_MATMUL, .out = matrix, .in = {matrix, matrix}}, {{0}}};
    step.tensors[A] = remote_random(session, &step.op.in[A], 1);
    step.tensors[B] = remote_random(session, &step.op.in[B], 2);
    step.tensors[OUT] = remote_random(session, &step.op.out, 3);
    return step;
}

/* Returns whether its result was right. */
static bool end_step(step_t *step)
{
    bool right = remote_verify(step->session, step->op, step->tensors[OUT]);
    remote_free(step->session, &step->op, step->tensors, DEV_COUNT(step->tensors));
    return right;
}

static double device_seconds(step_t *step)
{
    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};
    must(dev_timer_start(step->session, &timer));
    take_step(step);
    must(dev_timer_stop(step->session, timer));
    must(dev_timer_finish(step->session, &timer, &timing));
    return timing.device_us * 1e-6;
}

static void compare_step(bench_t *bench, row_t row, dev_session_t *session, side_t floor)
{
    step_t step = prepare_step(session, SIDE, 1);
    comparison_t comparison = bench_compare((side_t){take_step, NULL, &step}, floor);
    row.verified = end_step(&step);
    bench_report_time(bench, row, comparison);
    sockets_end(floor);
}

static void measure_waiting(bench_t *bench, const char *name, dev_session_t *session)
{
    if (!bench_wants(bench, name))
        return;
    step_t step = prepare_step(session, 2048, 1);
    must(dev_session_wait(session));
    double seconds = 0, cpu_seconds = 0;
    while (seconds < 2) {
        for (int i = 0; i < 4; i++)
            must(dev_matmul(session, step.tensors[A], step.tensors[B], step.tensors[OUT], NULL));
        int64_t start_ns = dev_now_ns();
        double before = bench_cpu_seconds(getpid());
        must(dev_session_wait(session));
        cpu_seconds += bench_cpu_seconds(getpid()) - before;
        seconds += (double)(dev_now_ns() - start_ns) * 1e-9;
    }
    bench->wrong += !end_step(&step);
    bench_report_cost(bench, name, cpu_seconds / seconds * 1e3, 2, "ms/s");
}

/* ---- The slow link --------------------------------------------------------------------------- */

static const row_t far_step = {"2 ms link: step of 100 ops", "a round trip + device",
                               .target = 1.2};
static const char far_upload[] = "2 ms link: upload 64 MiB";

static void compare_far_step(bench_t *bench, dev_session_t *session)
{
    step_t step = prepare_step(session, SIDE, 100);
    side_t echo = sockets_tcp_echo(DELAYED);
    comparison_t comparison = bench_compare((side_t){take_step, NULL, &step}, echo);
    comparison.ratio = comparison.peer_seconds / (comparison.seconds - device_seconds(&step));
    row_t row = far_step;
    row.verified = end_step(&step);
    bench_report_time(bench, row, comparison);
    sockets_end(echo);
}

static void measure_across_link(bench_t *bench)
{
    if (!delay_start(0.002)) {
        printf("2 ms link: left out, for want of a network namespace with a TUN device: %s\n",
               strerror(errno));
        return;
    }
    dev_text_t near, far;
    pid_t daemon = daemon_start_on(DELAYED.listen, &near);
    snprintf(far.text, sizeof far.text, "%s%s", DELAYED.connect, strrchr(near.text, ':'));
    dev_session_t *session = bench_open(far.text);
    if (bench_wants(bench, far_step.name))
        compare_far_step(bench, session);
    if (bench_wants(bench, far_upload))
        bench_far_upload(bench, far_upload, session);
    dev_session_close(&session);
    daemon_stop(daemon);
}

/* Only a process with one thread may make a user namespace. */
static void measure_in_child(bench_t *bench)
{
    bench_t *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        err(1, "cannot share memory");
    *shared = *bench;
    pid_t child = fork();
    if (child == 0) {
        measure_across_link(shared);
        _exit(0);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
        errx(1, "the rows of the delayed link failed");
    *bench = *shared;
    munmap(shared, sizeof *shared);
}

void bench_steps(bench_t *bench)
{
    const row_t tcp = {"step over TCP", "a bare libzmq echo", .target = 1.2};
    const row_t local = {"step on the same host", "a raw TCP round trip", .target = 0.3};
    if (bench_wants(bench, tcp.name))
        compare_step(bench, tcp, bench->session, sockets_zmq_echo());
    if (bench_wants(bench, local.name))
        compare_step(bench, local, bench->same_host, sockets_tcp_echo(LOOPBACK));
    measure_waiting(bench, "CPU of a waiting client, TCP", bench->session);
    measure_waiting(bench, "CPU of a waiting client, same host", bench->same_host);
    if (bench_wants(bench, far_step.name) || bench_wants(bench, far_upload))
        measure_in_child(bench);
}
