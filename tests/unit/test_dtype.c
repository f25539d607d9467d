/* The names, numbers and sizes of the types. */
#include "proto/ops/layout.h"
#include "tests/test.h"

static void each_type_has_one_name_and_one_make(void **state)
{
    (void)state;
    for (dev_dtype_t dtype = 0; (dtype = dev_dtype_next(dtype));) {
        const dev_quantization_t quantization = dev_dtype_quantization(dtype);
        assert_int_equal(dev_dtype_from_name(dev_dtype_name(dtype)), dtype);
        assert_int_equal(dev_dtype_from_quantization(&quantization),
                         dev_dtype_is_quantized(dtype) ? dtype : 0);
        assert_int_equal(quantization.ordered, dev_dtype_is_ordered(dtype));
    }
}

static void no_other_number_is_a_type(void **state)
{
    (void)state;
    static bool listed[1 << 17];
    int count = 0;
    for (dev_dtype_t dtype = 0; (dtype = dev_dtype_next(dtype));)
        count += listed[dtype] = true;
    /* Plain; MX; integers in groups and in rows; FP8; HiFloat8. */
    assert_int_equal(count, 8 + 3 + 2 * (3 * 2 * 3 * 2 + 2) + 4 + 1);
    dev_error_t err;
    for (size_t number = 0; number < DEV_COUNT(listed); number++) {
        assert_int_equal(dev_dtype_check((int64_t)number, &err) == DEV_OK, listed[number]);
        assert_int_equal(dev_dtype_name((dev_dtype_t)number) != NULL, listed[number]);
    }
    assert_int_equal(dev_dtype_check(-1, &err), DEV_ERR_TYPE);
    assert_int_equal(dev_dtype_check((INT64_C(1) << 32) + DEV_F32, &err), DEV_ERR_TYPE);
    assert_contains(err.message, "4294967297 is not a type");
}

/* Stores and the wire hold these numbers. */
static void names_have_fixed_numbers(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        unsigned number;
    } types[] = {
        {"qint4", 13},         {"qint4_g32_zp", 13},
        {"qint8_row", 8},      {"qint8_g32", 14},
        {"fp8_row", 15},       {"hif8", 16},
        {"qint4_g32", 0x1A0D}, {"qint8_row_zp", 0x290E},
        {"fp8_g128", 0x0C0F},  {"qint4_g128_zp_f16_ordered", 0x740D},
    };
    for (size_t i = 0; i < DEV_COUNT(types); i++)
        assert_int_equal(dev_dtype_from_name(types[i].name), types[i].number);
}

static void what_does_not_exist_has_no_number(void **state)
{
    (void)state;
    static const char *const names[] = {
        NULL,
        "",
        "qint4_",
        "qint4_g16",
        "qint4_zp_g32",
        "qint2",
        "qint4_row_f16",
        "fp8_g32_zp",
        "fp8_g128_f16",
        "hif8_g32",
        "qint8_row_ordered",
        "QINT4",
    };
    for (size_t i = 0; i < DEV_COUNT(names); i++)
        assert_int_equal(dev_dtype_from_name(names[i]), 0);
    static const dev_quantization_t makes[] = {
        {DEV_ELEMENT_UINT4, 48, .scale_dtype = DEV_BF16},
        {DEV_ELEMENT_UINT4, 256, .scale_dtype = DEV_BF16},
        {DEV_ELEMENT_INT8, 32, .scale_dtype = DEV_UINT8},
        {DEV_ELEMENT_E4M3, 128, DEV_F32, .zero_points = true},
        {DEV_ELEMENT_E2M1, 32, .scale_dtype = DEV_F32},
        {99, 32, .scale_dtype = DEV_F32},
    };
    for (size_t i = 0; i < DEV_COUNT(makes); i++)
        assert_int_equal(dev_dtype_from_quantization(&makes[i]), 0);
    assert_int_equal(dev_dtype_from_quantization(NULL), 0);
}

static void sizes_count_scales_zero_points_and_places(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        size_t row, scales, places; /* with 131 columns */
    } types[] = {
        {"qint4", 66, 5 * 2 + 6, 0},
        {"qint4_row", 66, 4, 0},
        {"qint4_g64_zp_f32", 66, 3 * 4 + 4, 0},
        {"qint8_row_zp", 131, 4 + 4, 0},
        {"qint8_g128_f16_ordered", 131, 4, 524},
        {"fp8_g32", 131, 20, 0},
        {"hif8", 131, 4, 0},
    };
    for (size_t i = 0; i < DEV_COUNT(types); i++) {
        const dev_layout_t layout = {dev_dtype_from_name(types[i].name), 3, {2, 3, 131}};
        const size_t scales = types[i].scales, places = types[i].places;
        assert_int_equal(dev_layout_bytes(&layout), 6 * (types[i].row + scales) + 2 * places);
        assert_int_equal(dev_layout_scales_offset(&layout, 4), 4 * scales + places);
        if (places)
            assert_int_equal(dev_layout_places_offset(&layout, 4), 6 * scales + places);
    }
}

static void an_ordered_tensor_is_a_matrix_or_a_stack(void **state)
{
    (void)state;
    dev_error_t err;
    dev_layout_t layout = {dev_dtype_from_name("qint4_g32_ordered"), 0, {2, 2, 2, 2}};
    for (; layout.rank <= 4; layout.rank++)
        assert_int_equal(dev_layout_check(&layout, &err),
                         layout.rank == 2 || layout.rank == 3 ? DEV_OK : DEV_ERR_SHAPE);
    assert_contains(err.message, "qint4_g32_ordered[2, 2, 2, 2] is ordered");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_type_has_one_name_and_one_make),
        cmocka_unit_test(no_other_number_is_a_type),
        cmocka_unit_test(names_have_fixed_numbers),
        cmocka_unit_test(what_does_not_exist_has_no_number),
        cmocka_unit_test(sizes_count_scales_zero_points_and_places),
        cmocka_unit_test(an_ordered_tensor_is_a_matrix_or_a_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
