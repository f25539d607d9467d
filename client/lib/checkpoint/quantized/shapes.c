/* What the names, types and shapes of a layer's tensors say, and whether its settings agree. */
#include "client/lib/checkpoint/quantized/layer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const dev_file_tensor_t *tensor_of(const dev_layer_t *layer, dev_member_role_t role)
{
    return layer->members[role].tensor;
}

static bool has_type(const dev_file_tensor_t *tensor, const char *stored)
{
    return tensor && strcmp(tensor->type->stored, stored) == 0;
}

/* Counting from 1 at the last; 0 if there is no such tensor or dimension. */
static int64_t from_end(const dev_file_tensor_t *tensor, uint32_t place)
{
    return tensor && tensor->rank >= place ? tensor->shape[tensor->rank - place] : 0;
}

static dev_text_t bits_text(int64_t bits)
{
    return dev_text_format("%" PRId64 " bits", bits);
}

static dev_text_t shape_text(uint32_t rank, const int64_t *shape)
{
    return dev_entry_info_text(&(dev_entry_info_t){.dtype = "", .rank = rank, .shape = shape});
}

static dev_status_t other_maker(const dev_layer_t *layer, dev_maker_t maker, dev_error_t *err)
{
    return dev_layer_contradicted(layer, tensor_of(layer, DEV_MEMBER_ELEMENTS),
                                  dev_text_format("the packing of %s", dev_maker_name(maker)).text,
                                  dev_maker_name(layer->settings.maker), err);
}

static dev_status_t other_bits(const dev_layer_t *layer, int64_t bits, dev_error_t *err)
{
    return dev_layer_contradicted(layer, tensor_of(layer, DEV_MEMBER_ELEMENTS),
                                  bits_text(bits).text, bits_text(layer->settings.bits).text, err);
}

/* Until the type is known, the layout has one whose elements are as wide. */
static void set_weight(dev_layer_t *layer, dev_element_t element, int64_t rows, int64_t columns)
{
    const dev_file_tensor_t *elements = tensor_of(layer, DEV_MEMBER_ELEMENTS);
    bool nibbles = element == DEV_ELEMENT_UINT4 || element == DEV_ELEMENT_E2M1;
    dev_layout_t *layout = &layer->weight.layout;
    *layout = (dev_layout_t){nibbles ? DEV_QINT4 : DEV_QINT8, elements->rank, {elements->shape[0]}};
    layout->shape[layout->rank - 2] = rows;
    layout->shape[layout->rank - 1] = columns;
    layer->type.element = element;
}

static dev_status_t set_integers(dev_layer_t *layer, int64_t bits, int64_t rows, int64_t columns,
                                 dev_error_t *err)
{
    dev_maker_t maker = layer->packing.maker;
    if (bits != 4 && (bits != 8 || maker == DEV_MAKER_AWQ))
        return dev_layer_unsupported(
            tensor_of(layer, DEV_MEMBER_ELEMENTS),
            dev_text_format("%" PRId64 "-bit %s", bits, dev_maker_name(maker)).text, err);
    set_weight(layer, bits == 4 ? DEV_ELEMENT_UINT4 : DEV_ELEMENT_INT8, rows, columns);
    return DEV_OK;
}

/* ---- Elements ---- */

/* A GPTQ weight's zero points are packed as its elements are, and its scales are not. Those may be
 * what is wrong, though, so to overrule the settings the columns must agree. */
static dev_status_t infer_gptq_bits(const dev_layer_t *layer, int64_t *out_bits, dev_error_t *err)
{
    const dev_file_tensor_t *elements = tensor_of(layer, DEV_MEMBER_ELEMENTS);
    const dev_file_tensor_t *g_idx = tensor_of(layer, DEV_MEMBER_G_IDX);
    const dev_settings_t *settings = &layer->settings;
    int64_t rows = from_end(elements, 1), all_bits = 32 * from_end(elements, 2);
    int64_t zero_bits = 32 * from_end(tensor_of(layer, DEV_MEMBER_ZEROS), 1);
    int64_t bits = rows && zero_bits % rows == 0 && zero_bits / rows <= 8 ? zero_bits / rows : 0;
    int64_t groups = from_end(tensor_of(layer, DEV_MEMBER_SCALES), 2);
    int64_t columns = bits ? all_bits / bits : 0;
    bool agree = g_idx ? from_end(g_idx, 1) == columns
                       : settings->group <= 0 || columns / settings->group == groups;
    if (bits && settings->bits && bits != settings->bits && agree)
        return other_bits(layer, bits, err);
    if (!agree && from_end(g_idx, 1) && all_bits % from_end(g_idx, 1) == 0 && !bits)
        bits = all_bits / from_end(g_idx, 1);
    *out_bits = settings->bits ? settings->bits : bits ? bits : 4;
    return DEV_OK;
}

