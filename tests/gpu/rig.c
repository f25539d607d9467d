#include "tests/gpu/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/emulator/emulator.h"
#include "tests/kernels/op_builder.h"

dev_gpu_bundle_t *rig_bundle(const char *arch)
{
    static char bytes[1 << 20], path[4096];
    snprintf(path, sizeof path, "%s/%s" DEV_GPU_BUNDLE_SUFFIX, EMULATED_BUNDLES, arch);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    dev_gpu_bundle_t *bundle = NULL;
    dev_error_t err;
    assert_succeeds(dev_gpu_bundle_parse(bytes, size, &bundle, &err), err);
    return bundle;
}

const dev_gpu_variant_t *rig_variant(const dev_gpu_bundle_t *bundle, const char *name)
{
    const dev_gpu_variant_t *variant = bundle->variants.list;
    while (strcmp(variant->name.text, name) != 0)
        assert_true(++variant < bundle->variants.list + bundle->variants.count);
    return variant;
}

typedef struct {
    dev_gpu_stream_t base;
    const char *arch;
    int64_t last_blocks;
    void *scratch;
} stream_t;

/* A grid that is folded into two dimensions has blocks to spare, so every main launch here does. */
static dev_status_t launch_on(dev_gpu_stream_t *base, const dev_gpu_launch_t *launch,
                              dev_error_t *err)
{
    const stream_t *stream = (stream_t *)base;
    const emulator_kernel_t *kernel = emulator_find(base->variant->symbols[launch->symbol].text);
    assert_non_null(kernel);
    assert_int_equal(emulator_args_size(kernel), launch->args_size);
    bool spare = launch->symbol == 0 && !stream->last_blocks;
    emulator_launch_t run = {stream->arch,           launch->grid_x + spare, launch->grid_y,
                             base->variant->threads, launch->args,           launch->shared_bytes};
    return emulator_run_last(
        kernel, &run, stream->last_blocks ? launch->grid_y + stream->last_blocks : INT64_MAX, err);
}

static dev_status_t scratch_of(dev_gpu_stream_t *base, size_t size, void **out_address,
                               dev_error_t *err)
{
    *out_address = ((stream_t *)base)->scratch = malloc(size);
    if (!*out_address)
        return dev_out_of_memory(err);
    memset(*out_address, 0x7F, size);
    return DEV_OK;
}

dev_status_t rig_launch_last(const dev_op_t *op, const char *arch, const dev_gpu_variant_t *variant,
                             int64_t blocks, dev_error_t *err)
{
    dev_gpu_status_t record = {.at = 12345}; /* an error, unless the kernel writes it */
    stream_t stream = {{variant, &record, launch_on, scratch_of}, arch, blocks, NULL};
    assert_true(dev_gpu_op_fits(op) && dev_gpu_filter_matches(&variant->serves, op));
    dev_status_t status = dev_gpu_op_run(&stream.base, op, err);
    free(stream.scratch);
    return status == DEV_OK ? dev_gpu_status_check(op, &record, err) : status;
}

dev_status_t rig_launch(const dev_op_t *op, const char *arch, const dev_gpu_variant_t *variant,
                        dev_error_t *err)
{
    return rig_launch_last(op, arch, variant, 0, err);
}

/* ---- Fenced copies --------------------------------------------------------------------------- */

#define FENCE_BYTES ((size_t)1 << 20) /* past the furthest that a whole tile could stray */

typedef struct {
    char *mapping;
    size_t mapped;
    void *bytes;
} fenced_t;

/* Without `from`, the copy is writable junk. */
static fenced_t fence(const void *from, size_t size, bool at_start)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (size + page - 1) / page * page;
    fenced_t copy = {.mapped = inner + 2 * FENCE_BYTES};
    copy.mapping = mmap(NULL, copy.mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(copy.mapping != MAP_FAILED);
    char *start = copy.mapping + FENCE_BYTES;
    copy.bytes = at_start ? start : start + inner - size;
    assert_int_equal(mprotect(start, inner, PROT_READ | PROT_WRITE), 0);
    memset(start, 0xFF, inner);
    if (from) {
        memcpy(copy.bytes, from, size);
        assert_int_equal(mprotect(start, inner, PROT_READ), 0);
    }
    return copy;
}

