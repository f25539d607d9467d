#include "proto/ops/dtype.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    dev_quantization_t quantization;
} usual[DEV_DTYPE_END] = {
    [DEV_F32] = {.name = "f32"},
    [DEV_F16] = {.name = "f16"},
    [DEV_BF16] = {.name = "bf16"},
    [DEV_INT8] = {.name = "int8"},
    [DEV_UINT8] = {.name = "uint8"},
    [DEV_INT32] = {.name = "int32"},
    [DEV_INT64] = {.name = "int64"},
    [DEV_BOOL] = {.name = "bool"},
    [DEV_QINT8] = {"qint8", {DEV_ELEMENT_INT8, .scale_dtype = DEV_F32}},
    [DEV_MXFP8] = {"mxfp8", {DEV_ELEMENT_E4M3, DEV_MX_BLOCK, .scale_dtype = DEV_UINT8}},
    [DEV_MXFP8_E5M2] = {"mxfp8_e5m2", {DEV_ELEMENT_E5M2, DEV_MX_BLOCK, .scale_dtype = DEV_UINT8}},
    [DEV_MXFP4] = {"mxfp4", {DEV_ELEMENT_E2M1, DEV_MX_BLOCK, .scale_dtype = DEV_UINT8}},
    [DEV_QINT4] = {"qint4", {DEV_ELEMENT_UINT4, 32, DEV_BF16, .zero_points = true}},
    [DEV_QINT8_G32] = {"qint8_g32", {DEV_ELEMENT_INT8, 32, .scale_dtype = DEV_BF16}},
    [DEV_FP8] = {"fp8", {DEV_ELEMENT_E4M3, .scale_dtype = DEV_F32}},
    [DEV_HIF8] = {"hif8", {DEV_ELEMENT_HIF8, .scale_dtype = DEV_F32}},
};

dev_quantization_t dev_dtype_quantization(dev_dtype_t dtype)
{
    const unsigned number = dtype, group = number >> DEV_DTYPE_GROUP_SHIFT & 7;
    if (DEV_FAMILY(dtype) >= DEV_DTYPE_END)
        return (dev_quantization_t){.element = 0};
    if (!group)
        return usual[DEV_FAMILY(dtype)].quantization;
    return (dev_quantization_t){usual[DEV_FAMILY(dtype)].quantization.element,
                                group == 1 ? 0 : 8U << group,
                                (dev_dtype_t)(number >> DEV_DTYPE_SCALE_SHIFT & 3),
                                number & DEV_DTYPE_ZERO_POINTS, number & DEV_DTYPE_ORDERED};
}

static bool is_same(const dev_quantization_t *a, const dev_quantization_t *b)
{
    return a->element == b->element && a->group == b->group && a->scale_dtype == b->scale_dtype &&
           a->zero_points == b->zero_points && a->ordered == b->ordered;
}

/* The family that has it besides its usual type, or 0. */
static dev_dtype_t family_of(const dev_quantization_t *q)
{
    if (q->group ? q->group != 32 && q->group != 64 && q->group != 128
                 : q->scale_dtype != DEV_F32 || q->ordered)
        return 0;
    if (q->element == DEV_ELEMENT_E4M3)
        return q->scale_dtype == DEV_F32 && !q->zero_points && !q->ordered ? DEV_FP8 : 0;
    if (!dev_dtype_is_float(q->scale_dtype))
        return 0;
    return q->element == DEV_ELEMENT_UINT4  ? DEV_QINT4
           : q->element == DEV_ELEMENT_INT8 ? DEV_QINT8_G32
                                            : 0;
}

dev_dtype_t dev_dtype_from_quantization(const dev_quantization_t *quantization)
{
    if (!quantization || !quantization->element)
        return 0;
    for (dev_dtype_t dtype = 1; dtype < DEV_DTYPE_END; dtype++)
        if (is_same(quantization, &usual[dtype].quantization))
            return dtype;
    const unsigned family = family_of(quantization);
    if (!family)
        return 0;
    const unsigned group = quantization->group ? __builtin_ctz(quantization->group / 8) : 1;
    return family | group << DEV_DTYPE_GROUP_SHIFT |
           quantization->scale_dtype << DEV_DTYPE_SCALE_SHIFT |
           (quantization->zero_points ? DEV_DTYPE_ZERO_POINTS : 0) |
           (quantization->ordered ? DEV_DTYPE_ORDERED : 0);
}