static dev_status_t infer_qweight(dev_layer_t *layer, dev_error_t *err)
{
    const dev_file_tensor_t *elements = tensor_of(layer, DEV_MEMBER_ELEMENTS);
    const dev_file_tensor_t *scales = tensor_of(layer, DEV_MEMBER_SCALES);
    const dev_settings_t *settings = &layer->settings;
    int64_t height = from_end(elements, 2), width = from_end(elements, 1);
    if (has_type(elements, "I16"))
        return dev_layer_unsupported(elements, "AWQ in the GEMV-fast layout", err);
    if (!settings->maker && height >= 8 && from_end(scales, 2) == height)
        return dev_layer_unsupported(elements, "AWQ in the GEMV layout", err);

    /* Scales have a column for each row of the weight, and zero points for each word of rows. */
    int64_t zeros_width = from_end(tensor_of(layer, DEV_MEMBER_ZEROS), 1);
    bool like_awq = zeros_width == width && from_end(scales, 1) != width;
    bool like_gptq = from_end(scales, 1) == width && zeros_width != width;
    bool is_awq = dev_maker_transposes(settings->maker)
                      ? settings->maker == DEV_MAKER_AWQ
                      : like_awq || from_end(scales, 1) == 8 * width;
    layer->packing.maker = is_awq ? DEV_MAKER_AWQ : DEV_MAKER_GPTQ;
    if (dev_maker_transposes(settings->maker) && (is_awq ? like_gptq : like_awq))
        return other_maker(layer, is_awq ? DEV_MAKER_GPTQ : DEV_MAKER_AWQ, err);
    if (settings->maker && !dev_maker_transposes(settings->maker))
        return other_maker(layer, layer->packing.maker, err);
    if (is_awq && settings->bits && settings->bits != 4 && from_end(scales, 1) == 8 * width)
        return other_bits(layer, 4, err);
    if (is_awq)
        return set_integers(layer, settings->bits ? settings->bits : 4, 8 * width, height, err);

    int64_t bits = 0;
    layer->packing.maker = settings->maker ? settings->maker : DEV_MAKER_GPTQ;
    DEV_TRY(infer_gptq_bits(layer, &bits, err));
    return set_integers(layer, bits, width, 32 * height / bits, err);
}

static dev_status_t read_dimensions(dev_layer_t *layer, int64_t out_shape[3], dev_error_t *err)
{
    const dev_file_tensor_t *shape = tensor_of(layer, DEV_MEMBER_SHAPE);
    uint32_t rank = tensor_of(layer, DEV_MEMBER_ELEMENTS)->rank;
    if ((!has_type(shape, "I64") && !has_type(shape, "I32")) || shape->rank != 1 ||
        shape->shape[0] != rank)
        return dev_fail(err, DEV_ERR_FORMAT, "%s should be int64[%" PRIu32 "]",
                        dev_tensor_text(shape).text, rank);
    for (size_t i = 0, size = shape->type->bits / 8; i < rank; i++) {
        out_shape[i] = 0;
        DEV_TRY(dev_stored_read(&layer->weight, DEV_MEMBER_SHAPE, dev_region_run(i * size, size),
                                &out_shape[i], err));
    }
    return DEV_OK;
}

/* compressed-tensors' words, whose width only weight_shape or the settings tell. */
static dev_status_t infer_words(dev_layer_t *layer, dev_error_t *err)
{
    const dev_file_tensor_t *elements = tensor_of(layer, DEV_MEMBER_ELEMENTS);
    int64_t rows = from_end(elements, 2), words = from_end(elements, 1),
            said = layer->settings.bits;
    if (!tensor_of(layer, DEV_MEMBER_SHAPE))
        return said ? set_integers(layer, said, rows, 32 * words / said, err)
                    : dev_layer_missing(layer, &layer->members[DEV_MEMBER_SHAPE], "int64[2]", err);
    int64_t shape[3] = {0};
    DEV_TRY(read_dimensions(layer, shape, err));
    int64_t columns = shape[elements->rank - 1];
    const int64_t widths[] = {said, 4, 8, 1, 2, 3, 5, 6, 7};
    bool plausible = columns > 0 && columns <= 32 * words &&
                     memcmp(shape, elements->shape, (elements->rank - 1) * sizeof *shape) == 0;
    for (size_t i = 0; plausible && i < DEV_COUNT(widths); i++)
        if (widths[i] <= 8 && dev_divide_up(columns * widths[i], 32) == words)
            return said && widths[i] != said ? other_bits(layer, widths[i], err)
                                             : set_integers(layer, widths[i], rows, columns, err);
    return dev_fail(err, DEV_ERR_FORMAT, "\"%s\" holds %s, which is not the shape of what %s packs",
                    dev_text_shown(tensor_of(layer, DEV_MEMBER_SHAPE)->name).text,
                    shape_text(elements->rank, shape).text, dev_tensor_text(elements).text);
}

