/* Every op but the matmuls on the emulator, at both wave sizes, against the verifier. */
#include "kernels/reference/reference.h"
#include "tests/gpu/rig.h"
#include "tests/kernels/op_builder.h"

static const char *const archs[] = {"gfx906", "sm_80"};
static const dev_dtype_t floats[] = {DEV_F32, DEV_F16, DEV_BF16};

/* One element; whole, aligned vectors; odd rows over several blocks; a row longer than a block. */
static const int64_t shapes[][2] = {{1, 1}, {3, 64}, {67, 41}, {2, 2100}};

static dev_gpu_bundle_t *bundle;
static dev_gpu_choice_t choice;
static dev_random_t draws;

static int open_choice(void **state)
{
    (void)state;
    dev_error_t err;
    bundle = rig_bundle(archs[0]);
    return (int)dev_gpu_choice_add(&choice, bundle, &err);
}

static int close_choice(void **state)
{
    (void)state;
    dev_gpu_bundle_destroy(&bundle);
    return 0;
}

static const dev_gpu_variant_t *variant_for(const dev_op_t *op)
{
    int index = dev_gpu_choice_best(&choice, op);
    assert_true(index >= 0);
    return choice.variants[index];
}

/* Frees the op too. */
static void expect_right(dev_op_t op)
{
    op = checked(op);
    for (size_t a = 0; a < DEV_COUNT(archs); a++) {
        dev_verdict_t verdict = rig_verify(&op, archs[a], variant_for(&op), a == 1);
        if (!verdict.passed)
            fail_msg("%s on %s, into %s: %s", variant_for(&op)->name.text, archs[a],
                     dev_layout_text(&op.out.layout).text, verdict.text.text);
    }
    free_op(&op);
}

static dev_operand_t matrix(dev_dtype_t dtype, int64_t rows, int64_t columns)
{
    return random_operand(LAYOUT(dtype, rows, columns), &draws);
}

static dev_operand_t any_bytes(dev_dtype_t dtype, int64_t rows, int64_t columns)
{
    dev_operand_t operand = matrix(dtype, rows, columns);
    for (size_t at = 0; at < dev_layout_bytes(&operand.layout); at++)
        ((uint8_t *)operand.data)[at] = (uint8_t)dev_random_next(&draws);
    return operand;
}

/* Every value of a 16-bit type, in order, so that neighbours are of a size. */
static dev_operand_t every_code(dev_dtype_t dtype)
{
    dev_operand_t operand = matrix(dtype, 64, 1024);
    for (uint32_t code = 0; code < 65536; code++)
        ((uint16_t *)operand.data)[code] = (uint16_t)code;
    return operand;
}

static dev_op_t unary(dev_opcode_t code, dev_operand_t in, dev_dtype_t out)
{
    return (dev_op_t){code, .out = matrix(out, in.layout.shape[0], in.layout.shape[1]), .in = {in}};
}

static dev_operand_t indices_below(int64_t bound, dev_layout_t layout)
{
    dev_operand_t indices = random_operand(layout, &draws);
    for (int64_t at = 0; at < dev_layout_elements(&layout); at++)
        dev_operand_set(&indices, 0, at, (double)dev_random_below(&draws, bound));
    return indices;
}

static void copy_and_gather_every_type(void **state)
{
    (void)state;
    for (dev_dtype_t dtype = DEV_F32; dtype < DEV_DTYPE_END; dtype++)
        for (size_t s = 0; s < DEV_COUNT(shapes); s++) {
            int64_t rows = shapes[s][0], columns = shapes[s][1];
            expect_right(unary(DEV_OP_COPY, matrix(dtype, rows, columns), dtype));
            expect_right(
                (dev_op_t){DEV_OP_GATHER_ROWS, .out = matrix(dtype, 9, columns),
                           .in = {matrix(dtype, rows, columns),
                                  indices_below(rows, LAYOUT(s % 2 ? DEV_INT32 : DEV_INT64, 9))}});
        }
}