/* ---- Names ---- */

#define VARIANTS (2 * DEV_DTYPE_ORDERED >> DEV_DTYPE_GROUP_SHIFT)

/* By the bits above the family, and then by the family from the first that has several types. ""
 * for a number that is no type. */
static char variant_names[VARIANTS][DEV_DTYPE_END - DEV_QINT4][DEV_DTYPE_NAME_BYTES];

static const char *stem_of(dev_element_t element)
{
    return element == DEV_ELEMENT_UINT4 ? "qint4" : element == DEV_ELEMENT_INT8 ? "qint8" : "fp8";
}

/* The name that spells out every part, such as qint4_g32_zp for qint4. */
static void spell(const dev_quantization_t *q, char out_name[DEV_DTYPE_NAME_BYTES])
{
    const bool names_scales =
        q->group && q->element != DEV_ELEMENT_E4M3 && q->scale_dtype != DEV_BF16;
    char group[12] = "row";
    if (q->group)
        snprintf(group, sizeof group, "g%" PRIu32, q->group);
    snprintf(out_name, DEV_DTYPE_NAME_BYTES, "%s_%.4s%s%s%s%s", stem_of(q->element), group,
             q->zero_points ? "_zp" : "", names_scales ? "_" : "",
             names_scales ? usual[q->scale_dtype].name : "", q->ordered ? "_ordered" : "");
}

static void name_variants(void)
{
    for (unsigned variant = 1; variant < VARIANTS; variant++)
        for (unsigned family = DEV_QINT4; family < DEV_DTYPE_END; family++) {
            const dev_dtype_t dtype = family | variant << DEV_DTYPE_GROUP_SHIFT;
            const dev_quantization_t quantization = dev_dtype_quantization(dtype);
            if (dev_dtype_from_quantization(&quantization) == dtype)
                spell(&quantization, variant_names[variant][family - DEV_QINT4]);
        }
}

const char *dev_dtype_name(dev_dtype_t dtype)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const unsigned family = dtype & 0xFF, variant = (unsigned)dtype >> DEV_DTYPE_GROUP_SHIFT;
    if (family >= DEV_DTYPE_END || variant >= VARIANTS || (variant && family < DEV_QINT4))
        return NULL;
    if (!variant)
        return usual[family].name;
    pthread_once(&once, name_variants);
    const char *name = variant_names[variant][family - DEV_QINT4];
    return *name ? name : NULL;
}

dev_dtype_t dev_dtype_next(dev_dtype_t dtype)
{
    unsigned family = DEV_FAMILY(dtype), variant = (unsigned)dtype >> DEV_DTYPE_GROUP_SHIFT;
    while (family >= DEV_QINT4 && ++variant < VARIANTS)
        if (dev_dtype_name(family | variant << DEV_DTYPE_GROUP_SHIFT))
            return family | variant << DEV_DTYPE_GROUP_SHIFT;
    return (family + 1) % DEV_DTYPE_END;
}

dev_dtype_t dev_dtype_from_name(const char *name)
{
    if (!name)
        return 0;
    for (dev_dtype_t dtype = 0; (dtype = dev_dtype_next(dtype));)
        if (strcmp(name, dev_dtype_name(dtype)) == 0)
            return dtype;
    static const dev_dtype_t abbreviated[] = {DEV_QINT8, DEV_QINT4, DEV_FP8};
    for (size_t i = 0; i < DEV_COUNT(abbreviated); i++) {
        char in_full[DEV_DTYPE_NAME_BYTES];
        spell(&usual[abbreviated[i]].quantization, in_full);
        if (strcmp(name, in_full) == 0)
            return abbreviated[i];
    }
    return 0;
}

dev_status_t dev_dtype_check(int64_t number, dev_error_t *err)
{
    if (number > 0 && (number < DEV_DTYPE_END ||
                       (number < DEV_DTYPE_RANGE && dev_dtype_name((dev_dtype_t)number))))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_TYPE,
                    "%" PRId64 " is not a type: they are numbered 1 to %d, but for those that "
                    "dev_dtype_from_name() gives",
                    number, DEV_DTYPE_END - 1);
}
