/* Dequantize and quantize. */
#include "kernels/reference/reference.h"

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

/* Exact, for a float operand. */
static float get_f32(const dev_operand_t *in, int64_t row, int64_t column)
{
    return (float)dev_operand_get(in, row, column);
}

/* The f32 bits of the largest magnitude in a range of columns, NaN being the largest of all. */
static uint32_t amax_of(const dev_operand_t *in, int64_t row, int64_t first, int64_t end)
{
    uint32_t amax = 0;
    for (int64_t column = first; column < end; column++) {
        uint32_t magnitude = dev_f32_bits(get_f32(in, row, column)) & DEV_F32_MAGNITUDE;
        amax = DEV_MAX(amax, magnitude);
    }
    return amax;
}

static void quantize_mx(const dev_operand_t *in, const dev_operand_t *out, bool round_up)
{
    dev_dtype_t dtype = out->layout.dtype;
    dev_minifloat_t format = dev_mx_format(dtype);
    int64_t rows = dev_layout_rows(&in->layout), columns = dev_layout_columns(&in->layout);
    uint8_t *codes = out->data, *scales = out->scales;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t first = 0; first < columns; first += DEV_MX_BLOCK) {
            int64_t end = DEV_MIN(first + DEV_MX_BLOCK, columns);
            uint8_t scale = dev_mx_scale(format, amax_of(in, row, first, end), round_up);
            *scales++ = scale;
            for (int64_t column = first; column < end; column++) {
                uint8_t code = dev_mx_encode(format, get_f32(in, row, column), scale);
                if (dtype == DEV_MXFP4 && column % 2)
                    codes[-1] |= (uint8_t)(code << 4);
                else
                    *codes++ = code;
            }
        }
}

static void quantize_int8(const dev_operand_t *in, const dev_operand_t *out, bool per_tensor)
{
    int64_t rows = dev_layout_rows(&in->layout), columns = dev_layout_columns(&in->layout);
    uint32_t tensor_amax = 0;
    for (int64_t row = 0; per_tensor && row < rows; row++) {
        uint32_t amax = amax_of(in, row, 0, columns);
        tensor_amax = DEV_MAX(tensor_amax, amax);
    }
    int8_t *codes = out->data;
    for (int64_t row = 0; row < rows; row++) {
        float scale = dev_qint8_scale(per_tensor ? tensor_amax : amax_of(in, row, 0, columns));
        memcpy((char *)out->scales + row * sizeof scale, &scale, sizeof scale);
        for (int64_t column = 0; column < columns; column++)
            *codes++ = dev_qint8_encode(get_f32(in, row, column), scale);
    }
}

static void quantize(const dev_op_t *op)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    if (op->out.layout.dtype == DEV_QINT8)
        quantize_int8(in, &op->out, op->args.quantize.per_tensor);
    else
        quantize_mx(in, &op->out, op->args.quantize.scale_rounding == DEV_SCALE_CEIL);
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

const dev_reference_t dev_reference_quantize = {
    .write = quantize, .shape = dev_shape_like_result, DEV_FORMS(quantize_forms)};