static void qint8_rows_without_elements_still_have_scales(void **state)
{
    (void)state;
    expect_right(unary(DEV_OP_COPY, any_bytes(DEV_QINT8, 5, 0), DEV_QINT8));
    expect_right(
        (dev_op_t){DEV_OP_GATHER_ROWS, .out = matrix(DEV_QINT8, 3, 0),
                   .in = {any_bytes(DEV_QINT8, 5, 0), indices_below(5, LAYOUT(DEV_INT32, 3))}});
    for (int per_tensor = 0; per_tensor < 2; per_tensor++) {
        dev_op_t op = unary(DEV_OP_QUANTIZE, matrix(DEV_F16, 5, 0), DEV_QINT8);
        op.params[1].integer = per_tensor;
        expect_right(op);
    }
}

static void fill_every_type(void **state)
{
    (void)state;
    /* The 16-bit floats get values just past a tie, which rounding through f32 would lose. */
    static const double values[] = {
        [DEV_F32] = -0.1,
        [DEV_F16] = 1 + 0x1p-11 + 0x1p-40,
        [DEV_BF16] = 1 + 0x1p-8 + 0x1p-40,
        [DEV_INT8] = -3,
        [DEV_UINT8] = 200,
        [DEV_INT32] = -70000,
        [DEV_INT64] = -0x1.234567p40,
        [DEV_BOOL] = 1,
    };
    for (dev_dtype_t dtype = DEV_F32; dtype < DEV_DTYPE_END; dtype++)
        for (size_t s = 0; s < DEV_COUNT(shapes) && !dev_dtype_is_quantized(dtype); s++)
            expect_right((dev_op_t){DEV_OP_FILL, .out = matrix(dtype, shapes[s][0], shapes[s][1]),
                                    .params = {{.real = values[dtype]}}});
}

static void cast_and_dequantize_any_bytes(void **state)
{
    (void)state;
    for (dev_dtype_t in = DEV_F32; in < DEV_DTYPE_END; in++) {
        if (!(DEV_TYPE(in) & (DEV_FLOAT_TYPES | DEV_QUANTIZED_TYPES) & ~DEV_FAMILY_TYPES))
            continue;
        dev_opcode_t code = dev_dtype_is_float(in) ? DEV_OP_CAST : DEV_OP_DEQUANTIZE;
        for (size_t out = 0; out < DEV_COUNT(floats); out++)
            for (size_t s = 0; s < DEV_COUNT(shapes); s++) {
                expect_right(unary(code, matrix(in, shapes[s][0], shapes[s][1]), floats[out]));
                expect_right(unary(code, any_bytes(in, shapes[s][0], shapes[s][1]), floats[out]));
            }
    }
}

static void other_casts_do_not_fit(void **state)
{
    (void)state;
    for (dev_op_t variant = {0};
         dev_variants_next(&(dev_variants_t){.code = DEV_OP_CAST}, &variant);)
        for (int strided = 0; strided < 2; strided++) {
            dev_op_t op = variant;
            dev_error_t err;
            assert_int_equal(
                dev_example_shape(&op, (dev_example_size_t){3, 5, .strided = strided}, &err),
                DEV_OK);
            assert_int_equal(dev_gpu_op_fits(&op), !strided && op.out.layout.dtype <= DEV_BF16 &&
                                                       op.in[0].layout.dtype <= DEV_BF16);
        }
}

static void dequantize_rounds_a_qint8_once(void **state)
{
    (void)state;
    dev_operand_t in = matrix(DEV_QINT8, 1, 1);
    float scale = 0x1.9b3334p-3F; /* times 5 is just past a tie of bf16, and on it in f32 */
    memset(in.data, 5, 1);
    memcpy(in.scales, &scale, sizeof scale);
    expect_right(unary(DEV_OP_DEQUANTIZE, in, DEV_BF16));
}

/* Option 1 is ceil for an MX type and per_tensor for qint8, and option 2 the search. */
static void expect_quantized(dev_operand_t in, dev_dtype_t out, int option)
{
    dev_op_t op = unary(DEV_OP_QUANTIZE, in, out);
    op.params[out == DEV_QINT8 && option == 1].integer = option;
    expect_right(op);
}

