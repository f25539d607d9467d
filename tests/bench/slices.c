/* The rows of a long op: how long others wait beside it, and what being interruptible costs it. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "proto/base/clock.h"
#include "tests/bench/daemon.h"
#include "tests/bench/remote.h"

#define LIMIT_MS 100
#define K1       INT64_C(1024)
#define M1       (K1 * K1)
#define REPEATS  64 /* of the op in the queue, so that one is always running */

/* The operands are never written by the host, so the op is the first to touch their pages. */
typedef struct {
    const char *name, *op;
    dev_layout_t operands[5];
    dev_param_t params[2];
    bool overflows; /* every sum does, and is taken again in double precision */
} long_op_t;

#define TRANSPOSE_B                                                                                \
    {                                                                                              \
        {false},                                                                                   \
        {                                                                                          \
            true                                                                                   \
        }                                                                                          \
    }
#define MATMUL(name, type, m, n, k, ...)                                                           \
    {                                                                                              \
        name, "matmul", {{DEV_F32, 2, {m, n}}, {type, 2, {m, k}}, {type, 2, {n, k}}}, TRANSPOSE_B, \
            __VA_ARGS__                                                                            \
    }

static const long_op_t long_ops[] = {
    MATMUL("a cubic matmul", DEV_MXFP4, 16 * K1, 16 * K1, 64 * K1, false),
    MATMUL("a tall matmul", DEV_F32, 16 * M1, 32, 32, false),
    MATMUL("a wide matmul", DEV_F32, 1, 256 * M1, 8, false),
    MATMUL("a deep matmul", DEV_MXFP4, 1, 1, 2 * K1 * M1 - 32, false),
    MATMUL("exact sums", DEV_MXFP8, 2 * K1, 2 * K1, 4 * K1, true),
    {"a batch", "matmul",
     .operands = {{DEV_F32, 3, {64 * M1, 2, 2}},
                  {DEV_F32, 3, {64 * M1, 2, 2}},
                  {DEV_F32, 3, {64 * M1, 2, 2}}}},
    {"empty groups", "grouped_matmul",
     .operands = {{DEV_F32, 2, {4, 128 * M1}},
                  {DEV_F32, 2, {4, 1}},
                  {DEV_F32, 3, {1, 1, 128 * M1}},
                  {0},
                  {DEV_INT32, 1, {1}}}},
    {"a fill", "fill", .operands = {{DEV_F32, 1, {K1 * M1}}}},
    {"a copy", "copy", .operands = {{DEV_F32, 1, {K1 * M1}}, {DEV_F32, 1, {K1 * M1}}}},
    {"quantising rows", "quantize",
     .operands = {{DEV_QINT8, 2, {2, K1 *M1}}, {DEV_BF16, 2, {2, K1 *M1}}}},
    {"quantising a tensor", "quantize",
     .operands = {{DEV_QINT8, 2, {2 * K1, M1}}, {DEV_BF16, 2, {2 * K1, M1}}},
     .params = {{0}, {true}}},
    {"a gather", "gather_rows",
     .operands = {{DEV_F32, 2, {K1 * M1, 1}}, {DEV_F32, 2, {1, 1}}, {DEV_INT32, 1, {K1 * M1}}}},
    {"a sum of rows", "sum_rows",
     .operands = {{DEV_F32, 2, {1, M1}},
                  {DEV_F32, 2, {1, M1}},
                  {DEV_INT32, 2, {1, 64 * M1}},
                  {DEV_F32, 2, {1, 64 * M1}}}},
};

static void make_huge(dev_session_t *session, dev_tensor_t tensor)
{
    dev_tensor_t elements, scales;
    must(dev_tensor_view_elements(session, tensor, &elements));
    must(dev_tensor_view_scales(session, tensor, &scales));
    must(dev_fill(session, 0x70, elements));
    must(dev_fill(session, 200, scales));
}

