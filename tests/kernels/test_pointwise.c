/* What the conformance cases of the pointwise ops leave out: every combination of types and
 * function, strides of any kind, and the accuracy of the functions over all of f32. */
#include <inttypes.h>

#include "kernels/cpu/row.h"
#include "proto/ops/defs/pointwise.h"
#include "tests/kernels/op_builder.h"

#define PICK(array, random) ((array)[dev_random_below(random, DEV_COUNT(array))])

static const dev_opcode_t codes[] = {DEV_OP_CAST, DEV_OP_UNARY, DEV_OP_BINARY, DEV_OP_SELECT,
                                     DEV_OP_ARANGE};
static dev_pool_t *pool;
static dev_error_t err;

static int start_pool(void **state)
{
    (void)state;
    return dev_pool_create(3, &pool, &err);
}

static int stop_pool(void **state)
{
    (void)state;
    dev_pool_destroy(&pool);
    return 0;
}

/* Also frees the op. The sets above AVX-512 have no pointwise kernels of their own. */
static void check_on_every_set(dev_op_t *op)
{
    for (dev_isa_t isa = 0; isa <= DEV_ISA_AVX512 && dev_isa_usable(isa); isa++) {
        const char *kernel;
        memset(op->out.data, 0xA5, dev_operand_bytes(&op->out));
        assert_succeeds(dev_cpu_run(&(dev_cpu_t){.isa = isa, .pool = pool}, op, &kernel, &err),
                        err);
        dev_verdict_t verdict = verdict_on(op);
        if (!verdict.passed)
            fail_msg("%s %" PRId64 " of %s on %s, into %s: %s", dev_op_def(op->code)->name,
                     op->params[0].integer, dev_op_types_text(op).text, kernel,
                     dev_operand_text(&op->out).text, verdict.text.text);
    }
    dev_example_free(op);
}

/* Orders the dimensions at random, with gaps after some. An input repeats along others. */
static void scramble(dev_operand_t *operand, bool is_input, dev_random_t *random)
{
    const dev_layout_t *layout = &operand->layout;
    const int64_t style = dev_random_below(random, 6);
    int64_t strides[DEV_MAX_RANK], stride = 1;
    uint32_t order[DEV_MAX_RANK] = {0};
    for (uint32_t i = 0; i < layout->rank; i++) {
        int64_t place = style < 2 ? dev_random_below(random, i + 1) : i;
        order[i] = order[place];
        order[place] = layout->rank - 1 - i;
    }
    for (uint32_t i = 0; i < layout->rank; i++) {
        bool repeats = is_input && (style == 5 || (style % 2 && dev_random_below(random, 2)));
        stride += style < 4 && dev_random_below(random, 5) == 0;
        strides[order[i]] = repeats ? 0 : stride;
        stride *= repeats ? 1 : layout->shape[order[i]];
    }
    assert_succeeds(dev_operand_set_strides(operand, strides, &err), err);
}

static void check_scrambled(dev_op_t op, int64_t most_elements, dev_values_t values,
                            dev_random_t *random)
{
    static const int64_t lengths[] = {1, 2, 3, 7, 16, 33, 70, 255, 256, 1025, 8200};
    dev_layout_t shape;
    do {
        shape.rank = 1 + (uint32_t)dev_random_below(random, 4);
        for (uint32_t i = 0; i < shape.rank; i++)
            shape.shape[i] = PICK(lengths, random);
    } while (dev_layout_elements(&shape) > most_elements ||
             dev_layout_elements(&shape) < most_elements / 4);
    assert_succeeds(dev_example_shape(&op, dev_example_small, &err), err);
    for (unsigned i = 0; i < dev_op_def(op.code)->operand_count; i++) {
        op.operands[i].layout = dev_layout_as(op.operands[i].layout.dtype, &shape);
        scramble(&op.operands[i], i > 0, random);
    }
    op = checked(op);
    assert_succeeds(
        dev_example_fill_with(&op, values, DEV_INDICES_UNEVEN, dev_random_next(random), &err), err);
    check_on_every_set(&op);
}

static void every_variant_takes_any_strides(void **state)
{
    (void)state;
    dev_random_t random = {0};
    for (size_t i = 0; i < DEV_COUNT(codes); i++)
        for (dev_op_t variant = {0};
             dev_variants_next(&(dev_variants_t){.code = codes[i]}, &variant);) {
            check_scrambled(variant, 1500, DEV_VALUES_LIMITS, &random);
            check_scrambled(variant, 6000, DEV_VALUES_RANDOM, &random);
            if (dev_random_below(&random, 30) == 0)
                check_scrambled(variant, 150000, DEV_VALUES_WIDE, &random);
        }
}

/* An op on f32 vectors of random bits, of which `mask` keeps some and `base` is added. */
static dev_op_t of_random_bits(dev_opcode_t code, int function, uint32_t mask, uint32_t base)
{
    enum { COUNT = 50000 };
    dev_random_t random = {mask + function};
    dev_op_t op = {.code = code, .params = {{function}}};
    for (unsigned i = 0; i < dev_op_def(code)->operand_count; i++) {
        op.operands[i] = random_operand(LAYOUT(DEV_F32, COUNT), &random);
        for (int at = 0; at < COUNT; at++)
            ((uint32_t *)op.operands[i].data)[at] =
                ((uint32_t)dev_random_next(&random) & mask) + base;
    }
    return checked(op);
}

/* Any bits; magnitudes from 2^-4 to 2^28, which the vector sine takes; and from 2^-8 to 2^8. */
static const uint32_t ranges[][2] = {
    {UINT32_MAX, 0}, {0x8FFFFFFF, 123U << 23}, {0x87FFFFFF, 119U << 23}};

static void functions_hold_over_all_of_f32(void **state)
{
    (void)state;
    for (size_t i = 0; i < DEV_COUNT(ranges); i++) {
        for (int function = DEV_UNARY_FLOOR; function <= DEV_UNARY_ERF; function++) {
            dev_op_t op = of_random_bits(DEV_OP_UNARY, function, ranges[i][0], ranges[i][1]);
            check_on_every_set(&op);
        }
        for (int function = DEV_BINARY_FLOOR_DIV; function <= DEV_BINARY_POW; function++) {
            dev_op_t op = of_random_bits(DEV_OP_BINARY, function, ranges[i][0], ranges[i][1]);
            check_on_every_set(&op);
        }
    }
}

static void scalar_exponents_hold_for_every_bf16(void **state)
{
    (void)state;
    for (int halves = -5; halves <= 9; halves++) {
        dev_dtype_t out = halves == 4 ? DEV_BF16 : DEV_F32;
        dev_random_t random = {0};
        dev_op_t op = {DEV_OP_BINARY, .out = random_operand(LAYOUT(out, 65536), &random),
                       .in = {random_operand(LAYOUT(DEV_BF16, 65536), &random),
                              operand_of(LAYOUT(DEV_F32, 1), VALUES(halves / 2.0))},
                       .params = {{DEV_BINARY_POW}}};
        dev_draw_values(&op.in[DEV_IN_A], DEV_VALUES_EVERY_CODE, DEV_IN_A, &random);
        op = checked(op);
        check_on_every_set(&op);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_variant_takes_any_strides),
        cmocka_unit_test(functions_hold_over_all_of_f32),
        cmocka_unit_test(scalar_exponents_hold_for_every_bf16),
    };
    return cmocka_run_group_tests(tests, start_pool, stop_pool);
}