static void quantize_every_type_and_option(void **state)
{
    (void)state;
    for (dev_dtype_t out = DEV_QINT8; out <= DEV_MXFP4; out++)
        for (int option = 0; option <= DEV_SCALE_SEARCH; option++) {
            for (size_t in = 0; in < DEV_COUNT(floats); in++) {
                for (size_t s = 0; s < DEV_COUNT(shapes); s++)
                    expect_quantized(matrix(floats[in], shapes[s][0], shapes[s][1]), out, option);
                expect_quantized(any_bytes(floats[in], 30, 70), out, option);
            }
            expect_quantized(every_code(DEV_BF16), out, option);
        }
}

static void per_tensor_finds_a_maximum_beyond_its_first_stride(void **state)
{
    (void)state;
    dev_operand_t in = matrix(DEV_BF16, 3, 180001);
    dev_operand_set(&in, 2, 180000, -1000);
    expect_quantized(in, DEV_QINT8, true);
}

static dev_op_t activation(dev_activation_t function, dev_gate_t gate, dev_operand_t in,
                           dev_dtype_t out)
{
    return (dev_op_t){DEV_OP_ACTIVATE,
                      .out = matrix(out, in.layout.shape[0], in.layout.shape[1] / (gate ? 2 : 1)),
                      .in = {in}, .params = {{function}, {gate}}};
}

static void activate_every_function_and_gate(void **state)
{
    (void)state;
    size_t turn = 0;
    for (dev_activation_t function = DEV_RELU; function <= DEV_SWIGLU_CLAMPED; function++)
        for (dev_gate_t gate = function == DEV_SWIGLU_CLAMPED; gate <= DEV_GATE_INTERLEAVED;
             gate++) {
            for (size_t s = 0; s < DEV_COUNT(shapes); s++, turn++) {
                dev_operand_t in =
                    matrix(floats[turn % 3], shapes[s][0], shapes[s][1] * (gate ? 2 : 1));
                dev_op_t op = activation(function, gate, in, floats[turn / 3 % 3]);
                if (function == DEV_SWIGLU_CLAMPED) {
                    op.params[2].real = 3;
                    op.params[3].real = 0.5;
                }
                expect_right(op);
            }
            expect_right(activation(function, gate, every_code(DEV_BF16), DEV_F32));
        }
}

static void activate_in_place(void **state)
{
    (void)state;
    dev_op_t op = checked(activation(DEV_GELU, DEV_GATE_NONE, matrix(DEV_F16, 67, 41), DEV_F16));
    dev_op_t in_place = op;
    memcpy(op.out.data, op.in[0].data, dev_layout_bytes(&op.out.layout));
    in_place.in[0] = op.out;
    dev_error_t err;
    assert_succeeds(rig_launch(&in_place, archs[0], variant_for(&op), &err), err);
    assert_true(verdict_on(&op).passed);
    free_op(&op);
}

static dev_op_t row_sums(size_t turn, int64_t rows, int64_t terms, int64_t columns)
{
    return (dev_op_t){
        DEV_OP_SUM_ROWS, .out = matrix(floats[turn % 3], rows, columns),
        .in = {matrix(floats[turn / 3 % 3], 7, columns),
               indices_below(7, LAYOUT(turn % 2 ? DEV_INT32 : DEV_INT64, rows, terms)),
               matrix(floats[turn / 9 % 3], rows, terms)}};
}

static void sum_rows_of_every_type(void **state)
{
    (void)state;
    for (size_t turn = 0; turn < 27; turn++)
        expect_right(row_sums(turn, shapes[turn % 4][0], (int64_t)turn % 5, shapes[turn % 4][1]));
}

