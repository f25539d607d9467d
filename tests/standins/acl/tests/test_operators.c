/* The stand-in's operators: known results, and the limits of each SoC. */
#include "rig.h"

#include <math.h>

#define BAD(call, text) REJECTED(call, ACLNN_BAD_ARGUMENT, text)
#define MX_GROUPS       INT64_C(4295032864)

enum { E4M3_ONE = 0x38, E4M3_TWO = 0x40, BF16_ONE = 0x3F80, BF16_TWO = 0x4000 };

static void become_910b(void)
{
    setenv("ACL_STANDIN_SOC", "Ascend910B4", 1);
}

static acl_tensor_t *blank(int type, const int64_t *dims)
{
    return rig_tensor(type, dims, NULL);
}

static acl_tensor_t *filled(int type, const int64_t *dims, int byte)
{
    uint8_t bytes[256];
    return rig_tensor(type, dims, memset(bytes, byte, sizeof bytes));
}

static void arithmetic_follows_strides_and_promotion(void **state)
{
    (void)state;
    void *data = rig_memory((float[]){0, 1, 2, 3, 4, 5, NAN, 0}, 32);
    acl_tensor_t *odd = rig_view(data, 8, ACL_F32, DIMS(3), DIMS(2), 1);
    acl_tensor_t *column = rig_tensor(ACL_I8, DIMS(2, 1), (int8_t[]){1, -2});
    acl_tensor_t *out = blank(ACL_F32, DIMS(2, 3));
    acl_scalar_t *two = rig_scalar(ACL_F32, &(float){2});
    RUN(aclnnAdd, odd, column, two, out);
    EXPECT(rig_last, float, 3, 5, 7, -3, -1, 1);
    RUN(aclnnMul, out, column, out);
    RUN(aclnnAdds, out, two, two, out);
    RUN(aclnnMuls, out, two, out);
    RUN(aclnnDiv, out, column, out);
    EXPECT(rig_last, float, 14, 18, 22, -10, -6, -2);
    RUN(aclnnClamp, out, NULL, two, out);
    EXPECT(rig_last, float, 2, 2, 2, -10, -6, -2);
    BAD(PLAN(aclnnMul, odd, column, odd), "the shape of out is (3), not (2,3)");
    BAD(PLAN(aclnnMuls, column, two, column), "FLOAT cannot be stored as INT8");
    REJECTED(PLAN(aclnnClamp, out, NULL, NULL, out), ACLNN_NULL_ARGUMENT, "NULL");

    acl_tensor_t *bits = rig_tensor(ACL_U16, DIMS(2), (uint16_t[]){0x1234, 0xFFFF});
    acl_scalar_t *mask = rig_scalar(ACL_I32, &(int32_t){0xF0F0});
    RUN(aclnnBitwiseAndScalar, bits, mask, bits);
    void *masked = rig_last;
    RUN(aclnnBitwiseOrTensor, bits, filled(ACL_U16, DIMS(1), 1), bits);
    EXPECT(masked, uint16_t, 0x1131, 0xF1F1);
    become_910b();
    BAD(PLAN(aclnnBitwiseAndScalar, bits, mask, bits), "no common type");
}

static void casts_round_as_the_device_does(void **state)
{
    (void)state;
    acl_tensor_t *x = rig_tensor(ACL_F32, DIMS(4), (float[]){2.501F, -1.75F, 500, NAN});
    RUN(aclnnCast, x, ACL_I32, blank(ACL_I32, DIMS(4)));
    EXPECT(rig_last, int32_t, 2, -1, 500, 0);
    RUN(aclnnCast, x, ACL_E4M3, blank(ACL_E4M3, DIMS(4)));
    EXPECT(rig_last, uint8_t, 0x42, 0xBE, 0x7F, 0x7F);
    RUN(aclnnCast, x, ACL_E2M1, blank(ACL_E2M1, DIMS(4)));
    EXPECT(rig_last, uint8_t, 0xC4, 0x07);

    acl_tensor_t *square = blank(ACL_BF16, DIMS(2, 2));
    RUN(aclnnInplaceFillScalar, square, rig_scalar(ACL_I32, &(int32_t){1}));
    void *data = rig_last;
    RUN(aclnnInplaceCopy, rig_view(data, 4, ACL_BF16, DIMS(2), DIMS(2), 1),
        filled(ACL_U8, DIMS(1), 2));
    EXPECT(data, uint16_t, BF16_ONE, BF16_TWO, BF16_ONE, BF16_TWO);

    BAD(PLAN(aclnnCast, blank(ACL_E2M1, DIMS(2, 3)), ACL_F32, blank(ACL_F32, DIMS(2, 3))), "even");
    BAD(PLAN(aclnnCast, blank(ACL_E4M3, DIMS(4)), ACL_U8, blank(ACL_U8, DIMS(4))), "no cast");
    become_910b();
    BAD(PLAN(aclnnCast, x, ACL_E4M3, blank(ACL_E4M3, DIMS(4))),
        "FLOAT8_E4M3FN here on Ascend910B4");
}

