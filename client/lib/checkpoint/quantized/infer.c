/* Completes a layer's packing from what its small tensors hold: zero points, the order of its
 * columns, and the scale of its activations. */
#include "client/lib/checkpoint/quantized/layer.h"

#include "proto/ops/op.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Messages ---- */

dev_tensor_text_t dev_tensor_text(const dev_file_tensor_t *tensor)
{
    dev_entry_info_t info = {
        .dtype = tensor->type->name, .rank = tensor->rank, .shape = tensor->shape};
    dev_tensor_text_t out;
    snprintf(out.text, sizeof out.text, "\"%s\" of %s", dev_text_shown(tensor->name).text,
             dev_entry_info_text(&info).text);
    return out;
}

dev_status_t dev_layer_contradicted(const dev_layer_t *layer, const dev_file_tensor_t *tensor,
                                    const char *found, const char *said, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_FORMAT, "%s has %s, but %s says %s", dev_tensor_text(tensor).text,
                    found, layer->settings.source, said);
}

dev_status_t dev_layer_missing(const dev_layer_t *layer, const dev_found_t *absent,
                               const char *wanted, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_FORMAT, "\"%s\" is missing, and %s needs it, as %s",
                    dev_text_shown(dev_member_name(layer->name.text, absent->word).text).text,
                    dev_tensor_text(layer->members[DEV_MEMBER_ELEMENTS].tensor).text, wanted);
}

dev_status_t dev_layer_unsupported(const dev_file_tensor_t *tensor, const char *scheme,
                                   dev_error_t *err)
{
    return dev_refuse_scheme(scheme, dev_tensor_text(tensor).text, err);
}

/* ---- The weight ---- */

/* Where all are in the middle the type needs none, which makes for faster kernels. */
static dev_status_t infer_zero_points(dev_layer_t *layer, dev_error_t *err)
{
    const dev_file_tensor_t *zeros = layer->members[DEV_MEMBER_ZEROS].tensor;
    const dev_settings_t *settings = &layer->settings;
    dev_packing_t *packing = &layer->packing;
    dev_zeros_survey_t survey, as_v2;
    if (!zeros)
        return DEV_OK;
    DEV_TRY(dev_zeros_survey(&layer->weight, &survey, err));
    if (dev_packing_has(packing, DEV_MEMBER_DEQ_SCALE)) { /* its kernels ignore them */
        packing->members[DEV_MEMBER_ZEROS].kept = survey.other != 0 || survey.negative_zero;
        return DEV_OK;
    }
    if (packing->maker == DEV_MAKER_GPTQ && !settings->maker && survey.other != 0) {
        packing->maker = DEV_MAKER_GPTQ_V2;
        DEV_TRY(dev_zeros_survey(&layer->weight, &as_v2, err));
        packing->maker = as_v2.other == 0 ? DEV_MAKER_GPTQ_V2 : DEV_MAKER_GPTQ;
        survey = as_v2.other == 0 ? as_v2 : survey;
    }
    bool integers = layer->type.element <= DEV_ELEMENT_UINT4;
    if (survey.unfit != 0 || (!integers && survey.other != 0))
        return dev_layer_unsupported(
            zeros,
            dev_text_format("%s with a zero point of %g", dev_maker_name(packing->maker),
                            (double)(integers ? survey.unfit : survey.other))
                .text,
            err);
    if (settings->symmetric == DEV_YES && survey.other != 0) {
        int middle = dev_packing_in_words(packing, DEV_MEMBER_ZEROS)
                         ? 1 << (dev_dtype_bits(layer->weight.layout.dtype) - 1)
                         : 0;
        return dev_layer_contradicted(
            layer, zeros, dev_text_format("a zero point of %d", middle + (int)survey.other).text,
            dev_text_format("symmetric (sym), for which all are %d", middle).text, err);
    }
    layer->type.zero_points = integers && (survey.other != 0 || settings->symmetric == DEV_NO);
    packing->members[DEV_MEMBER_ZEROS].kept = survey.negative_zero;
    return DEV_OK;
}

static dev_status_t infer_order(dev_layer_t *layer, dev_error_t *err)
{
    const dev_file_tensor_t *g_idx = layer->members[DEV_MEMBER_G_IDX].tensor;
    int64_t columns = dev_layout_columns(&layer->weight.layout);
    for (int64_t matrix = 0; g_idx && matrix < dev_weight_matrices(&layer->weight); matrix++) {
        uint32_t *places;
        dev_status_t status = dev_places_unpack(&layer->weight, matrix, &places, err);
        if (status == DEV_ERR_RANGE) {
            err->status = DEV_ERR_FORMAT;
            return dev_error_prefix(err, "%s ", dev_tensor_text(g_idx).text);
        }
        DEV_TRY(status);
        for (int64_t column = 0; column < columns; column++)
            layer->type.ordered |= places[column] != column;
        free(places);
    }
    if (g_idx && layer->type.ordered && layer->settings.ordered == DEV_NO)
        return dev_layer_contradicted(layer, g_idx, "its columns in activation order",
                                      "that desc_act is false", err);
    return DEV_OK;
}

