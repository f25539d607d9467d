#include "client/lib/checkpoint/quantized/packing.h"

#include <string.h>

#define FLOATS "F32 F16 BF16"
#define E8M0   "U8 F8_E8M0"

const char *dev_maker_name(dev_maker_t maker)
{
    static const char *const names[DEV_MAKER_END] = {
        "", "AWQ", "GPTQ", "GPTQ", "compressed-tensors", "Quark", "FP8", "ModelSlim"};
    return names[maker];
}

static bool is_word(const dev_member_t *member)
{
    return member->type && strcmp(member->type->stored, "I32") == 0;
}

bool dev_packing_in_words(const dev_packing_t *packing, dev_member_role_t role)
{
    return (role == DEV_MEMBER_ELEMENTS || role == DEV_MEMBER_ZEROS) &&
           is_word(&packing->members[role]) && is_word(&packing->members[DEV_MEMBER_ELEMENTS]);
}

/* A group that devd lacks becomes several smaller ones with the same scale. */
dev_dtype_t dev_packing_dtype(const dev_packing_t *packing, dev_quantization_t wanted)
{
    const dev_file_type_t *scales = packing->members[DEV_MEMBER_SCALES].type;
    int64_t group = packing->group;
    if (group != DEV_WHOLE && group % 32)
        return 0;
    wanted.group = group == DEV_WHOLE ? 0 : (uint32_t)DEV_MIN(group & -group, 128);
    if (scales && scales->bits == 8 && group == DEV_MX_BLOCK && packing->block == 1)
        wanted.scale_dtype = DEV_UINT8;
    else if (!scales || !wanted.group || wanted.element == DEV_ELEMENT_E4M3)
        wanted.scale_dtype = DEV_F32;
    else
        wanted.scale_dtype = scales->bits == 8 ? 0 : dev_dtype_from_name(scales->name);
    return dev_dtype_from_quantization(&wanted);
}

const char *dev_member_types(const dev_packing_t *packing, dev_element_t element,
                             dev_member_role_t role)
{
    static const char *const elements[] = {
        [DEV_ELEMENT_INT8] = "I8 I32",  [DEV_ELEMENT_UINT4] = "I32", [DEV_ELEMENT_E4M3] = "F8_E4M3",
        [DEV_ELEMENT_E5M2] = "F8_E5M2", [DEV_ELEMENT_E2M1] = "U8",   [DEV_ELEMENT_HIF8] = ""};
    bool integers = element == DEV_ELEMENT_INT8 || element == DEV_ELEMENT_UINT4;
    bool transposed = dev_maker_transposes(packing->maker);
    switch (role) {
    case DEV_MEMBER_ELEMENTS:
        return transposed && integers ? "I32" : elements[element];
    case DEV_MEMBER_SCALES:
        return integers ? FLOATS : element == DEV_ELEMENT_E4M3 ? FLOATS " " E8M0 : E8M0;
    case DEV_MEMBER_ZEROS:
        return transposed ? "I32" : integers ? "I8 I32 " FLOATS : "I8 U8 F8_E4M3 " FLOATS;
    case DEV_MEMBER_DEQ_SCALE:
        return "I64 " FLOATS;
    case DEV_MEMBER_QUANT_BIAS:
        return "I32";
    default:
        return "I32 I64";
    }
}

bool dev_member_type_fits(const dev_packing_t *packing, dev_element_t element,
                          dev_member_role_t role)
{
    return strstr(dev_text_format(" %s ", dev_member_types(packing, element, role)).text,
                  dev_text_format(" %s ", packing->members[role].type->stored).text);
}

/* The last two dimensions. */
static void matrix_shape(const dev_packing_t *packing, const dev_layout_t *layout,
                         dev_member_role_t role, int64_t out_shape[2])
{
    int64_t rows = layout->shape[layout->rank - 2], columns = dev_layout_columns(layout);
    int bits = dev_dtype_bits(layout->dtype);
    bool in_words = dev_packing_in_words(packing, role);
    int64_t per_item = in_words ? 32 / bits : role == DEV_MEMBER_ELEMENTS ? 8 / bits : 1;
    if (role != DEV_MEMBER_ELEMENTS) {
        rows = packing->block == DEV_WHOLE ? 1 : dev_divide_up(rows, packing->block);
        columns = packing->group == DEV_WHOLE ? 1 : dev_divide_up(columns, packing->group);
    }
    if (role == DEV_MEMBER_ELEMENTS && packing->maker != DEV_MAKER_AWQ)
        columns = dev_divide_up(columns, per_item);
    else
        rows = dev_divide_up(rows, per_item);
    bool transposed = dev_maker_transposes(packing->maker);
    out_shape[0] = transposed ? columns : rows;
    out_shape[1] = transposed ? rows : columns;
}