/* The maker that names its tensors so. */
static dev_maker_t guess_maker(const dev_layer_t *layer)
{
    const dev_file_tensor_t *elements = tensor_of(layer, DEV_MEMBER_ELEMENTS);
    if (*layer->members[DEV_MEMBER_ELEMENTS].word)
        return DEV_MAKER_COMPRESSED_TENSORS;
    if (tensor_of(layer, DEV_MEMBER_DEQ_SCALE) || tensor_of(layer, DEV_MEMBER_QUANT_BIAS) ||
        strcmp(layer->members[DEV_MEMBER_ZEROS].word, "_offset") == 0)
        return DEV_MAKER_MODELSLIM;
    if (has_type(elements, "I8"))
        return DEV_MAKER_COMPRESSED_TENSORS;
    return has_type(elements, "U8") || has_type(elements, "I32") ? DEV_MAKER_QUARK : DEV_MAKER_FP8;
}

static dev_status_t infer_rows(dev_layer_t *layer, dev_error_t *err)
{
    const dev_file_tensor_t *elements = tensor_of(layer, DEV_MEMBER_ELEMENTS);
    const dev_file_tensor_t *scales = tensor_of(layer, DEV_MEMBER_SCALES);
    int64_t rows = from_end(elements, 2), columns = from_end(elements, 1);
    bool is_packed = *layer->members[DEV_MEMBER_ELEMENTS].word;
    dev_maker_t said = layer->settings.maker, guessed = guess_maker(layer);
    layer->packing.maker = said ? said : guessed;
    if (dev_maker_transposes(said) ||
        (layer->packing.maker != guessed && (is_packed || guessed == DEV_MAKER_MODELSLIM)))
        return other_maker(layer, guessed, err);
    if (is_packed && has_type(elements, "I32"))
        return infer_words(layer, err);
    bool has_e8m0 = has_type(scales, "U8") || has_type(scales, "F8_E8M0");
    if (has_type(elements, "I8"))
        set_weight(layer, DEV_ELEMENT_INT8, rows, columns);
    else if (has_type(elements, "F8_E4M3"))
        set_weight(layer, DEV_ELEMENT_E4M3, rows, columns);
    else if (has_type(elements, "F8_E5M2") && has_e8m0)
        set_weight(layer, DEV_ELEMENT_E5M2, rows, columns);
    else if (has_type(elements, "U8") && (!scales || has_e8m0 || layer->settings.bits == 4))
        set_weight(layer, DEV_ELEMENT_E2M1, rows, 2 * columns);
    else
        return dev_layer_unsupported(elements,
                                     dev_text_format("%s's %s weights",
                                                     dev_maker_name(layer->packing.maker),
                                                     elements->type->name)
                                         .text,
                                     err);
    return DEV_OK;
}

/* Elements that are narrower than their bytes show it in any sample. */
static dev_status_t check_bits(const dev_layer_t *layer, dev_error_t *err)
{
    const dev_settings_t *settings = &layer->settings;
    const dev_file_tensor_t *elements = tensor_of(layer, DEV_MEMBER_ELEMENTS);
    dev_element_t element = layer->type.element;
    bool floats = element != DEV_ELEMENT_INT8 && element != DEV_ELEMENT_UINT4;
    int bits = dev_dtype_bits(layer->weight.layout.dtype);
    if (settings->floats && floats != (settings->floats == DEV_YES))
        return dev_layer_contradicted(layer, elements, floats ? "floats" : "integers",
                                      floats ? "integers (int)" : "floats (fp8 or fp4)", err);
    if (!settings->bits || settings->bits == bits)
        return DEV_OK;
    if (!settings->may_be_wider || !has_type(elements, "I8") || settings->bits > bits)
        return other_bits(layer, bits, err);
    int8_t sample[4096];
    size_t size = DEV_MIN(elements->piece.size, sizeof sample);
    DEV_TRY(
        dev_stored_read(&layer->weight, DEV_MEMBER_ELEMENTS, dev_region_run(0, size), sample, err));
    for (size_t i = 0; i < size; i++)
        if ((sample[i] < 0 ? ~sample[i] : sample[i]) >> (settings->bits - 1))
            return other_bits(layer, bits, err);
    return DEV_OK;
}

