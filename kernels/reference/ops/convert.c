/* Dequantize and quantize. */
#include "kernels/reference/quantized.h"
#include "kernels/reference/reference.h"
#include "kernels/scale_search.h"

static void dequantize(const dev_op_t *op)
{
    int64_t rows = dev_layout_rows(&op->out.layout), columns = dev_layout_columns(&op->out.layout);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            dev_operand_set(&op->out, row, column,
                            dev_operand_get(&op->in[DEV_IN_SOURCE], row, column));
}

static const dev_form_t dequantize_forms[] = {
    {"every_code", 256, 256, .varies = DEV_VARY_TYPES, .values = DEV_VALUES_EVERY_CODE},
};

const dev_reference_t dev_reference_dequantize = {
    .write = dequantize, .shape = dev_shape_like_result, DEV_FORMS(dequantize_forms)};

/* The elements that share a scale. */
typedef struct {
    const dev_op_t *op;
    dev_quantization_t type;
    int64_t row, first, end;
} span_t;

/* Exact, for a float operand. */
static float value_at(const span_t *span, int64_t column)
{
    return (float)dev_operand_get(&span->op->in[DEV_IN_SOURCE], span->row, column);
}

static void widen_range(const span_t *span, dev_range_t *range)
{
    for (int64_t column = span->first; column < span->end; column++) {
        const uint32_t bits = dev_f32_bits(value_at(span, column));
        uint32_t *extreme = bits >> 31 ? &range->below : &range->above;
        *extreme = DEV_MAX(*extreme, bits & DEV_F32_MAGNITUDE);
    }
}

static void set_code(const span_t *span, int64_t column, uint32_t code)
{
    const dev_layout_t *layout = &span->op->out.layout;
    const int bits = dev_dtype_bits(layout->dtype);
    uint8_t *byte = (uint8_t *)span->op->out.data + column * bits / 8 +
                    span->row * dev_row_bytes(layout->dtype, dev_layout_columns(layout));
    *byte = (uint8_t)(bits == 4 && column % 2 ? *byte | code << 4 : code);
}

/* The number of the candidate that wins: 0, the plain rule's, unless the op searches. */
static int choose(const span_t *span, dev_range_t range)
{
    const dev_quantization_t type = span->type;
    if (span->op->args.quantize.scale_rounding != DEV_SCALE_SEARCH ||
        !dev_search_applies(type, range))
        return 0;
    int best = 0;
    uint64_t least = UINT64_MAX;
    for (int number = 0; number < dev_search_count(type); number++) {
        const dev_trial_t trial =
            dev_search_trial(type, range, dev_search_candidate(type, range, number));
        uint64_t error = dev_search_handicap(number, type.group ? type.group : (uint64_t)span->end);
        for (int64_t column = span->first; column < span->end; column++)
            error += dev_search_error(type.element, trial, value_at(span, column));
        if (error < least) {
            least = error;
            best = number;
        }
    }
    return best;
}

static void quantize_mx(const span_t *span, dev_range_t range)
{
    const dev_operand_t *out = &span->op->out;
    const dev_minifloat_t format = dev_element_format(span->type.element);
    const bool round_up = span->op->args.quantize.scale_rounding == DEV_SCALE_CEIL;
    const uint8_t scale =
        (uint8_t)(dev_mx_scale(format, dev_range_amax(range), round_up) + choose(span, range));
    uint8_t *scales = (uint8_t *)out->scales + dev_layout_scales_offset(&out->layout, span->row);
    scales[span->first / DEV_MX_BLOCK] = scale;
    for (int64_t column = span->first; column < span->end; column++)
        set_code(span, column, dev_mx_encode(format, value_at(span, column), scale));
}

static float given(const dev_operand_t *operand)
{
    return operand->layout.dtype ? (float)dev_operand_get(operand, 0, 0) : 0;
}