static void reductions_and_selections_take_any_axis(void **state)
{
    (void)state;
    acl_tensor_t *x = rig_tensor(ACL_F32, DIMS(2, 3), (float[]){1, 5, 3, 4, 2, 6});
    acl_ints_t *first = aclCreateIntArray((int64_t[]){-2}, 1);
    RUN(aclnnAmax, x, first, true, blank(ACL_F32, DIMS(1, 3)));
    EXPECT(rig_last, float, 4, 5, 6);
    RUN(aclnnReduceSum, x, first, false, ACL_I32, blank(ACL_I32, DIMS(3)));
    EXPECT(rig_last, int32_t, 5, 7, 9);
    BAD(PLAN(aclnnAmax, x, first, true, blank(ACL_F32, DIMS(3))), "not (1,3)");
    OK(aclDestroyIntArray(first));

    acl_tensor_t *index = rig_tensor(ACL_I32, DIMS(2), (int32_t[]){2, 0});
    RUN(aclnnIndexSelect, x, 1, index, blank(ACL_F32, DIMS(2, 2)));
    EXPECT(rig_last, float, 3, 1, 6, 4);
    MISUSE("index 2 is outside", PLAN(aclnnIndexSelect, x, 0, index, blank(ACL_F32, DIMS(2, 3))),
           LAUNCH(aclnnIndexSelect), aclrtSynchronizeStream(stream));
}

static void activations_give_known_values(void **state)
{
    (void)state;
    acl_tensor_t *x = rig_tensor(ACL_F16, DIMS(2), (uint16_t[]){0x3C00, 0xC200}); /* 1, -3 */
    acl_tensor_t *out = blank(ACL_F16, DIMS(2));
    RUN(aclnnGeluV2, x, 0, out);
    EXPECT(rig_last, uint16_t, 0x3ABB, 0x9C26); /* 0.8413, -0.00405 */
    RUN(aclnnGeluV2, x, 1, out);
    EXPECT(rig_last, uint16_t, 0x3ABB, 0x9B73); /* 0.8412, -0.003637 */
    RUN(aclnnSilu, x, out);
    EXPECT(rig_last, uint16_t, 0x39D9, 0xB08E); /* 0.7311, -0.1423 */
    RUN(aclnnSigmoid, x, out);
    EXPECT(rig_last, uint16_t, 0x39D9, 0x2A12); /* 0.7311, 0.04743 */
    BAD(PLAN(aclnnSilu, x, blank(ACL_F32, DIMS(2))), "differ in type");
}