dev_status_t rig_run(const dev_op_t *op, const char *arch, const dev_gpu_variant_t *variant,
                     bool at_start, dev_error_t *err)
{
    dev_op_t moved = *op;
    fenced_t copies[1 + DEV_MAX_INPUTS][2] = {0};
    for (size_t i = 0; i < DEV_COUNT(copies); i++) {
        dev_operand_t *operand = i ? &moved.in[i - 1] : &moved.out;
        const dev_layout_t *layout = &operand->layout;
        if (!layout->dtype)
            continue;
        copies[i][0] = fence(i ? operand->data : NULL, dev_layout_data_bytes(layout), at_start);
        copies[i][1] = fence(i ? operand->scales : NULL, dev_layout_scale_bytes(layout), at_start);
        operand->data = copies[i][0].bytes;
        operand->scales = copies[i][1].bytes;
    }
    dev_status_t status = rig_launch(&moved, arch, variant, err);
    memcpy(op->out.data, moved.out.data, dev_layout_data_bytes(&op->out.layout));
    if (op->out.scales)
        memcpy(op->out.scales, moved.out.scales, dev_layout_scale_bytes(&op->out.layout));
    for (size_t i = 0; i < DEV_COUNT(copies); i++)
        for (size_t part = 0; part < 2 && copies[i][part].mapping; part++)
            munmap(copies[i][part].mapping, copies[i][part].mapped);
    return status;
}

dev_verdict_t rig_verify(const dev_op_t *op, const char *arch, const dev_gpu_variant_t *variant,
                         bool at_start)
{
    dev_error_t err;
    assert_succeeds(rig_run(op, arch, variant, at_start, &err), err);
    return verdict_on(op);
}

/* ---- Matmuls --------------------------------------------------------------------------------- */

static dev_layout_t matrix(dev_dtype_t dtype, int64_t entries, int64_t rows, int64_t columns,
                           bool transposed)
{
    int64_t first = transposed ? columns : rows, last = transposed ? rows : columns;
    return entries ? LAYOUT(dtype, entries, first, last) : LAYOUT(dtype, first, last);
}

dev_op_t rig_matmul(rig_matmul_t shape, uint64_t seed)
{
    dev_random_t random = {seed};
    int64_t entries = shape.entries, batch = shape.counts ? 0 : entries;
    dev_op_t op = {
        .code = shape.counts ? DEV_OP_GROUPED_MATMUL : DEV_OP_MATMUL,
        .params = {{shape.transpose_a}, {shape.transpose_b}},
    };
    op.in[DEV_IN_A] =
        random_operand(matrix(shape.a, batch, shape.m, shape.k, shape.transpose_a), &random);
    op.in[DEV_IN_B] =
        random_operand(matrix(shape.b, entries, shape.k, shape.n, shape.transpose_b), &random);
    op.out = random_operand(matrix(shape.out, batch, shape.m, shape.n, false), &random);
    if (shape.bias)
        op.in[DEV_IN_BIAS] =
            random_operand(entries && seed % 3 ? LAYOUT(shape.bias, entries, shape.n)
                                               : LAYOUT(shape.bias, shape.n),
                           &random);
    if (shape.counts) {
        op.in[DEV_IN_COUNTS] =
            random_operand(LAYOUT(seed % 2 ? DEV_INT32 : DEV_INT64, entries), &random);
        for (int64_t group = 0; group < entries; group++)
            dev_operand_set(&op.in[DEV_IN_COUNTS], 0, group, (double)shape.counts[group]);
    }
    return checked(op);
}
