/* The rows of single ops: large matmuls, decoding and quantising. */
#include <stdio.h>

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
    dev_dtype_t out = shape.a == DEV_INT8               ? DEV_INT32
                      : dev_dtype_is_quantized(shape.a) ? DEV_BF16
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

static void large_matmul(bench_t *bench, shape_t shape, peer_kind_t peer, double target)
{
    dev_text_t name = name_of("matmul", shape);
    if (!bench_wants(bench, name.text))
        return;
    row_t row = {name.text, peer.name, "GOP/s", 2.0 * (double)(shape.m * shape.n * shape.k),
                 .target = target};
    side_t side = peer_matmul(peer.dtype, shape.m, shape.n, shape.k);
    measure(bench, row, matmul_of(shape), false, side);
    peer_matmul_end(side);
}

static shape_t cube(dev_dtype_t a, dev_dtype_t b)
{
    return (shape_t){a, b, 2048, 2048, 2048};
}

/* One row, against a read of as many bytes as the weights have. */
static void decode(bench_t *bench, dev_dtype_t a, dev_dtype_t weights, double target)
{
    shape_t shape = {a, weights, 1, 8192, 8192};
    dev_text_t name = name_of("decode", shape);
    if (!bench_wants(bench, name.text))
        return;
    dev_op_t op = matmul_of(shape);
    size_t bytes = dev_layout_bytes(&op.in[DEV_IN_B].layout);
    side_t floor = floor_read(bench->pool, bytes);
    measure(bench, (row_t){name.text, "a read", "GB/s", (double)bytes, .target = target}, op, true,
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

static void dense_matmuls(bench_t *bench)
{
    static const dev_dtype_t floats[] = {DEV_F32, DEV_F16, DEV_BF16};
    for (size_t i = 0; i < DEV_COUNT(floats); i++) {
        const peer_kind_t peer = peer_for(floats[i]);
        const double target = peer.dtype == DEV_BF16 ? 1.1 : 0.95;
        large_matmul(bench, cube(floats[i], floats[i]), peer, target);
        large_matmul(bench, (shape_t){floats[i], floats[i], 512, 4096, 4096}, peer, target);
    }
    const peer_kind_t peer = peer_for(DEV_INT8);
    large_matmul(bench, cube(DEV_INT8, DEV_INT8), peer, peer.dtype == DEV_INT8 ? 0.9 : 1.3);
}

static void quantized_matmuls(bench_t *bench)
{
    static const char *const weights[] = {
        "qint4",     "qint4_g128_zp_f16", "qint4_g128_zp_f16_ordered",
        "qint4_row", "qint8_g32",         "qint8_g128_zp_f16",
        "fp8",       "fp8_g128",          "hif8"};
    const peer_kind_t peer = peer_for(DEV_BF16);
    const bool is_bf16 = peer.dtype == DEV_BF16;
    large_matmul(bench, cube(DEV_MXFP4, DEV_MXFP4), peer, is_bf16 ? 1.5 : 2);
    large_matmul(bench, cube(DEV_QINT8_G32, DEV_QINT4), peer, is_bf16 ? 1.5 : 1.7);
    large_matmul(bench, cube(DEV_QINT8_G32, DEV_MXFP4), peer, is_bf16 ? 1.5 : 1.7);
    large_matmul(bench, cube(DEV_MXFP8, DEV_MXFP8), peer, is_bf16 ? 1 : 0.95);
    large_matmul(bench, cube(DEV_MXFP8, DEV_MXFP4), peer, is_bf16 ? 1 : 0.95);
    for (size_t i = 0; i < DEV_COUNT(weights); i++)
        large_matmul(bench, cube(DEV_BF16, dev_dtype_from_name(weights[i])), peer, 0.95);
    large_matmul(bench, cube(DEV_F32, DEV_QINT4), peer_for(DEV_F32), 0.95);
}

void bench_ops(bench_t *bench)
{
    const dev_dtype_t nibbles[] = {DEV_QINT4, dev_dtype_from_name("qint4_g128_zp_f16"), DEV_MXFP4};
    dense_matmuls(bench);
    quantized_matmuls(bench);
    decode(bench, DEV_BF16, DEV_BF16, 0.85);
    for (size_t i = 0; i < DEV_COUNT(nibbles); i++) {
        decode(bench, DEV_QINT8_G32, nibbles[i], 0.75);
        decode(bench, DEV_BF16, nibbles[i], 0.55);
    }
    decode(bench, DEV_BF16, dev_dtype_from_name("qint4_g128_zp_f16_ordered"), 0.55);
    decode(bench, DEV_BF16, DEV_FP8, 0.6);
    decode(bench, DEV_BF16, dev_dtype_from_name("fp8_g128"), 0.6);
    decode(bench, DEV_BF16, DEV_MXFP8, 0.6);
    quantize(bench);
}
