#include "tests/kernels/matmul/cases.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tests/kernels/op_builder.h"

static struct {
    void *start;
    size_t bytes;
} mappings[16];
static size_t mapping_count;

static uint8_t *map_inaccessible(size_t bytes)
{
    void *start = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(start != MAP_FAILED && mapping_count < DEV_COUNT(mappings));
    mappings[mapping_count].start = start;
    mappings[mapping_count++].bytes = bytes;
    return start;
}

void *matmul_case_sparse(size_t bytes)
{
    void *start = map_inaccessible(bytes);
    assert_int_equal(mprotect(start, bytes, PROT_READ | PROT_WRITE), 0);
    madvise(start, bytes, MADV_HUGEPAGE);
    return start;
}

void matmul_cases_free(void)
{
    for (; mapping_count > 0; mapping_count--)
        munmap(mappings[mapping_count - 1].start, mappings[mapping_count - 1].bytes);
}

static uint8_t *guarded_copy(const void *from, size_t bytes, bool at_end)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (bytes / page + 1) * page;
    uint8_t *inside = map_inaccessible(room + 2 * page) + page;
    assert_int_equal(mprotect(inside, room, PROT_READ | PROT_WRITE), 0);
    uint8_t *copy = at_end ? inside + room - bytes : inside;
    return bytes ? memcpy(copy, from, bytes) : copy;
}

static dev_operand_t guarded_operand(dev_layout_t layout, dev_random_t *random)
{
    dev_operand_t source = random_operand(layout, random), operand = {.layout = layout};
    bool at_end = dev_random_below(random, 4) > 0;
    uint8_t *data = guarded_copy(source.data, dev_layout_data_bytes(&layout), at_end);
    operand.data = data;
    if (dev_dtype_is_quantized(layout.dtype))
        operand.scales = guarded_copy(source.scales, dev_layout_scale_bytes(&layout), at_end);
    dev_operand_free(&source);

    int64_t columns = dev_layout_columns(&layout);
    if (dev_dtype_bits(layout.dtype) == 4 && columns % 2)
        for (int64_t row = 1; row <= dev_layout_rows(&layout); row++)
            data[row * (columns + 1) / 2 - 1] |= 0x70;
    return operand;
}

matmul_case_t matmul_case(dev_dtype_t a, dev_dtype_t b, int64_t m, int64_t n, int64_t k,
                          dev_random_t *random)
{
    static const dev_dtype_t floats[] = {DEV_F32, DEV_F16, DEV_BF16};
    matmul_case_t spec = {.a = a, .b = b, .m = m, .n = n, .k = k, .seed = dev_random_next(random)};
    spec.transpose_a = !dev_dtype_is_quantized(a) && dev_random_below(random, 2);
    spec.transpose_b = dev_dtype_is_quantized(b) || dev_random_below(random, 2);
    spec.out = floats[dev_random_below(random, 3)];
    spec.bias = floats[dev_random_below(random, 3)];
    if (dev_dtype_is_float(a) && spec.out != DEV_F32)
        spec.out = a;
    if (a == DEV_INT8 && b == DEV_INT8 && dev_random_below(random, 3))
        spec.out = spec.bias = DEV_INT32;
    if (dev_random_below(random, 2))
        spec.bias = 0;
    return spec;
}

static dev_layout_t matrices(dev_dtype_t dtype, bool batched, int64_t batch, int64_t rows,
                             int64_t columns, bool transposed)
{
    int64_t first = transposed ? columns : rows, last = transposed ? rows : columns;
    return batched ? LAYOUT(dtype, batch, first, last) : LAYOUT(dtype, first, last);
}

dev_op_t matmul_case_build(const matmul_case_t *spec)
{
    dev_random_t random = {spec->seed};
    bool grouped = spec->counts, batched_b = spec->batched_b || grouped;
    bool batched_out = !grouped && (spec->batched_a || spec->batched_b);
    dev_op_t op = {.code = grouped ? DEV_OP_GROUPED_MATMUL : DEV_OP_MATMUL,
                   .params = {{spec->transpose_a}, {spec->transpose_b}}};
    op.out = guarded_operand(
        matrices(spec->out, batched_out, spec->batch, spec->m, spec->n + spec->out_gap, false),
        &random);
    if (spec->out_gap) {
        dev_error_t err;
        op.out.layout.shape[1] = spec->n;
        assert_succeeds(
            dev_operand_set_strides(&op.out, (int64_t[]){spec->n + spec->out_gap, 1}, &err), err);
    }
    op.in[DEV_IN_A] = guarded_operand(
        matrices(spec->a, spec->batched_a, spec->batch, spec->m, spec->k, spec->transpose_a),
        &random);
    op.in[DEV_IN_B] = guarded_operand(
        matrices(spec->b, batched_b, spec->batch, spec->k, spec->n, spec->transpose_b), &random);
    if (spec->bias)
        op.in[DEV_IN_BIAS] =
            guarded_operand(spec->batched_bias ? LAYOUT(spec->bias, spec->batch, spec->n)
                                               : LAYOUT(spec->bias, spec->n),
                            &random);
    if (grouped) {
        dev_operand_t *counts = &op.in[DEV_IN_COUNTS];
        *counts =
            guarded_operand(LAYOUT(spec->seed % 2 ? DEV_INT32 : DEV_INT64, spec->batch), &random);
        for (int64_t group = 0; group < spec->batch; group++)
            dev_operand_set(counts, 0, group, (double)spec->counts[group]);
    }
    return checked(op);
}