static dev_session_t *start(const char *endpoint, const long_op_t *op)
{
    dev_session_t *session = bench_open(endpoint);
    dev_tensor_t tensors[DEV_COUNT(op->operands)] = {{0}};
    size_t count = 0;
    for (size_t i = 0; i < DEV_COUNT(tensors); i++)
        if (op->operands[i].dtype) {
            must(dev_tensor_create(session, &op->operands[i], &tensors[i]));
            count = i + 1;
        }
    for (size_t i = 1; op->overflows && i < count; i++)
        make_huge(session, tensors[i]);
    const dev_op_def_t *def;
    must(dev_op_find(op->op, &def));
    for (int i = 0; i < REPEATS; i++)
        must(dev_op_run(session, def, tensors, count, op->params, op->params[1].integer ? 2 : 0));
    must(dev_session_flush(session));
    return session;
}

static double ms_since(int64_t start_ns)
{
    return (double)(dev_now_ns() - start_ns) / 1e6;
}

/* The longest of a light client's steps in that time. */
static double longest_step_ms(dev_session_t *light, dev_tensor_t tensor, double for_ms)
{
    double longest = 0;
    for (int64_t start_ns = dev_now_ns(); ms_since(start_ns) < for_ms; bench_sleep(0.003)) {
        int64_t step_ns = dev_now_ns();
        must(dev_fill(light, 1, tensor));
        must(dev_session_wait(light));
        longest = DEV_MAX(longest, ms_since(step_ns));
    }
    return longest;
}

/* The worst of a light step while it runs, its cancel, and a light step as its session ends. */
static void measure_waits(bench_t *bench, const long_op_t *op)
{
    char name[64];
    snprintf(name, sizeof name, "slices: wait beside %s", op->name);
    if (!bench_wants(bench, name))
        return;
    dev_tensor_t tensor;
    dev_session_t *light = bench->same_host;
    must(dev_tensor_create(light, &(dev_layout_t){DEV_F32, 1, {16}}, &tensor));
    double worst = 0;
    for (int cancels = 0; cancels < 2; cancels++) {
        dev_session_t *heavy = start(daemon_ipc_endpoint(bench->front).text, op);
        double step = longest_step_ms(light, tensor, 600);
        int64_t start_ns = dev_now_ns();
        if (cancels)
            must(dev_session_cancel(heavy));
        dev_session_close(&heavy);
        double end = ms_since(start_ns), after = longest_step_ms(light, tensor, 100);
        worst = DEV_MAX(DEV_MAX(worst, step), DEV_MAX(end, after));
    }
    must(dev_tensor_free(light, &tensor));
    bench_report_cost(bench, name, worst, LIMIT_MS, "ms");
}

typedef struct {
    dev_session_t *session;
    dev_tensor_t tensors[3];
    dev_cpu_t *cpu;
    dev_op_t op;
} product_t;

static void multiply_remotely(void *context)
{
    const product_t *product = context;
    const dev_tensor_t *tensors = product->tensors;
    must(dev_matmul(product->session, tensors[1], tensors[2], tensors[0], NULL));
}

static void multiply_directly(void *context)
{
    const product_t *product = context;
    const char *kernel;
    dev_error_t error;
    must_locally(dev_cpu_run(product->cpu, &product->op, &kernel, &error), &error);
}

static void measure_loss(bench_t *bench)
{
    row_t row = {"slices: matmul f32 3072", "its kernel, uninterrupted", .target = 0.98};
    if (!bench_wants(bench, row.name))
        return;
    product_t product = {bench->same_host, .op.code = DEV_OP_MATMUL};
    dev_error_t error;
    for (size_t i = 0; i < DEV_COUNT(product.tensors); i++) {
        product.op.operands[i].layout = (dev_layout_t){DEV_F32, 2, {3072, 3072}};
        product.tensors[i] = remote_random(product.session, &product.op.operands[i], i + 1);
    }
    must_locally(dev_op_check(&product.op, &error), &error);
    must_locally(dev_cpu_create(NULL, dev_pool_threads(bench->pool), &product.cpu, &error), &error);
    comparison_t comparison = bench_compare((side_t){multiply_remotely, remote_wait, &product},
                                            (side_t){multiply_directly, NULL, &product});
    row.verified = remote_verify(product.session, product.op, product.tensors[0]);
    bench_report(bench, row, comparison);
    dev_cpu_destroy(&product.cpu);
    remote_free(product.session, &product.op, product.tensors, DEV_COUNT(product.tensors));
}

void bench_slices(bench_t *bench)
{
    for (size_t i = 0; i < DEV_COUNT(long_ops); i++)
        measure_waits(bench, &long_ops[i]);
    measure_loss(bench);
}