/* ---- Scales ---- */

static dev_text_t grid_text(int64_t group, int64_t block)
{
    if (block == DEV_WHOLE || (block == 1 && group == DEV_WHOLE))
        return dev_text_format("a scale for %s", block == 1 ? "each row" : "the tensor");
    return block == 1 ? dev_text_format("groups of %" PRId64, group)
                      : dev_text_format("blocks of %" PRId64 "x%" PRId64, block, group);
}

/* What the scales' shape suggests. A group of 0 means that their count does not divide a row. */
static void guess_grid(const dev_layer_t *layer, int64_t *out_group, int64_t *out_block)
{
    const dev_file_tensor_t *scales = tensor_of(layer, DEV_MEMBER_SCALES);
    const dev_layout_t *layout = &layer->weight.layout;
    int64_t height = dev_weight_height(&layer->weight), columns = dev_layout_columns(layout);
    int64_t grid[2] = {1, 1};
    for (uint32_t i = layout->rank - 2; scales && i < DEV_MIN(scales->rank, layout->rank); i++)
        grid[i + 2 - layout->rank] = scales->shape[i];
    bool transposed = dev_maker_transposes(layer->packing.maker);
    int64_t rows = transposed ? height : grid[0], groups = grid[!transposed];
    *out_block = rows == 1 && groups == 1 && height > 1 && scales ? DEV_WHOLE : 1;
    *out_group = groups == 1 ? DEV_WHOLE : groups && columns % groups == 0 ? columns / groups : 0;
    if (layer->type.element == DEV_ELEMENT_E2M1 || layer->type.element == DEV_ELEMENT_E5M2) {
        *out_block = 1;
        *out_group = layer->settings.group ? *out_group : DEV_MX_BLOCK;
    } else if (scales && scales->rank == layout->rank && !transposed &&
               (rows != height || height == 1)) {
        bool inverse = strcmp(layer->members[DEV_MEMBER_SCALES].word, "_scale_inv") == 0;
        for (int64_t size = DEV_MAX_BLOCK; size >= 32 && (inverse || rows > 1 || groups > 1);
             size /= 2)
            if (rows == dev_divide_up(height, size) && groups == dev_divide_up(columns, size)) {
                *out_group = *out_block = size;
                return;
            }
        if (inverse && rows != height && (rows > 1 || groups > 1)) /* the shape is wrong */
            *out_group = *out_block = DEV_MAX_BLOCK;
    }
}

static dev_status_t infer_grid(dev_layer_t *layer, dev_error_t *err)
{
    const dev_file_tensor_t *scales = tensor_of(layer, DEV_MEMBER_SCALES);
    const dev_file_tensor_t *elements = tensor_of(layer, DEV_MEMBER_ELEMENTS);
    const dev_settings_t *settings = &layer->settings;
    dev_packing_t *packing = &layer->packing;
    int64_t columns = dev_layout_columns(&layer->weight.layout);
    if (tensor_of(layer, DEV_MEMBER_DEQ_SCALE)) {
        packing->group = DEV_WHOLE;
        packing->block = 1;
    } else if (settings->group) {
        packing->group = settings->group;
        packing->block = settings->block ? settings->block : 1;
    } else {
        guess_grid(layer, &packing->group, &packing->block);
    }
    if (!packing->group)
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s has a number of groups that does not divide the %" PRId64
                        " columns of %s",
                        dev_tensor_text(scales).text, columns, dev_tensor_text(elements).text);
    if (packing->block == 1 && packing->group != DEV_WHOLE && columns % packing->group)
        return dev_fail(
            err, DEV_ERR_FORMAT,
            "the group size %" PRId64 "%s%s does not divide the %" PRId64 " columns of %s",
            packing->group, settings->group ? " of " : "", settings->group ? settings->source : "",
            columns, dev_tensor_text(elements).text);
    packing->one_scale = packing->block == DEV_WHOLE && elements->rank == 3 && scales &&
                         scales->piece.size * 8 == scales->type->bits;
    return DEV_OK;
}

