#include "kernels/reference/reference.h"

#include <math.h>
#include <string.h>

#include "kernels/reference/host.h"
#include "kernels/reference/product.h"

/* ---- Ops that move whole rows ---------------------------------------------------------------- */

static void copy_row(const dev_operand_t *in, int64_t from, const dev_operand_t *out, int64_t to)
{
    int64_t columns = dev_layout_columns(&in->layout);
    size_t bytes = dev_row_bytes(in->layout.dtype, columns);
    memcpy((char *)out->data + to * bytes, (const char *)in->data + from * bytes, bytes);
    bytes = dev_row_scale_bytes(in->layout.dtype, columns);
    if (bytes)
        memcpy((char *)out->scales + to * bytes, (const char *)in->scales + from * bytes, bytes);
}

static void copy_rows(const dev_op_t *op)
{
    for (int64_t row = 0; row < dev_layout_rows(&op->out.layout); row++) {
        int64_t from = op->code == DEV_OP_COPY ? row : dev_index_at(&op->in[DEV_IN_INDICES], row);
        copy_row(&op->in[DEV_IN_SOURCE], from, &op->out, row);
    }
}

/* ---- Quantising ------------------------------------------------------------------------------ */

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

/* ---- Ops that compute each element ----------------------------------------------------------- */

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

/* The GELUs are written without 1 + erf and 1 + tanh, which cancel for negative x. */
static double activate(const dev_activate_args_t *args, double x)
{
    switch (args->function) {
    case DEV_RELU:
        return x < 0 ? 0 : x;
    case DEV_GELU:
        return x * erfc(-x * M_SQRT1_2) / 2;
    case DEV_GELU_TANH:
        return x * sigmoid(2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
    case DEV_SILU:
        return x * sigmoid(x);
    default:
        return x * sigmoid(args->alpha * x);
    }
}

/* Unlike fmin() and fmax(), it keeps a NaN. */
static double clamp(double x, double least, double most)
{
    return x < least ? least : x > most ? most : x;
}

dev_activated_t dev_reference_activation(const dev_op_t *op, int64_t row, int64_t column)
{
    const dev_activate_args_t *args = &op->args.activate;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    double gate =
        dev_operand_get(in, row, args->gate == DEV_GATE_INTERLEAVED ? 2 * column : column);
    double multiplier = 1;
    if (args->gate == DEV_GATE_SPLIT)
        multiplier = dev_operand_get(in, row, dev_layout_columns(&op->out.layout) + column);
    else if (args->gate == DEV_GATE_INTERLEAVED)
        multiplier = dev_operand_get(in, row, 2 * column + 1);
    if (args->function == DEV_SWIGLU_CLAMPED) {
        gate = clamp(gate, -INFINITY, args->limit);
        multiplier = clamp(multiplier, -args->limit, args->limit) + 1;
    }
    return (dev_activated_t){gate, activate(args, gate), multiplier};
}

dev_sum_t dev_reference_row_sum(const dev_op_t *op, int64_t row, int64_t column)
{
    const dev_operand_t *indices = &op->in[DEV_IN_INDICES];
    int64_t count = dev_layout_columns(&indices->layout);
    dev_sum_t sum = {0};
    for (int64_t j = 0; j < count; j++) {
        int64_t from = dev_index_at(indices, row * count + j);
        dev_sum_add(&sum, dev_operand_get(&op->in[DEV_IN_WEIGHTS], row, j) *
                              dev_operand_get(&op->in[DEV_IN_SOURCE], from, column));
    }
    return sum;
}

static double element(const dev_op_t *op, int64_t row, int64_t column)
{
    switch (op->code) {
    case DEV_OP_FILL:
        return op->args.fill_value;
    case DEV_OP_CAST:
    case DEV_OP_DEQUANTIZE:
        return dev_operand_get(&op->in[DEV_IN_SOURCE], row, column);
    case DEV_OP_SUM_ROWS:
        return dev_reference_row_sum(op, row, column).value;
    case DEV_OP_ACTIVATE: {
        dev_activated_t result = dev_reference_activation(op, row, column);
        return result.activated * result.multiplier;
    }
    default:
        return NAN; /* an op that has no definition here must not pass for a cast */
    }
}

static void compute_elements(const dev_op_t *op)
{
    int64_t rows = dev_layout_rows(&op->out.layout), columns = dev_layout_columns(&op->out.layout);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            dev_operand_set(&op->out, row, column, element(op, row, column));
}

/* ---- Matmul ---------------------------------------------------------------------------------- */

static void multiply_tile(const dev_product_t *product, dev_tile_t tile, const dev_operand_t *out)
{
    dev_sum_t sums[DEV_TILE_SIDE][DEV_TILE_SIDE];
    dev_product_sums(product, tile, sums);
    for (int64_t i = 0; i < tile.rows; i++)
        for (int64_t j = 0; j < tile.columns; j++)
            dev_operand_set(out, product->out_row + tile.row + i, tile.column + j,
                            sums[i][j].value);
}

static void multiply(const dev_op_t *op)
{
    for (dev_product_t product = {0}; dev_product_next(op, &product);)
        for (int64_t row = 0; row < product.a.lines; row += DEV_TILE_SIDE)
            for (int64_t column = 0; column < product.b.lines; column += DEV_TILE_SIDE)
                multiply_tile(&product, dev_product_tile(&product, row, column, DEV_TILE_SIDE),
                              &op->out);
}

dev_status_t dev_reference_run(const dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(dev_op_check_values(op, err));
    if (dev_layout_bytes(&op->out.layout) == 0) /* it may still have 2^48 rows */
        return DEV_OK;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    switch (op->code) {
    case DEV_OP_COPY:
    case DEV_OP_GATHER_ROWS:
        copy_rows(op);
        break;
    case DEV_OP_MATMUL:
    case DEV_OP_GROUPED_MATMUL:
        multiply(op);
        break;
    case DEV_OP_QUANTIZE:
        if (op->out.layout.dtype == DEV_QINT8)
            quantize_int8(in, &op->out, op->args.quantize.per_tensor);
        else
            quantize_mx(in, &op->out, op->args.quantize.scale_rounding == DEV_SCALE_CEIL);
        break;
    default:
        compute_elements(op);
    }
    return DEV_OK;
}