static void mx_blocks_go_both_ways(void **state)
{
    (void)state;
    float values[66] = {[0] = 7, [1] = -1, [32] = INFINITY, [33] = 1};
    acl_tensor_t *x = rig_tensor(ACL_F32, DIMS(66), values), *y = blank(ACL_E2M1, DIMS(66));
    void *elements = rig_last;
    acl_tensor_t *scales = blank(ACL_E8M0, DIMS(2, 2));
    void *exponents = rig_last;
    RUN(aclnnDynamicMxQuant, x, -1, "rint", ACL_E2M1, 32, 0, y, scales);
    EXPECT(exponents, uint8_t, 127, 255, 0, 0);
    EXPECT(elements, uint8_t, 0xA7, 0);
    RUN(aclnnAntiMxQuant, y, scales, 0, ACL_F32, blank(ACL_F32, DIMS(66)));
    EXPECT(rig_last, float, 6, -1, 0);

    values[0] = 480;
    acl_tensor_t *large = rig_tensor(ACL_F32, DIMS(66), values), *fp8 = blank(ACL_E4M3, DIMS(66));
    RUN(aclnnDynamicMxQuant, large, -1, NULL, ACL_E4M3, 32, 1, fp8, scales);
    EXPECT(exponents, uint8_t, 128);
    float edges[66] = {[0] = 0x1p-120F, [1] = -0x1p-121F, [32] = NAN};
    acl_tensor_t *edge = rig_tensor(ACL_F32, DIMS(66), edges), *codes = blank(ACL_E4M3, DIMS(66));
    RUN(aclnnDynamicMxQuant, edge, -1, NULL, ACL_E4M3, 32, 0, codes, scales);
    EXPECT(exponents, uint8_t, 0, 255);
    EXPECT(rig_last, uint8_t, [1] = 0x80, [32] = 0x7F, 0x7F);
    BAD(PLAN(aclnnDynamicMxQuant, x, -1, NULL, ACL_E2M1, 32, 1, y, scales), "scaleAlg");
    BAD(PLAN(aclnnDynamicMxQuant, x, -1, NULL, ACL_E2M1, 32, 0, y, blank(ACL_E8M0, DIMS(3))),
        "not (2,2)");
    BAD(PLAN(aclnnDynamicMxQuant, blank(ACL_F32, DIMS(8)), -1, NULL, ACL_E2M1, 32, 0, y, scales),
        "at least 32");
    become_910b();
    REJECTED(PLAN(aclnnAntiMxQuant, y, scales, 0, ACL_F32, x), ACLNN_RUNTIME_ERROR, "lacks it");
}

static void dense_products_broadcast_and_sum_in_f32(void **state)
{
    (void)state;
    acl_tensor_t *a = rig_tensor(ACL_F32, DIMS(2, 1, 3), (float[]){1, 2, 3, 0x1p24F, 1, 1});
    acl_tensor_t *b = rig_view(rig_memory((float[]){1, 1, 1, 0, 1, 2}, 24), 6, ACL_F32, DIMS(3, 2),
                               DIMS(1, 3), 0);
    acl_tensor_t *out = blank(ACL_F32, DIMS(2, 1, 2));
    RUN(aclnnMatmul, a, b, out, 0);
    EXPECT(rig_last, float, 6, 8, 0x1p24F, 3);
    acl_tensor_t *fine = rig_tensor(ACL_F32, DIMS(1, 1), (float[]){1 + 0x1p-20F});
    RUN(aclnnMatmul, fine, fine, blank(ACL_F32, DIMS(1, 1)), 1);
    EXPECT(rig_last, float, 1);
    BAD(PLAN(aclnnMatmul, a, a, out, 0), "K is 3 in self but 1");
    MISUSE("overlaps", PLAN(aclnnMatmul, fine, fine, fine, 0), LAUNCH(aclnnMatmul));
    become_910b();
    BAD(PLAN(aclnnMatmul, a, blank(ACL_BF16, DIMS(3, 2)), out, 0), "cannot mix");
}

static int plan_quant(acl_tensor_t *a, acl_tensor_t *b, acl_tensor_t *a_scale,
                      acl_tensor_t *b_scale, acl_tensor_t *bias, bool transpose_b, int64_t groups,
                      acl_tensor_t *out)
{
    return PLAN(aclnnQuantMatmulV5, a, b, a_scale, b_scale, NULL, NULL, NULL, NULL, bias, false,
                transpose_b, groups, out);
}