static void quantize_scaled(const span_t *span, dev_range_t range)
{
    const dev_quantization_t type = span->type;
    const dev_operand_t *in = span->op->in;
    const bool is_given = in[DEV_IN_SCALE].layout.dtype && span->end > 0;
    const dev_levels_t levels = dev_element_levels(type.element, type.zero_points || is_given);
    const dev_group_t group = is_given ? dev_group_given(type, range, given(&in[DEV_IN_SCALE]),
                                                         given(&in[DEV_IN_ZERO_POINT]))
                                       : dev_search_candidate(type, range, choose(span, range));
    dev_quantized_set_group(&span->op->out, span->row, type.group ? span->first / type.group : 0,
                            group);
    for (int64_t column = span->first; column < span->end; column++) {
        const float value = value_at(span, column);
        const float quotient = !dev_scale_is_usable(group.scale) ? 0
                               : type.group                      ? value * (1 / group.scale)
                                                                 : value / group.scale;
        set_code(span, column,
                 dev_element_is_integer(type.element)
                     ? (uint32_t)dev_levels_round(levels, quotient + (float)group.zero_point)
                     : dev_minifloat_saturate(dev_element_format(type.element), quotient));
    }
}

static void quantize(const dev_op_t *op)
{
    const dev_layout_t *layout = &op->out.layout;
    const int64_t rows = dev_layout_rows(layout), columns = dev_layout_columns(layout);
    const dev_quantization_t type = dev_dtype_quantization(layout->dtype);
    const int64_t size = type.group ? type.group : columns;
    dev_range_t of_tensor = {0, 0};
    for (int64_t row = 0; op->args.quantize.per_tensor && row < rows; row++)
        widen_range(&(span_t){op, type, row, 0, columns}, &of_tensor);

    memset(op->out.scales, 0, dev_layout_scale_bytes(layout)); /* for the padding */
    for (int64_t row = 0; row < rows; row++)
        for (int64_t group = 0; group < dev_row_groups(&type, columns); group++) {
            const span_t span = {op, type, row, group * size, DEV_MIN((group + 1) * size, columns)};
            dev_range_t range = of_tensor;
            widen_range(&span, &range);
            (dev_dtype_is_mx(layout->dtype) ? quantize_mx : quantize_scaled)(&span, range);
        }
}

/* A given scale at which some values saturate, and a zero point that is not a whole number. */
static void draw_given(const dev_op_t *op, dev_random_t *random)
{
    const dev_operand_t *scale = &op->in[DEV_IN_SCALE], *zero_point = &op->in[DEV_IN_ZERO_POINT];
    const dev_levels_t levels =
        dev_element_levels(dev_dtype_quantization(op->out.layout.dtype).element, true);
    if (scale->layout.dtype)
        dev_operand_set(scale, 0, 0,
                        (double)(50 + dev_random_below(random, 50)) / 100 / levels.most);
    if (zero_point->layout.dtype)
        dev_operand_set(zero_point, 0, 0, (double)(dev_random_below(random, 200) - 100) / 4);
}

static const dev_form_t quantize_forms[] = {
    {NULL, 5, 128, .needs = DEV_VARY_TYPES, .setup = DEV_SETUP_WHOLE},
    {"limits", 41, 67, .varies = DEV_VARY_TYPES | DEV_VARY_PARAMS, .values = DEV_VALUES_LIMITS},
    {"ties", 9, 67, .varies = DEV_VARY_PARAMS, .values = DEV_VALUES_TIES},
    {"subnormal", 9, 67, .varies = DEV_VARY_PARAMS, .values = DEV_VALUES_SUBNORMAL},
    {"every_code", 256, 256, .varies = DEV_VARY_PARAMS, .values = DEV_VALUES_EVERY_CODE},
    {"zeros", 3, 67, .needs = DEV_VARY_PARAMS, .values = DEV_VALUES_ZEROS},
    {"non_finite", 9, 67, .needs = DEV_VARY_PARAMS, .values = DEV_VALUES_NON_FINITE},
};

const dev_reference_t dev_reference_quantize = {.write = quantize,
                                                .shape = dev_shape_like_result,
                                                .draw = draw_given,
                                                DEV_FORMS(quantize_forms)};