static void the_first_bad_index_gives_the_hosts_message(void **state)
{
    (void)state;
    static const int64_t faults[][4] = {{0, 7, 599, -1},
                                        {599, -1, 599, -1},
                                        {255, INT64_MIN, 256, 9},
                                        {257, INT64_C(1) << 32, 512, INT64_MAX}};
    for (size_t f = 0; f < 2 * DEV_COUNT(faults); f++) {
        dev_op_t op = f % 2 ? row_sums(0, 200, 3, 5)
                            : (dev_op_t){DEV_OP_GATHER_ROWS, .out = matrix(DEV_MXFP4, 600, 5),
                                         .in = {matrix(DEV_MXFP4, 7, 5),
                                                indices_below(7, LAYOUT(DEV_INT64, 600))}};
        op = checked(op);
        for (size_t i = 0; i < 4; i += 2)
            ((int64_t *)op.in[DEV_IN_INDICES].data)[faults[f / 2][i]] = faults[f / 2][i + 1];
        dev_error_t found, expected;
        assert_int_equal(dev_op_check_values(&op, &expected), DEV_ERR_RANGE);
        for (size_t a = 0; a < DEV_COUNT(archs); a++) {
            assert_int_equal(rig_run(&op, archs[a], variant_for(&op), a == 1, &found),
                             DEV_ERR_RANGE);
            assert_string_equal(found.message, expected.message);
        }
        free_op(&op);
    }
}

/* Dimensions in a random order, some with gaps; an input's may be broadcast. */
static void scatter(dev_operand_t *operand, bool may_broadcast)
{
    uint32_t rank = operand->layout.rank, first = (uint32_t)dev_random_below(&draws, rank);
    int64_t strides[DEV_MAX_RANK], stride = 1;
    for (uint32_t step = 0; step < rank; step++) {
        uint32_t i = (first + rank - step) % rank;
        stride += dev_random_below(&draws, 3) == 0;
        strides[i] = may_broadcast && dev_random_below(&draws, 4) == 0 ? 0 : stride;
        stride *= operand->layout.shape[i];
    }
    dev_error_t err;
    assert_succeeds(dev_operand_set_strides(operand, strides, &err), err);
}

static void copy_and_fill_take_any_strides_and_leave_the_gaps(void **state)
{
    (void)state;
    static const dev_dtype_t types[] = {DEV_UINT8, DEV_BF16, DEV_F32, DEV_INT64};
    for (unsigned i = 0; i < 160; i++) {
        bool copies = i % 5;
        dev_layout_t layout = {types[i / 8 % 4], 1 + i % DEV_MAX_RANK, {0}};
        for (uint32_t d = 0; d < layout.rank; d++)
            layout.shape[d] = 1 + dev_random_below(&draws, layout.rank < 3 ? 40 : 3);
        dev_op_t op = {copies ? DEV_OP_COPY : DEV_OP_FILL, .out = {.layout = layout}};
        scatter(&op.out, false);
        if (copies) {
            op.in[0].layout = layout;
            scatter(&op.in[0], true);
        } else {
            op.params[0].real = 77;
        }
        dev_op_t wanted = op = checked(op);
        dev_error_t err;
        assert_succeeds(dev_example_fill(&op, i, &err), err);
        assert_succeeds(dev_example_fill(&wanted, i, &err), err);
        assert_succeeds(dev_reference_run(&wanted, &err), err);
        assert_succeeds(rig_launch(&op, archs[i % 2], variant_for(&op), &err), err);
        assert_memory_equal(op.out.data, wanted.out.data, dev_operand_data_bytes(&op.out));
        dev_example_free(&op);
        dev_example_free(&wanted);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copy_and_gather_every_type),
        cmocka_unit_test(qint8_rows_without_elements_still_have_scales),
        cmocka_unit_test(copy_and_fill_take_any_strides_and_leave_the_gaps),
        cmocka_unit_test(fill_every_type),
        cmocka_unit_test(cast_and_dequantize_any_bytes),
        cmocka_unit_test(other_casts_do_not_fit),
        cmocka_unit_test(dequantize_rounds_a_qint8_once),
        cmocka_unit_test(quantize_every_type_and_option),
        cmocka_unit_test(per_tensor_finds_a_maximum_beyond_its_first_stride),
        cmocka_unit_test(activate_every_function_and_gate),
        cmocka_unit_test(activate_in_place),
        cmocka_unit_test(sum_rows_of_every_type),
        cmocka_unit_test(the_first_bad_index_gives_the_hosts_message),
    };
    return cmocka_run_group_tests(tests, open_choice, close_choice);
}