static bool has_shape(const dev_file_tensor_t *tensor, uint32_t rank, const int64_t *shape)
{
    return rank == tensor->rank && memcmp(shape, tensor->shape, rank * sizeof *shape) == 0;
}

static dev_status_t wrong_shape(const dev_layer_t *layer, dev_member_role_t role,
                                const char *wanted, dev_error_t *err)
{
    const dev_packing_t *packing = &layer->packing;
    const dev_layout_t *layout = &layer->weight.layout;
    dev_error_set(err, DEV_ERR_FORMAT,
                  "%s should have the shape %s, for %d-bit weights of %s with %s",
                  dev_tensor_text(tensor_of(layer, role)).text, wanted,
                  dev_dtype_bits(layout->dtype), shape_text(layout->rank, layout->shape).text,
                  grid_text(packing->group, packing->block).text);
    if (!layer->settings.group)
        return DEV_ERR_FORMAT;
    dev_error_append(err, ", as %s says", layer->settings.source);
    dev_packing_t own = *packing;
    int64_t shape[3];
    guess_grid(layer, &own.group, &own.block);
    if (role == DEV_MEMBER_SCALES && own.group &&
        has_shape(tensor_of(layer, role), dev_member_shape(&own, layout, role, shape), shape))
        dev_error_append(err, "; its own is that of %s", grid_text(own.group, own.block).text);
    return DEV_ERR_FORMAT;
}

static bool is_needed(const dev_layer_t *layer, dev_member_role_t role)
{
    const dev_settings_t *settings = &layer->settings;
    bool is_folded =
        layer->packing.maker == DEV_MAKER_MODELSLIM &&
        (settings->static_activations == DEV_YES || tensor_of(layer, DEV_MEMBER_DEQ_SCALE) ||
         tensor_of(layer, DEV_MEMBER_QUANT_BIAS));
    bool integers = layer->type.element <= DEV_ELEMENT_UINT4;
    switch (role) {
    case DEV_MEMBER_SCALES:
        return !is_folded;
    case DEV_MEMBER_ZEROS:
        return dev_maker_transposes(layer->packing.maker) ||
               (settings->symmetric == DEV_NO && integers);
    case DEV_MEMBER_G_IDX:
        return settings->ordered == DEV_YES && layer->packing.group != DEV_WHOLE;
    default:
        return role >= DEV_MEMBER_DEQ_SCALE && is_folded;
    }
}

static dev_status_t check_member(dev_layer_t *layer, dev_member_role_t role, dev_error_t *err)
{
    const dev_file_tensor_t *tensor = tensor_of(layer, role);
    if (!tensor && !is_needed(layer, role))
        return DEV_OK;
    dev_packing_t packing = layer->packing;
    if (!tensor) /* as it usually is, to say what is missing */
        packing.members[role] =
            (dev_member_t){role == DEV_MEMBER_ZEROS ? dev_file_type("I32") : NULL,
                           .rank = role >= DEV_MEMBER_DEQ_SCALE ? 1 : 3};
    int64_t shape[3];
    uint32_t rank = dev_member_shape(&packing, &layer->weight.layout, role, shape);
    if (!tensor) {
        bool is_known = role != DEV_MEMBER_SCALES || layer->settings.group;
        return dev_layer_missing(layer, &layer->members[role],
                                 is_known ? shape_text(rank, shape).text : "its scales", err);
    }
    if (!dev_member_type_fits(&packing, layer->type.element, role))
        return dev_fail(err, DEV_ERR_FORMAT, "%s should have one of the types %s",
                        dev_tensor_text(tensor).text,
                        dev_member_types(&packing, layer->type.element, role));
    if (!has_shape(tensor, rank, shape))
        return wrong_shape(layer, role, shape_text(rank, shape).text, err);
    return DEV_OK;
}

dev_status_t dev_layer_infer_shapes(dev_layer_t *layer, dev_error_t *err)
{
    const dev_found_t *elements = &layer->members[DEV_MEMBER_ELEMENTS];
    if (elements->tensor->rank > 3 || !elements->tensor->piece.size)
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s is quantised, and devd takes that only of a matrix or a stack of them "
                        "that is not empty",
                        dev_tensor_text(elements->tensor).text);
    DEV_TRY(dev_word_is_suffix(elements->word) ? infer_rows(layer, err)
                                               : infer_qweight(layer, err));
    DEV_TRY(check_bits(layer, err));
    DEV_TRY(infer_grid(layer, err));
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++)
        DEV_TRY(check_member(layer, role, err));
    return DEV_OK;
}