static void quantised_products_apply_their_scales(void **state)
{
    (void)state;
    /* K = 72: blocks of 32, 32 and 8, and a fourth scale that pads. */
    acl_tensor_t *a = filled(ACL_E4M3, DIMS(1, 72), E4M3_ONE);
    acl_tensor_t *a_scale = rig_tensor(ACL_E8M0, DIMS(1, 2, 2), (uint8_t[]){127, 128, 127, 0});
    acl_tensor_t *b = filled(ACL_E4M3, DIMS(2, 72), E4M3_TWO),
                 *fp4 = filled(ACL_E2M1, DIMS(2, 72), 0x42);
    acl_tensor_t *b_scale =
        rig_tensor(ACL_E8M0, DIMS(2, 2, 2), (uint8_t[]){127, 127, 127, 0, 126, 127, 129, 0});
    acl_tensor_t *b_scale_view = rig_view(rig_last, 8, ACL_E8M0, DIMS(2, 2, 2), DIMS(2, 4, 1), 0);
    acl_tensor_t *bias = rig_tensor(ACL_F32, DIMS(2), (float[]){1, 2}),
                 *out = blank(ACL_F32, DIMS(1, 2));
    OK(plan_quant(a, b, a_scale, b_scale, bias, true, MX_GROUPS, out) ||
       LAUNCH(aclnnQuantMatmulV5));
    EXPECT(rig_last, float, 64 + 128 + 16 + 1, 32 + 128 + 64 + 2);
    OK(plan_quant(a, fp4, a_scale, b_scale, NULL, true, 32, blank(ACL_BF16, DIMS(1, 2))));
    OK(LAUNCH(aclnnQuantMatmulV5));
    EXPECT(rig_last, uint16_t, 0x431C, 0x4328); /* 156, 168 */
    BAD(plan_quant(a, fp4, a_scale, b_scale, NULL, true, MX_GROUPS, out), "out cannot be FLOAT");
    BAD(plan_quant(a, b, a_scale, b_scale, NULL, true, 64, out), "groupSize");
    BAD(plan_quant(a, b, a_scale, b_scale_view, NULL, true, MX_GROUPS, out), "both transposed");
    BAD(plan_quant(a, b, blank(ACL_E8M0, DIMS(1, 3)), b_scale, NULL, true, MX_GROUPS, out),
        "not (1,2,2)");

    acl_tensor_t *x = filled(ACL_I8, DIMS(1, 3), -2), *w = filled(ACL_I8, DIMS(3, 2), 5);
    acl_tensor_t *sums = blank(ACL_I32, DIMS(1, 2));
    OK(plan_quant(x, w, NULL, bias, NULL, false, 0, sums) || LAUNCH(aclnnQuantMatmulV5));
    EXPECT(rig_last, int32_t, -30, -30);
    acl_tensor_t *half = rig_tensor(ACL_F32, DIMS(1), (float[]){0.5F});
    OK(plan_quant(x, w, half, bias, bias, false, 0, blank(ACL_BF16, DIMS(1, 2))));
    OK(LAUNCH(aclnnQuantMatmulV5));
    EXPECT(rig_last, uint16_t, 0xC160, 0xC1E0); /* -14, -28 */
    REJECTED(plan_quant(x, w, NULL, NULL, NULL, false, 0, sums), ACLNN_NULL_ARGUMENT, "x2Scale");
    BAD(plan_quant(x, w, half, bias, NULL, false, 0, out), "out cannot be FLOAT");
    BAD(plan_quant(x, rig_view(rig_last, 9, ACL_I8, DIMS(3, 2), DIMS(3, 1), 0), NULL, bias, NULL,
                   false, 0, sums),
        "neither contiguous nor exactly transposed");
    become_910b();
    BAD(plan_quant(blank(ACL_I8, DIMS(1, 65536)), w, NULL, bias, NULL, false, 0, sums), "65535");
}

static void weight_only_products_widen_the_weight(void **state)
{
    (void)state;
    acl_tensor_t *x = rig_tensor(ACL_BF16, DIMS(1, 2), (uint16_t[]){BF16_ONE, BF16_TWO});
    acl_tensor_t *w = rig_tensor(ACL_I8, DIMS(2, 2), (int8_t[]){1, 2, 3, 4});
    acl_tensor_t *fp4 = rig_tensor(ACL_E2M1, DIMS(2, 2), (uint8_t[]){0x42, 0x65});
    acl_tensor_t *e8m0 = rig_tensor(ACL_E8M0, DIMS(1, 2), (uint8_t[]){128, 127});
    acl_tensor_t *out = blank(ACL_BF16, DIMS(1, 2));
    RUN(aclnnWeightQuantBatchMatmulV2, x, w, x, x, NULL, NULL, x, 0, out);
    EXPECT(rig_last, uint16_t, 0x4130, 0x4208); /* 11, 34 */
    RUN(aclnnWeightQuantBatchMatmulV2, x, fp4, e8m0, NULL, NULL, NULL, NULL, 32, out);
    EXPECT(rig_last, uint16_t, 0x4160, 0x4120); /* 14, 10 */
    BAD(PLAN(aclnnWeightQuantBatchMatmulV2, x, w, x, NULL, NULL, NULL, NULL, 32, out), "GroupSize");
    become_910b();
    BAD(PLAN(aclnnWeightQuantBatchMatmulV2, x, w, x, NULL, NULL, NULL, x, 0, out),
        "bias cannot be");
}

typedef struct {
    acl_list_t *x, *weight, *x_scale, *weight_scale, *out;
} grouped_t;

