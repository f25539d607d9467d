/* Which variant an op gets: by the default table, and after a bundle is added. */
#include <stdio.h>

#include "tests/gpu/rig.h"
#include "tests/kernels/op_builder.h"

static const char *const archs[] = {"gfx906", "gfx908", "gfx90a", "gfx942", "gfx936", "sm_80"};

/* It has no data. With `groups`, it is a grouped matmul. */
static dev_op_t matmul(dev_dtype_t a, dev_dtype_t b, int64_t m, int64_t side, int64_t groups)
{
    dev_op_t op = {groups ? DEV_OP_GROUPED_MATMUL : DEV_OP_MATMUL, .params = {{0}, {1}}};
    op.out.layout = LAYOUT(DEV_F32, m, side);
    op.in[DEV_IN_A].layout = LAYOUT(a, m, side);
    op.in[DEV_IN_B].layout = groups ? LAYOUT(b, groups, side, side) : LAYOUT(b, side, side);
    if (groups)
        op.in[DEV_IN_COUNTS].layout = LAYOUT(DEV_INT32, groups);
    return checked(op);
}

static void add(dev_gpu_choice_t *choice, const dev_gpu_bundle_t *bundle)
{
    dev_error_t err;
    assert_succeeds(dev_gpu_choice_add(choice, bundle, &err), err);
}

/* The names, each followed by a space, in the order in which they replace one that is off. */
static dev_text_t order_of(dev_gpu_choice_t choice, dev_op_t op)
{
    dev_text_t order = {""};
    size_t used = 0;
    for (int i; (i = dev_gpu_choice_best(&choice, &op)) >= 0; choice.off[i] = true)
        used += (size_t)snprintf(order.text + used, sizeof order.text - used, "%s ",
                                 choice.variants[i]->name.text);
    return order;
}

static void the_default_table(void **state)
{
    (void)state;
    static const struct {
        const char *arch;
        dev_dtype_t a, b;
        int64_t m, groups;
        const char *best;
    } cases[] = {
        {"gfx936", DEV_BF16, DEV_MXFP4, 1, 0, "stream_nk_4x16"},
        {"gfx936", DEV_BF16, DEV_MXFP4, 128, 32, "stream_nk_4x16"},
        {"gfx936", DEV_BF16, DEV_MXFP4, 1024, 32, "mmac_bf16_32x64"},
        {"gfx936", DEV_MXFP8, DEV_MXFP4, 4096, 0, "mmac_bf16_128x128"},
        {"gfx936", DEV_F16, DEV_F16, 4096, 0, "mmac_f16_128x128"},
        {"gfx936", DEV_F16, DEV_MXFP4, 4096, 0, "fma_128x128"},
        {"gfx936", DEV_QINT8, DEV_INT8, 4096, 0, "dot4_64x128"},
        {"gfx906", DEV_BF16, DEV_BF16, 48, 0, "fma_64x64"},
        {"gfx908", DEV_BF16, DEV_QINT8, 4096, 0, "mfma_bf16k8_128x128"},
        {"gfx90a", DEV_F16, DEV_F16, 4096, 0, "mfma_f32_128x128"},
        {"gfx942", DEV_INT8, DEV_INT8, 4096, 0, "mfma_int8_128x128"},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        dev_gpu_bundle_t *bundle = rig_bundle(cases[i].arch);
        dev_gpu_choice_t choice = {0};
        add(&choice, bundle);
        dev_text_t order =
            order_of(choice, matmul(cases[i].a, cases[i].b, cases[i].m, 4096, cases[i].groups));
        order.text[strcspn(order.text, " ")] = '\0';
        assert_string_equal(order.text, cases[i].best);
        dev_gpu_bundle_destroy(&bundle);
    }
}

static void every_pair_of_types_has_one_portable_variant(void **state)
{
    (void)state;
    for (size_t i = 0; i < DEV_COUNT(archs); i++) {
        dev_gpu_bundle_t *bundle = rig_bundle(archs[i]);
        const dev_gpu_variant_t *variants = bundle->variants.list;
        for (dev_dtype_t a = DEV_F32; a < DEV_DTYPE_END; a++)
            for (dev_dtype_t b = DEV_F32; b < DEV_DTYPE_END; b++)
                for (int groups = 0; groups < 2 && rig_has_pair(a, b); groups++) {
                    dev_op_t op = matmul(a, b, 5, 7, groups);
                    int portable = 0;
                    for (size_t v = 0; v < bundle->variants.count; v++)
                        portable += variants[v].portable &&
                                    dev_gpu_filter_matches(&variants[v].serves, &op);
                    assert_int_equal(portable, 1);
                }
        dev_gpu_bundle_destroy(&bundle);
    }
}

static void a_later_bundle_comes_first_in_the_order_of_its_table(void **state)
{
    (void)state;
    static dev_gpu_bundle_t later = {.variants.count = 1};
    dev_gpu_bundle_t *first = rig_bundle("gfx906");
    dev_gpu_choice_t choice = {0};
    dev_op_t op = matmul(DEV_F32, DEV_F32, 4096, 4096, 0);
    add(&choice, first);
    assert_string_equal(order_of(choice, op).text, "fma_128x128 fma_64x64 stream_nk_4x16 ");

    later.variants.list[0] = *rig_variant(first, "fma_128x128");
    later.variants.list[0].name = (dev_gpu_name_t){"mine"};
    add(&choice, &later);
    assert_string_equal(order_of(choice, op).text, "mine fma_128x128 fma_64x64 stream_nk_4x16 ");
    add(&choice, &later);
    assert_int_equal(choice.count, first->variants.count + 1);

    const char json[] =
        "{\"rules\": [{\"ops\": [\"matmul\"], \"m\": [1, 4095], \"prefer\": [\"fma_64x64\"]},"
        "{\"ops\": [\"matmul\"], \"prefer\": [\"gone\", \"dot4_64x128\", \"stream_nk_4x16\"]}]}";
    dev_error_t err;
    assert_succeeds(dev_gpu_tuning_parse(json, strlen(json), &later.tuning, &err), err);
    assert_string_equal(order_of(choice, op).text, "stream_nk_4x16 fma_128x128 fma_64x64 mine ");
    dev_gpu_tuning_free(&later.tuning);
    dev_gpu_bundle_destroy(&first);
}

static void a_full_choice_is_left_as_it_was(void **state)
{
    (void)state;
    static dev_gpu_bundle_t many = {.variants.count = DEV_GPU_MAX_VARIANTS};
    for (size_t i = 0; i < many.variants.count; i++)
        snprintf(many.variants.list[i].name.text, sizeof(dev_gpu_name_t), "v%zu", i);
    dev_gpu_bundle_t *first = rig_bundle("gfx906");
    dev_gpu_choice_t choice = {0};
    dev_error_t err;
    add(&choice, first);
    assert_int_equal(dev_gpu_choice_add(&choice, &many, &err), DEV_ERR_LIMIT);
    assert_true(choice.count == first->variants.count && choice.bundle_count == 1);
    while (choice.bundle_count < DEV_GPU_MAX_BUNDLES)
        add(&choice, first);
    assert_int_equal(dev_gpu_choice_add(&choice, first, &err), DEV_ERR_LIMIT);
    dev_gpu_bundle_destroy(&first);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_table),
        cmocka_unit_test(every_pair_of_types_has_one_portable_variant),
        cmocka_unit_test(a_later_bundle_comes_first_in_the_order_of_its_table),
        cmocka_unit_test(a_full_choice_is_left_as_it_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