static dev_status_t refuse_grid(const dev_layer_t *layer, dev_error_t *err)
{
    const dev_packing_t *packing = &layer->packing;
    const dev_file_tensor_t *elements = layer->members[DEV_MEMBER_ELEMENTS].tensor;
    const dev_layout_t *layout = &layer->weight.layout;
    int64_t rows = dev_weight_height(&layer->weight), columns = dev_layout_columns(layout);
    return dev_layer_unsupported(
        elements,
        dev_text_format("%s of %" PRId64 "x%" PRId64 " weights with a scale for each %" PRId64
                        "x%" PRId64,
                        dev_maker_name(packing->maker), rows, columns,
                        packing->block == DEV_WHOLE ? rows : packing->block,
                        packing->group == DEV_WHOLE ? columns : packing->group)
            .text,
        err);
}

static dev_status_t infer_dtype(dev_layer_t *layer, dev_error_t *err)
{
    dev_packing_t *packing = &layer->packing;
    dev_layout_t layout = layer->weight.layout;
    int64_t columns = dev_layout_columns(&layout);
    if (packing->block == 1 && packing->group == columns && (columns > 128 || columns % 32))
        packing->group = DEV_WHOLE;
    /* A row's scale is f32, which would add over a tenth to so few nibbles. */
    if (packing->block == 1 && packing->group == DEV_WHOLE && (columns == 32 || columns == 64) &&
        layer->type.element == DEV_ELEMENT_UINT4)
        packing->group = columns;
    layout.dtype = packing->dtype = dev_packing_dtype(packing, layer->type);
    if (!packing->dtype)
        return refuse_grid(layer, err);
    if (dev_layout_check(&layout, err) != DEV_OK)
        return err->status = DEV_ERR_FORMAT;
    if (!dev_packing_suits(packing, &layout))
        return refuse_grid(layer, err);
    layer->weight.layout = layout;
    return DEV_OK;
}

/* ---- The activations ---- */

static bool is_one_number(const dev_file_tensor_t *tensor)
{
    return tensor->piece.size * 8 == tensor->type->bits;
}

static dev_status_t read_number(const dev_file_tensor_t *tensor, bool is_scale, float *out_value,
                                dev_error_t *err)
{
    dev_dtype_t dtype = dev_dtype_from_name(tensor->type->name);
    bool fits =
        dev_dtype_is_float(dtype) || (!is_scale && (dtype == DEV_INT32 || dtype == DEV_INT8 ||
                                                    strcmp(tensor->type->stored, "F8_E4M3") == 0));
    if (!fits || !is_one_number(tensor))
        return dev_fail(err, DEV_ERR_FORMAT, "%s should be one %s, of the shape [1]",
                        dev_tensor_text(tensor).text, is_scale ? "float" : "int8 or float");
    uint32_t code = 0;
    DEV_TRY(
        dev_file_read(tensor->piece.file, tensor->piece.offset, &code, tensor->piece.size, err));
    *out_value = dev_number_value(dev_number_of(tensor->type, false), code);
    if (is_scale ? isfinite(*out_value) && *out_value > 0 : *out_value >= -128 && *out_value <= 127)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_FORMAT, "%s is %g, and should be %s", dev_tensor_text(tensor).text,
                    (double)*out_value, is_scale ? "finite and above 0" : "from -128 to 127");
}

static dev_status_t read_static(dev_layer_t *layer, dev_error_t *err)
{
    const dev_file_tensor_t *zero = layer->input_zero_point.tensor;
    const dev_settings_t *settings = &layer->settings;
    dev_packing_t *packing = &layer->packing;
    bool is_folded = dev_packing_has(packing, DEV_MEMBER_DEQ_SCALE);
    bool floats = DEV_FAMILY(packing->activation_dtype) == DEV_FP8;
    layer->is_static = true;
    packing->activation_dtype =
        floats ? DEV_FP8
               : dev_dtype_from_quantization(&(dev_quantization_t){
                     DEV_ELEMENT_INT8, .scale_dtype = DEV_F32, .zero_points = zero != NULL});
    DEV_TRY(read_number(layer->input_scale.tensor, true, &layer->weight.input_scale, err));
    if (!zero)
        return is_folded || (settings->symmetric_activations == DEV_NO && !floats)
                   ? dev_layer_missing(layer, &layer->input_zero_point, "[1]", err)
                   : DEV_OK;
    DEV_TRY(read_number(zero, false, &layer->weight.input_zero_point, err));
    if (layer->weight.input_zero_point == 0)
        return DEV_OK;
    if (floats)
        return dev_layer_unsupported(zero, "FP8 activations with a zero point", err);
    if (settings->symmetric_activations != DEV_YES)
        return DEV_OK;
    return dev_layer_contradicted(
        layer, zero, dev_text_format("the value %g", (double)layer->weight.input_zero_point).text,
        "symmetric, for which it is 0", err);
}