uint32_t dev_member_shape(const dev_packing_t *packing, const dev_layout_t *layout,
                          dev_member_role_t role, int64_t out_shape[3])
{
    uint32_t rank = layout->rank;
    bool shared = packing->one_scale && (role == DEV_MEMBER_SCALES || role == DEV_MEMBER_ZEROS);
    out_shape[0] = shared ? 1 : layout->shape[0];
    if (role == DEV_MEMBER_SHAPE) {
        out_shape[0] = rank;
        return 1;
    }
    if (role == DEV_MEMBER_G_IDX)
        out_shape[--rank - 1] = dev_layout_columns(layout);
    else
        matrix_shape(packing, layout, role, &out_shape[rank - 2]);
    uint32_t least = rank;
    while (least > 0 && out_shape[least - 1] == 1)
        least--;
    uint32_t own = packing->members[role].rank;
    return own >= least && own <= rank ? own : rank;
}

static bool members_suit(const dev_packing_t *packing, const dev_layout_t *layout)
{
    dev_element_t element = dev_dtype_quantization(layout->dtype).element;
    bool folded = dev_packing_has(packing, DEV_MEMBER_DEQ_SCALE);
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++) {
        const dev_member_t *member = &packing->members[role];
        bool must_keep = role >= DEV_MEMBER_DEQ_SCALE || (folded && role == DEV_MEMBER_SCALES);
        int64_t shape[3];
        if (member->type && (!dev_member_type_fits(packing, element, role) ||
                             dev_member_shape(packing, layout, role, shape) != member->rank ||
                             (member->kept != must_keep && role != DEV_MEMBER_ZEROS)))
            return false;
    }
    if (folded != dev_packing_has(packing, DEV_MEMBER_QUANT_BIAS))
        return false;
    if (folded)
        return layout->dtype == DEV_QINT8 && layout->rank == 2 && packing->block == 1 &&
               packing->maker == DEV_MAKER_MODELSLIM &&
               !dev_packing_in_words(packing, DEV_MEMBER_ELEMENTS);
    return dev_packing_has(packing, DEV_MEMBER_SCALES);
}

static bool grid_suits(const dev_packing_t *packing, const dev_layout_t *layout)
{
    int64_t columns = dev_layout_columns(layout);
    if (packing->block == DEV_WHOLE ? packing->group != DEV_WHOLE
                                    : DEV_MAX_BLOCK % packing->block || packing->one_scale)
        return false;
    if (packing->block != 1)
        return !dev_packing_in_words(packing, DEV_MEMBER_ZEROS) &&
               !dev_maker_transposes(packing->maker) && !dev_packing_has(packing, DEV_MEMBER_G_IDX);
    return (packing->group == DEV_WHOLE || columns % packing->group == 0) &&
           (columns <= INT32_MAX || !dev_packing_has(packing, DEV_MEMBER_G_IDX));
}

static bool weight_suits(const dev_packing_t *packing, const dev_layout_t *layout)
{
    dev_quantization_t type = dev_dtype_quantization(layout->dtype);
    if (layout->dtype != packing->dtype || (layout->rank != 2 && layout->rank != 3) ||
        !dev_layout_elements(layout) || !packing->maker ||
        dev_packing_dtype(packing, type) != layout->dtype)
        return false;
    if ((type.zero_points && !dev_packing_has(packing, DEV_MEMBER_ZEROS)) ||
        (type.ordered && !dev_packing_has(packing, DEV_MEMBER_G_IDX)))
        return false;
    int per_word = dev_dtype_bits(layout->dtype) == 4 ? 8 : 4;
    if (dev_maker_transposes(packing->maker) &&
        (!dev_packing_in_words(packing, DEV_MEMBER_ELEMENTS) ||
         dev_layout_columns(layout) % per_word || layout->shape[layout->rank - 2] % per_word ||
         (packing->maker == DEV_MAKER_AWQ && per_word != 8)))
        return false;
    return grid_suits(packing, layout) && members_suit(packing, layout);
}

bool dev_packing_suits(const dev_packing_t *packing, const dev_layout_t *layout)
{
    const dev_member_t *stored = &packing->members[DEV_MEMBER_ELEMENTS];
    if (packing->kind == DEV_PACKING_BIAS)
        return layout->dtype == DEV_F32 && layout->rank == 1;
    if (!stored->type)
        return false;
    if (packing->kind == DEV_PACKING_NUMBER)
        return layout->dtype == DEV_F32 && layout->rank == 1 && layout->shape[0] == 1 &&
               stored->type->bits >= 8 && stored->type->bits <= 32;
    if (packing->kind == DEV_PACKING_RENAMED)
        return !dev_dtype_is_quantized(layout->dtype);
    return weight_suits(packing, layout);
}
