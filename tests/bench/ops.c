/* The rows of single ops: large matmuls, decoding and quantising. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cpu/isa.h"
#include "tests/bench/floors.h"
#include "tests/bench/peers.h"
#include "tests/bench/remote.h"

enum { OUT, FIXED, STREAMED, MOST_COPIES = 256 };

typedef struct {
    dev_session_t *session;
    bool quantize; /* STREAMED into OUT; else FIXED × STREAMED */
    dev_tensor_t tensors[STREAMED + MOST_COPIES];
    size_t copies, turn;
} job_t;

typedef struct {
    dev_dtype_t a, b;
    int64_t m, n, k;
} shape_t;

static void queue(void *context)
{
    job_t *job = context;
    dev_tensor_t streamed = job->tensors[STREAMED + job->turn++ % job->copies];
    dev_matmul_options_t options = {.size = sizeof options, .transpose_b = true};
    must(job->quantize ? dev_quantize(job->session, streamed, job->tensors[OUT], NULL)
                       : dev_matmul(job->session, job->tensors[FIXED], streamed, job->tensors[OUT],
                                    &options));
}

/* Measures and reports an op that has only its layouts. With `from_ram`, its last input rotates. */
static void measure(bench_t *bench, row_t row, dev_op_t op, bool from_ram, side_t peer)
{
    job_t job = {bench->session, op.code == DEV_OP_QUANTIZE, .copies = 1};
    dev_operand_t *streamed = &op.in[job.quantize ? DEV_IN_SOURCE : DEV_IN_B];
    job.tensors[OUT] = remote_random(job.session, &op.out, 1);
    job.tensors[STREAMED] = remote_random(job.session, streamed, 2);
    if (!job.quantize)
        job.tensors[FIXED] = remote_random(job.session, &op.in[DEV_IN_A], 3);
    size_t copies = from_ram ? bench_copies(dev_layout_bytes(&streamed->layout)) : 1;
    for (; job.copies < DEV_MIN(copies, MOST_COPIES); job.copies++) {
        dev_tensor_t *copy = &job.tensors[STREAMED + job.copies];
        must(dev_tensor_create(job.session, &streamed->layout, copy));
        must(dev_copy(job.session, job.tensors[STREAMED], *copy));
    }
    comparison_t comparison = bench_compare((side_t){queue, remote_wait, &job}, peer);
    row.verified = remote_verify(job.session, op, job.tensors[OUT]);
    bench_report(bench, row, comparison);
    remote_free(job.session, &op, job.tensors, DEV_COUNT(job.tensors));
}

static dev_op_t matmul_of(shape_t shape)
{
    dev_dtype_t out = shape.a == DEV_INT8        ? DEV_INT32
                      : dev_dtype_is_mx(shape.a) ? DEV_BF16
                                                 : shape.a;
    return (dev_op_t){
        .code = DEV_OP_MATMUL,
        .out.layout = {out, 2, {shape.m, shape.n}},
        .in = {{.layout = {shape.a, 2, {shape.m, shape.k}}},
               {.layout = {shape.b, 2, {shape.n, shape.k}}}},
        .params = {{false}, {true}},
    };
}

static dev_text_t name_of(const char *kind, shape_t shape)
{
    dev_text_t name;
    bool mixed = shape.a != shape.b;
    snprintf(name.text, sizeof name.text, "%s %s%s%s %dx%dx%d", kind, dev_dtype_name(shape.a),
             mixed ? "*" : "", mixed ? dev_dtype_name(shape.b) : "", (int)shape.m, (int)shape.n,
             (int)shape.k);
    return name;
}

/* Targets follow the CPU's instructions, less any that a forced kernel set leaves out. */
static bool cpu_has(dev_isa_t isa)
{
    const char *forced = getenv("DEVD_CPU_ISA");
    dev_isa_t chosen;
    dev_error_t error;
    must_locally(dev_isa_choose(forced, &chosen, &error), &error);
    return forced && *forced ? chosen >= isa : dev_isa_usable(isa);
}

static void large_matmul(bench_t *bench, shape_t shape)
{
    dev_text_t name = name_of("matmul", shape);
    if (!bench_wants(bench, name.text))
        return;
    row_t row = {name.text, "OpenBLAS sgemm", "GOP/s", 2.0 * (double)(shape.m * shape.n * shape.k),
                 .target = shape.a == DEV_INT8 ? 1.3 : 0.95};
    dev_dtype_t peer_dtype = DEV_F32;
    if (shape.a == DEV_INT8 && cpu_has(DEV_ISA_AVX512_VNNI)) {
        peer_dtype = DEV_INT8;
        row.peer = "oneDNN int8";
        row.target = 0.9;
    } else if ((shape.a == DEV_BF16 || dev_dtype_is_mx(shape.a)) && cpu_has(DEV_ISA_AVX512_BF16)) {
        peer_dtype = DEV_BF16;
        row.peer = "oneDNN bf16";
        row.target = shape.a == DEV_BF16 ? 1.1 : 1.0;
    }
    side_t peer = peer_matmul(peer_dtype, shape.m, shape.n, shape.k);
    measure(bench, row, matmul_of(shape), false, peer);
    peer_matmul_end(peer);
}

static void decode(bench_t *bench, dev_dtype_t weights, double target)
{
    shape_t shape = {DEV_BF16, weights, 1, 8192, 8192};
    dev_text_t name = name_of("decode", shape);
    if (!bench_wants(bench, name.text))
        return;
    side_t floor = floor_read(bench->pool, shape.n * dev_row_bytes(DEV_BF16, shape.k));
    measure(bench, (row_t){name.text, "a read of bf16", .target = target}, matmul_of(shape), true,
            floor);
    floor_end(floor);
}

static void quantize(bench_t *bench)
{
    dev_op_t op = {.code = DEV_OP_QUANTIZE,
                   .out.layout = {DEV_MXFP4, 2, {8192, 8192}},
                   .in = {{.layout = {DEV_BF16, 2, {8192, 8192}}}}};
    size_t bytes = dev_layout_bytes(&op.in[DEV_IN_SOURCE].layout);
    row_t row = {"quantise bf16 to mxfp4 8192x8192", "memcpy", "GB/s", (double)bytes,
                 .target = 0.5};
    if (!bench_wants(bench, row.name))
        return;
    side_t floor = floor_memcpy(bench->pool, bytes);
    measure(bench, row, op, true, floor);
    floor_end(floor);
}

void bench_ops(bench_t *bench)
{
    static const dev_dtype_t dense[] = {DEV_F32, DEV_F16, DEV_BF16};
    static const dev_dtype_t quantized[][2] = {{DEV_MXFP4, DEV_MXFP4},
                                               {DEV_MXFP8, DEV_MXFP8},
                                               {DEV_MXFP8, DEV_MXFP4},
                                               {DEV_INT8, DEV_INT8}};
    for (size_t i = 0; i < DEV_COUNT(dense); i++) {
        large_matmul(bench, (shape_t){dense[i], dense[i], 2048, 2048, 2048});
        large_matmul(bench, (shape_t){dense[i], dense[i], 512, 4096, 4096});
    }
    for (size_t i = 0; i < DEV_COUNT(quantized); i++)
        large_matmul(bench, (shape_t){quantized[i][0], quantized[i][1], 2048, 2048, 2048});
    decode(bench, DEV_BF16, 0.85);
    decode(bench, DEV_MXFP4, cpu_has(DEV_ISA_AVX512) ? 2.5 : 1.1);
    quantize(bench);
}
