/* The cases that go by type, and not by family. */
#include "kernels/reference/cases.h"

#define TYPES(...) ((const char *const[][3]){__VA_ARGS__, {NULL}})
#define FORMS(...) ((const dev_form_t[]){__VA_ARGS__, {0}})

/* An ordered matrix has no views of rows, so one that is written has no guard rows either. */
#define WHOLE .setup = DEV_SETUP_WHOLE

#define MATMUL         DEV_OP_BIT(DEV_OP_MATMUL)
#define GROUPED_MATMUL DEV_OP_BIT(DEV_OP_GROUPED_MATMUL)

/* A pair for each way in which a kernel reads its factors. */
static const char *const main_pairs[][3] = {
    {"bf16", "qint4", "bf16"},
    {"f32", "qint4", "f32"},
    {"f16", "qint4_g128_zp_f16_ordered", "f16"},
    {"bf16", "fp8_g128", "bf16"},
    {"qint8_g32", "qint4", "bf16"},
    {"qint8_g32", "qint8", "bf16"},
    {"qint8_g32", "mxfp4", "bf16"},
    {"qint8_g32", "qint4_g128_zp_f16_ordered", "f32"},
    {"qint8_row_zp", "qint8", "bf16"},
    {"fp8_g128", "fp8_g128", "bf16"},
    {"hif8", "hif8", "bf16"},
    {NULL},
};

/* Rows have several groups of 128 and a short one. M falls on both sides of 16, as in a grouped
 * matmul's groups. */
const dev_type_cases_t dev_type_cases[] = {
    {MATMUL,
     FORMS({"one_row", 1, 67, .depth = 1024}, {"few_rows", 5, 35, .depth = 291},
           {"many_rows", 131, 67, .depth = 291}, {"batch", 18, 35, 131, .batch = 3},
           {"no_depth", 5, 7, .depth = 0}, {"rewritten", 5, 32, 128, .setup = DEV_SETUP_REWRITTEN},
           {"long_sum", 3, 5, 4099, .values = DEV_VALUES_ONE_SIGN},
           {"one_sign", 19, 35, 291, .values = DEV_VALUES_ONE_SIGN},
           {"non_finite", 19, 35, 291, .values = DEV_VALUES_NON_FINITE},
           {"small_m_non_finite", 7, 35, 291, .values = DEV_VALUES_NON_FINITE}),
     main_pairs},
    {GROUPED_MATMUL,
     FORMS({"few_rows", 9, 35, 291, .batch = 5}, {"many_rows", 131, 35, 291, .batch = 3}),
     main_pairs},
    {MATMUL, FORMS({"types", 3, 19, .depth = 291}),
     TYPES({"bf16", "*", "bf16"}, {"qint8_g32", "*", "f32"}, {"*", "qint4", "bf16"},
           {"*", "fp8", "bf16"})},
    {GROUPED_MATMUL, FORMS({"types", 41, 19, 291, .batch = 4}),
     TYPES({"f32", "*", "f32"}, {"qint8_g32", "*", "bf16"}, {"fp8", "*", "bf16"})},
    {DEV_OP_BIT(DEV_OP_DEQUANTIZE) | DEV_OP_BIT(DEV_OP_GATHER_ROWS),
     FORMS({"types", 9, 291, .depth = 7}), TYPES({"*", "f32"})},
    {DEV_OP_BIT(DEV_OP_QUANTIZE), FORMS({"types", 9, 291, WHOLE}), TYPES({"bf16", "*"})},
    {DEV_OP_BIT(DEV_OP_COPY), FORMS({"types", 9, 291, .batch = 2, WHOLE}), TYPES({"*", "*"})},
    {0},
};