/* Where devd has no matmul for what the maker rounds them to, they stay floats. */
static dev_status_t infer_activations(dev_layer_t *layer, dev_error_t *err)
{
    const dev_file_tensor_t *scale = layer->input_scale.tensor;
    const dev_settings_t *settings = &layer->settings;
    dev_packing_t *packing = &layer->packing;
    bool is_folded = dev_packing_has(packing, DEV_MEMBER_DEQ_SCALE);
    bool is_stack = layer->weight.layout.rank == 3;
    if (!scale && (is_folded || (settings->static_activations == DEV_YES && !is_stack)))
        return dev_layer_missing(layer, &layer->input_scale, "[1]", err);
    if (scale && settings->static_activations == DEV_NO)
        return dev_layer_contradicted(layer, scale, "a static scale", "that it is dynamic", err);
    dev_dtype_t dtype = settings->activations;
    if (is_folded || (scale && !settings->rounds_activations && !settings->final))
        dtype = DEV_FAMILY(packing->dtype) == DEV_FP8 ? DEV_FP8 : DEV_QINT8;
    if (!dtype || !dev_matmul_defined(dtype, packing->dtype) ||
        (scale && (dev_dtype_is_mx(dtype) || (is_stack && !is_one_number(scale)))))
        return DEV_OK;
    packing->activation_dtype = dtype;
    return scale ? read_static(layer, err) : DEV_OK;
}

/* ---- All of it ---- */

/* A weight_g_idx that compressed-tensors never filled in is all -1, and means nothing. */
static bool is_blank_g_idx(const dev_found_t *g_idx)
{
    dev_extent_t piece = g_idx->tensor->piece;
    uint8_t bytes[4096];
    dev_error_t ignored;
    for (uint64_t at = 0; at < piece.size; at += sizeof bytes) {
        size_t size = DEV_MIN(piece.size - at, sizeof bytes);
        if (dev_file_read(piece.file, piece.offset + at, bytes, size, &ignored) != DEV_OK ||
            bytes[0] != 0xFF || memcmp(bytes, bytes + 1, size - 1) != 0)
            return false;
    }
    return piece.size && dev_word_is_suffix(g_idx->word);
}

static void take_members(dev_layer_t *layer)
{
    dev_found_t *members = layer->members;
    bool is_folded = members[DEV_MEMBER_DEQ_SCALE].tensor;
    if (members[DEV_MEMBER_G_IDX].tensor && is_blank_g_idx(&members[DEV_MEMBER_G_IDX]))
        members[DEV_MEMBER_G_IDX].tensor = NULL;
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++) {
        const dev_file_tensor_t *tensor = members[role].tensor;
        dev_member_t *member = &layer->packing.members[role];
        if (!tensor)
            continue;
        *member = (dev_member_t){tensor->type, .rank = tensor->rank,
                                 .kept = role >= DEV_MEMBER_DEQ_SCALE ||
                                         (is_folded && role == DEV_MEMBER_SCALES)};
        snprintf(member->word, sizeof member->word, "%s", members[role].word);
        layer->weight.members[role].piece = tensor->piece;
    }
}

dev_status_t dev_layer_infer(dev_layer_t *layer, const dev_settings_t *settings, dev_error_t *err)
{
    const dev_file_tensor_t *elements = layer->members[DEV_MEMBER_ELEMENTS].tensor;
    layer->settings = *settings;
    layer->type = (dev_quantization_t){0};
    layer->packing = (dev_packing_t){.kind = DEV_PACKING_WEIGHT};
    layer->weight = (dev_packed_weight_t){.packing = &layer->packing};
    layer->is_static = false;
    if (settings->quantized == DEV_NO)
        return dev_layer_contradicted(layer, elements, "quantised weights",
                                      "to ignore it, as one that is float", err);
    if (settings->lacks && settings->maker == DEV_MAKER_MODELSLIM)
        return dev_layer_unsupported(
            elements, dev_text_format("ModelSlim's %.64s", settings->lacks).text, err);
    if (settings->lacks)
        return dev_layer_unsupported(elements, settings->lacks, err);
    take_members(layer);
    DEV_TRY(dev_layer_infer_shapes(layer, err));
    DEV_TRY(infer_zero_points(layer, err));
    DEV_TRY(infer_order(layer, err));
    DEV_TRY(infer_dtype(layer, err));
    return infer_activations(layer, err);
}