static int plan_grouped(grouped_t g, acl_tensor_t *groups, int64_t form)
{
    return PLAN(aclnnGroupedMatmulV5, g.x, g.weight, NULL, g.weight_scale, NULL, NULL, NULL,
                g.x_scale, groups, NULL, NULL, NULL, 3, 0, form, 0, NULL, g.out, NULL, NULL);
}

static void run_grouped(grouped_t g, const int64_t *entries, int64_t form)
{
    OK(plan_grouped(g, rig_tensor(ACL_I64, form == 2 ? DIMS(2, 2) : DIMS(2), entries), form));
    OK(LAUNCH(aclnnGroupedMatmulV5));
    OK(aclrtSynchronizeStream(stream));
}

static void grouped_products_follow_their_list(void **state)
{
    (void)state;
    grouped_t g = {.x = rig_list(rig_tensor(ACL_F32, DIMS(3, 1), (float[]){1, 2, 3})),
                   .weight = rig_list(rig_tensor(ACL_F32, DIMS(2, 1, 1), (float[]){10, 100}))};
    g.out = rig_list(filled(ACL_F32, DIMS(3, 1), 0));
    void *out = rig_last;
    run_grouped(g, (int64_t[]){1, 1}, 1);
    EXPECT(out, float, 10, 200, 0);
    run_grouped(g, (int64_t[]){2, 3}, 0);
    EXPECT(out, float, 10, 20, 300);
    run_grouped(g, (int64_t[]){1, 1, 0, 0}, 2);
    EXPECT(out, float, 100, 20, 300);
    MISUSE("2 rows when 1 are left", run_grouped(g, (int64_t[]){2, 2}, 1));
    MISUSE("-1 rows", run_grouped(g, (int64_t[]){2, 1}, 0));
    MISUSE("not in order", run_grouped(g, (int64_t[]){0, 0, 1, 1}, 2));
    MISUSE("groupList at", plan_grouped(g, rig_view(&g, 2, ACL_I64, DIMS(2), NULL, 0), 1),
           LAUNCH(aclnnGroupedMatmulV5));
    BAD(plan_grouped(g, blank(ACL_I32, DIMS(2)), 1), "groupList cannot be INT32");
}

static void grouped_mx_weights_are_transposed_with_their_scales(void **state)
{
    (void)state;
    const uint8_t scales[] = {127, 127, 127, 0, 128, 127, 127, 0,
                              127, 128, 127, 0, 127, 127, 128, 0};
    grouped_t g = {.x = rig_list(filled(ACL_E2M1, DIMS(2, 66), 0x22)),
                   .x_scale = rig_list(filled(ACL_E8M0, DIMS(2, 2, 2), 127))};
    filled(ACL_E2M1, DIMS(2, 2, 66), 0x22);
    g.weight = rig_list(rig_view(rig_last, 264, ACL_E2M1, DIMS(2, 66, 2), DIMS(132, 1, 66), 0));
    acl_list_t *dense_scale = rig_list(rig_tensor(ACL_E8M0, DIMS(2, 2, 2, 2), scales));
    g.weight_scale =
        rig_list(rig_view(rig_last, 16, ACL_E8M0, DIMS(2, 2, 2, 2), DIMS(8, 2, 4, 1), 0));
    g.out = rig_list(blank(ACL_F32, DIMS(2, 2)));
    void *out = rig_last;
    run_grouped(g, (int64_t[]){1, 1}, 1);
    EXPECT(out, float, 66, 98, 98, 68);

    g.weight_scale = dense_scale;
    BAD(plan_grouped(g, blank(ACL_I64, DIMS(2)), 1), "both transposed");
    g.x = rig_list(blank(ACL_E4M3, DIMS(2, 66)));
    BAD(plan_grouped(g, blank(ACL_I64, DIMS(2)), 1), "cannot take an ND weight of FLOAT4_E2M1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(arithmetic_follows_strides_and_promotion),
        RIG_TEST(casts_round_as_the_device_does),
        RIG_TEST(reductions_and_selections_take_any_axis),
        RIG_TEST(activations_give_known_values),
        RIG_TEST(mx_blocks_go_both_ways),
        RIG_TEST(dense_products_broadcast_and_sum_in_f32),
        RIG_TEST(quantised_products_apply_their_scales),
        RIG_TEST(weight_only_products_widen_the_weight),
        RIG_TEST(grouped_products_follow_their_list),
        RIG_TEST(grouped_mx_weights_are_transposed_with_their_scales),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
