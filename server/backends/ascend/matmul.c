/* The routes of matmul and grouped matmul.
 *
 * Each has three steps. The operands are put in the form that its operator takes, which for b is
 * done once. The operator multiplies them, into the output if it can finish the op, else into
 * 32-bit sums. Then come the qint8 scales and the bias, so that the result rounds once. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "kernels/reference/host.h"
#include "server/backends/ascend/operators.h"
#include "server/backends/ascend/route.h"

#define LONGEST_ROW 65535 /* of a matrix as stored, in every operator but aclnnMatmul */
#define K_PIECE     65280 /* the longest that keeps each piece aligned */
#define MOST_GROUPS 1024
#define UNIT_SCALE  127 /* in e8m0 */
#define SAFE_POWER  96  /* under a scale from 2^-96 to 2^96, any MX element is a normal bf16 */

/* ---- Plans ----------------------------------------------------------------------------------- */

/* The types that the operator is given. It adds the bias only if `bias` is a type. */
typedef struct {
    acl_type_t a, b, sums, bias;
} plan_t;

static dev_dtype_t dtype_of(const dev_op_t *op, int input)
{
    return op->in[input].layout.dtype;
}

static bool is_fp8(acl_type_t type)
{
    return type == ACL_E4M3 || type == ACL_E5M2;
}

static bool is_mx(acl_type_t type)
{
    return is_fp8(type) || type == ACL_E2M1;
}

static bool is_16_bit(acl_type_t type)
{
    return type == ACL_F16 || type == ACL_BF16;
}

/* The route's wider type, if that holds the operand's values. */
static acl_type_t element_type(const route_t *route, const dev_op_t *op, int input)
{
    acl_type_t own = acl_type_of(dtype_of(op, input)), wide = acl_type_of(route->widened);
    if (wide == ACL_NO_TYPE || acl_type_of(dtype_of(op, DEV_IN_A)) == ACL_I8)
        return own; /* a product of integers is summed as integers */
    if (wide == ACL_E4M3)
        return own == ACL_E2M1 ? wide : own;
    return wide == ACL_F32 || own == ACL_I8 || (wide == ACL_BF16 && is_mx(own)) ? wide : own;
}

static bool is_unscaled(const dev_op_t *op)
{
    return dtype_of(op, DEV_IN_A) != DEV_QINT8 && dtype_of(op, DEV_IN_B) != DEV_QINT8;
}

/* Plans for an operator that finishes the op, taking a bias of one type. Returns whether it can. */
static bool finishes(const dev_op_t *op, acl_type_t bias_type, plan_t *plan)
{
    acl_type_t bias = acl_type_of(dtype_of(op, DEV_IN_BIAS));
    bool takes_bias = bias == ACL_NO_TYPE || bias == bias_type || bias_type == ACL_F32;
    if (!takes_bias || !is_unscaled(op))
        return false;
    plan->sums = acl_type_of(op->out.layout.dtype);
    plan->bias = bias == ACL_NO_TYPE ? bias : bias_type;
    return true;
}

/* The same where the operator's result has the type of a, and a float bias goes with that type. */
static bool finishes_as_a(const dev_op_t *op, plan_t *plan)
{
    return acl_type_of(op->out.layout.dtype) == plan->a &&
           finishes(op, plan->a == ACL_F16 ? ACL_F16 : ACL_F32, plan);
}

static bool is_mx_pair(int64_t k, const plan_t *plan)
{
    bool fp4 = plan->a == ACL_E2M1 && plan->b == ACL_E2M1 && k % 2 == 0 && k > 2;
    return acl.has_mx && (fp4 || (is_fp8(plan->a) && is_fp8(plan->b)));
}

/* A transposition is read from strides, which cannot show one when a side is 1. */
static bool strides_suit(const dev_matmul_args_t *args)
{
    return args->n > 1 && args->k > 1 && (args->transpose_b ? args->k : args->n) <= LONGEST_ROW &&
           args->k <= LONGEST_ROW && !args->transpose_a;
}

static bool plan_dense(const dev_op_t *op, plan_t *plan)
{
    finishes(op, ACL_NO_TYPE, plan);
    if (plan->sums != plan->a)
        plan->sums = ACL_F32;
    return plan->a == plan->b && (plan->a == ACL_F32 || is_16_bit(plan->a));
}

static bool plan_quantized(const dev_op_t *op, plan_t *plan)
{
    int64_t k = op->args.matmul.k;
    acl_type_t out = acl_type_of(op->out.layout.dtype);
    if (plan->a == ACL_E4M3 && plan->b == ACL_E2M1)
        return acl.has_mx && k % 8 == 0 && is_16_bit(out) && finishes(op, out, plan);
    return plan->a == ACL_I8 || (is_mx_pair(k, plan) && finishes(op, ACL_F32, plan));
}

/* The operator scales a weight in the type of a, and f16 lacks the range for an MX scale. */
static bool plan_weight_only(const dev_op_t *op, plan_t *plan)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    if (!is_16_bit(plan->a) || !strides_suit(args) || args->n > LONGEST_ROW)
        return false;
    if (plan->b == ACL_I8)
        return finishes_as_a(op, plan);
    return acl.has_mx && plan->b == ACL_E2M1 && plan->a == ACL_BF16 && args->k % 2 == 0 &&
           args->k > DEV_MX_BLOCK && op->out.layout.dtype == DEV_BF16 &&
           finishes(op, ACL_BF16, plan);
}

static bool plan_grouped(const dev_op_t *op, plan_t *plan)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    if (!args->grouped || args->batch > MOST_GROUPS || !strides_suit(args))
        return false;
    if (is_mx_pair(args->k, plan)) {
        finishes(op, ACL_NO_TYPE, plan);
        return args->k > INT64_C(2) * DEV_MX_BLOCK; /* likewise for a single pair of scales */
    }
    if (plan->a != plan->b || is_mx(plan->a))
        return false;
    return plan->a == ACL_I8 || finishes_as_a(op, plan) || plan->a == ACL_F32;
}

static bool make_plan(const route_t *route, const dev_op_t *op, plan_t *plan)
{
    plan->a = element_type(route, op, DEV_IN_A);
    plan->b = element_type(route, op, DEV_IN_B);
    plan->sums = plan->a == ACL_I8 ? ACL_I32 : ACL_F32;
    plan->bias = ACL_NO_TYPE;
    if (route->widened && plan->a == acl_type_of(dtype_of(op, DEV_IN_A)) &&
        plan->b == acl_type_of(dtype_of(op, DEV_IN_B)))
        return false;
    switch (route->main) {
    case ACLNN_GroupedMatmulV5:
        return plan_grouped(op, plan);
    case ACLNN_QuantMatmulV5:
        return plan_quantized(op, plan);
    case ACLNN_WeightQuantBatchMatmulV2:
        return plan_weight_only(op, plan);
    default:
        return plan_dense(op, plan);
    }
}

/* ---- MX values that a float type cannot hold, although their products may be ordinary ---- */

/* Under a scale between these, bf16 holds every element of every MX type. */
#define LEAST_SAFE_SCALE 0x1p-117
#define MOST_SAFE_SCALE  0x1p112

static bool holds(acl_type_t type, double value)
{
    float narrowed = (float)value;
    if (type == ACL_BF16)
        narrowed = dev_bf16_to_f32(dev_bf16_from_f32(narrowed));
    return narrowed == value || isnan(value);
}

/* The device multiplies a scale by its factor first, in f32. Where that underflows, a block of
 * zeros alone is right, and where it overflows not even that. */
static bool block_fits(const dev_operand_t *rows, int64_t row, int64_t block, double scale,
                       double factor, acl_type_t type)
{
    double values[DEV_MX_BLOCK];
    int64_t first = block * DEV_MX_BLOCK;
    int64_t count = DEV_MIN(DEV_MX_BLOCK, dev_layout_columns(&rows->layout) - first);
    dev_operand_get_run(rows, row, first, count, values);
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 0 && !(holds(ACL_F32, scale) && holds(type, values[i] * factor)))
            return false;
    return scale <= FLT_MAX;
}

/* `rows` is room on the host for the chunk. Elements are read only if a scale is extreme. */
static dev_status_t check_chunk(npu_t *npu, const dev_operand_t *mx, chunk_t chunk,
                                const float *factors, acl_type_t type, const dev_operand_t *rows,
                                dev_error_t *err)
{
    array_t scales = chunk_of(array_of_scale_bytes(mx), chunk);
    array_t codes = chunk_of(array_of_bytes(mx), chunk);
    DEV_TRY(gpu_memory_download(&npu->ring.base, rows->scales, array_pointer(scales),
                                array_bytes(scales), err));
    bool has_codes = false;
    for (int64_t at = 0, blocks = scales.shape.dims[1]; at < chunk.count * blocks; at++) {
        double factor = factors ? factors[at % blocks] : 1;
        double scale = dev_e8m0_to_f32(((const uint8_t *)rows->scales)[at]) * factor;
        if (isnan(scale) || (scale >= LEAST_SAFE_SCALE && scale <= MOST_SAFE_SCALE))
            continue;
        if (!has_codes)
            DEV_TRY(gpu_memory_download(&npu->ring.base, rows->data, array_pointer(codes),
                                        array_bytes(codes), err));
        has_codes = true;
        if (!block_fits(rows, at / blocks, at % blocks, scale, factor, type))
            return dev_fail(err, DEV_ERR_RANGE,
                            "row %" PRId64 " of %s has values under a scale of 2^%d that %s cannot "
                            "hold: move a power of two from one operand's scales to the other's",
                            chunk.first + at / blocks, dev_layout_text(&mx->layout).text,
                            ilogb(scale / factor), type == ACL_BF16 ? "bf16" : "f32");
    }
    return DEV_OK;
}

/* Fails the op with DEV_ERR_RANGE unless bf16 or f32, as `type` says, holds every value of `mx`
 * exactly. `factors` are as for decode_mx(). It waits for the queued work, and reads the scales. */
static void require_in_range(npu_t *npu, const dev_operand_t *mx, array_t factors, acl_type_t type)
{
    dev_error_t *err = &npu->error;
    dev_operand_t copy = {.data = NULL}, rows = copy;
    if (npu_failed(npu) || npu_drain(npu, err) != DEV_OK)
        return;
    if (factors.shape.rank &&
        dev_operand_alloc(&(dev_layout_t){DEV_F32, 1, {array_elements(factors)}}, &copy, err) ==
            DEV_OK)
        gpu_memory_download(&npu->ring.base, copy.data, array_pointer(factors),
                            array_bytes(factors), err);
    int64_t columns = dev_layout_columns(&mx->layout);
    for (chunk_t chunk = {0}; chunk_next(npu, &chunk, dev_layout_rows(&mx->layout), columns);) {
        if (dev_operand_alloc(&(dev_layout_t){mx->layout.dtype, 2, {chunk.count, columns}}, &rows,
                              err) == DEV_OK)
            check_chunk(npu, mx, chunk, copy.data, type, &rows, err);
        dev_operand_free(&rows);
    }
    dev_operand_free(&copy);
}

/* ---- Operands -------------------------------------------------------------------------------- */

static void widen(npu_t *npu, const dev_operand_t *from, array_t factors, array_t to)
{
    require_in_range(npu, from, factors, to.type);
    decode_mx(npu, from, factors, to);
}

/* For the operator that scales a weight itself. As a conversion, it is not repeated. */
static void require_in_bf16(npu_t *npu, const dev_operand_t *from, array_t unused)
{
    (void)unused;
    require_in_range(npu, from, NO_ARRAY, ACL_BF16);
}

static void convert_elements(npu_t *npu, const dev_operand_t *from, array_t to)
{
    array_t elements = array_of(from), bytes = array_of_bytes(from);
    to = array_reshape(to, elements.shape);
    if (to.type == elements.type) {
        nn_store(npu, bytes, array_dense(to.address, ACL_U8, bytes.shape));
    } else if (to.type == ACL_E4M3) {
        int64_t columns = to.shape.dims[1];
        for (chunk_t chunk = {0}; chunk_next(npu, &chunk, to.shape.dims[0], columns);) {
            array_t codes = table_look_up(npu, TABLE_E4M3, DEV_MXFP4, chunk_of(bytes, chunk));
            nn_store(npu, array_slice(codes, 1, 0, columns),
                     array_retype(chunk_of(to, chunk), ACL_U8));
        }
    } else if (is_mx(elements.type)) {
        widen(npu, from, NO_ARRAY, to);
    } else {
        nn_store(npu, elements, to);
    }
}

/* A row of `to` may have one more scale, which belongs to no element and must be a number. */
static void convert_scales(npu_t *npu, const dev_operand_t *from, array_t to)
{
    array_t scales = array_of_scale_bytes(from);
    int64_t rows = scales.shape.dims[0];
    to = array_dense(to.address, ACL_U8, SHAPE(rows, array_elements(to) / rows));
    if (array_elements(to) > array_elements(scales))
        nn_fill_bits(npu, UNIT_SCALE, to);
    nn_store(npu, scales, array_slice(to, 1, 0, scales.shape.dims[1]));
}

/* Two MX values beyond a float's range can have an ordinary product. So where every row of b has an
 * extreme scale for a block of K, the excess moves to a, which changes no product. This gives what
 * moves, as an e8m0 for each block. It depends on b alone, so the widened b can still be kept. */
static void find_excess(npu_t *npu, const dev_operand_t *b, array_t to)
{
    array_t powers = nn_plus(npu, nn_cast(npu, array_of_scale_bytes(b), ACL_F32), -UNIT_SCALE);
    array_t most = nn_largest(npu, powers, 0);
    array_t least = nn_times(npu, nn_largest(npu, nn_times(npu, powers, -1), 0), -1);
    array_t above = nn_clamp(npu, nn_plus(npu, least, -SAFE_POWER), 0, UNIT_SCALE);
    array_t below = nn_clamp(npu, nn_plus(npu, most, SAFE_POWER), -UNIT_SCALE, 0);
    nn_store(npu, nn_plus(npu, nn_add(npu, above, 1, below), UNIT_SCALE), to);
}

/* Widens either input of an MX × MX op to a float type. */
static void convert_balanced(npu_t *npu, const dev_operand_t *from, array_t to)
{
    const dev_operand_t *b = &npu->op->in[DEV_IN_B];
    shape_t blocks = SHAPE(1, array_of_scale_bytes(b).shape.dims[1]);
    array_t excess = weight_convert(npu, b, find_excess, ACL_U8, blocks);
    table_t table = from == b ? TABLE_INVERSE : TABLE_SCALE;
    widen(npu, from, table_look_up(npu, table, from->layout.dtype, excess), to);
}

static array_t converted(npu_t *npu, const dev_op_t *op, int input, conversion_t *convert,
                         acl_type_t type, shape_t shape)
{
    if (input == DEV_IN_B)
        return weight_convert(npu, &op->in[input], convert, type, shape);
    array_t result = scratch_array(npu, type, shape);
    size_t mark = scratch_mark(npu);
    convert(npu, &op->in[input], result);
    scratch_release(npu, mark);
    return result;
}

/* [entries, rows, columns] as it is stored. */
static shape_t matrices_of(const dev_operand_t *operand)
{
    const dev_layout_t *layout = &operand->layout;
    int64_t rows = layout->shape[layout->rank - 2];
    return SHAPE(dev_layout_rows(layout) / rows, rows, dev_layout_columns(layout));
}

/* A batch that shares its b arrives as one tall matrix. */
static shape_t stored_shape(const dev_op_t *op, int input)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    if (input == DEV_IN_A && !args->batched_a && !args->transpose_a)
        return SHAPE(1, args->m, args->k);
    return matrices_of(&op->in[input]);
}

/* An operand's elements as [entries, rows, columns], with its own stride from row to row. */
static array_t view_of(const dev_operand_t *operand, shape_t shape)
{
    array_t view = array_reshape(array_of(operand), shape);
    view.strides[1] = dev_operand_row_stride(operand);
    view.strides[0] = view.strides[1] * shape.dims[1];
    return view;
}

/* [entries, M or N, K]. A strided operand is copied for each op. */
static array_t elements_of(npu_t *npu, const dev_op_t *op, int input, acl_type_t type)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    array_t elements = view_of(&op->in[input], stored_shape(op, input));
    if (op->in[input].strided)
        elements = nn_aligned(npu, nn_cast(npu, elements, type));
    else if (dev_dtype_is_mx(dtype_of(op, DEV_IN_A)) && !is_mx(type))
        elements = converted(npu, op, input, convert_balanced, type, elements.shape);
    else if (elements.type != type || !array_is_aligned(elements))
        elements = converted(npu, op, input, convert_elements, type, elements.shape);
    bool k_last = input == DEV_IN_A ? !args->transpose_a : args->transpose_b;
    return k_last ? elements : array_transpose(elements, 1);
}

/* [entries, M or N, blocks], or with the blocks in pairs, [entries, M or N, pairs, 2]. */
static array_t mx_scales_of(npu_t *npu, const dev_op_t *op, int input, bool paired)
{
    array_t own = array_of_scale_bytes(&op->in[input]);
    shape_t shape = stored_shape(op, input);
    shape.dims[2] = own.shape.dims[1];
    if (paired)
        shape = SHAPE(shape.dims[0], shape.dims[1], (shape.dims[2] + 1) / 2, 2);
    array_t scales = array_dense(own.address, ACL_E8M0, shape);
    if (array_elements(scales) == array_elements(own) && array_is_aligned(own))
        return scales;
    return converted(npu, op, input, convert_scales, ACL_E8M0, shape);
}

/* To broadcast over the sums: [entries, M, 1] for a, and [entries, 1, N] for b. */
static array_t int8_scales_of(const dev_op_t *op, int input)
{
    if (dtype_of(op, input) != DEV_QINT8 || op->args.matmul.k == 0)
        return NO_ARRAY;
    shape_t shape = stored_shape(op, input);
    shape = input == DEV_IN_A ? SHAPE(shape.dims[0], shape.dims[1], 1)
                              : SHAPE(shape.dims[0], 1, shape.dims[1]);
    return array_dense((uintptr_t)op->in[input].scales, ACL_F32, shape);
}

/* [entries, 1, N] */
static array_t bias_of(npu_t *npu, const dev_op_t *op, acl_type_t type)
{
    if (!dtype_of(op, DEV_IN_BIAS) || type == ACL_NO_TYPE)
        return NO_ARRAY;
    array_t bias = nn_cast(npu, array_of(&op->in[DEV_IN_BIAS]), type);
    return array_reshape(bias, SHAPE(bias.shape.dims[0], 1, bias.shape.dims[1]));
}

/* ---- Parts of a product, whose arrays all start with an axis of entries ---------------------- */

typedef void step_t(npu_t *npu, const product_t *product);

static array_t entry_of(array_t array, int64_t entry)
{
    return array_pick(array, 0, array.shape.dims[0] > 1 ? entry : 0);
}

static product_t pick_entry(const product_t *all, int64_t entry)
{
    return (product_t){entry_of(all->a, entry),    entry_of(all->a_scales, entry),
                       entry_of(all->b, entry),    entry_of(all->b_scales, entry),
                       entry_of(all->bias, entry), entry_of(all->out, entry)};
}

static product_t pick_rows(product_t entry, int64_t first, int64_t count)
{
    entry.a = array_slice(entry.a, 0, first, count);
    entry.a_scales = array_slice(entry.a_scales, 0, first, count);
    entry.out = array_slice(entry.out, 0, first, count);
    return entry;
}

/* Ragged shapes leave entries and groups off the alignment that the matrix operators need. */
static void run_aligned(npu_t *npu, product_t product, step_t *step)
{
    size_t mark = scratch_mark(npu);
    array_t out = product.out;
    product = (product_t){nn_aligned(npu, product.a),    nn_aligned(npu, product.a_scales),
                          nn_aligned(npu, product.b),    nn_aligned(npu, product.b_scales),
                          nn_aligned(npu, product.bias), out};
    if (!array_is_aligned(out))
        product.out = scratch_array(npu, out.type, out.shape);
    step(npu, &product);
    if (!array_is_aligned(out))
        nn_store(npu, product.out, out);
    scratch_release(npu, mark);
}

/* Each entry of a batch, or each group that has rows. */
static void run_each(npu_t *npu, const dev_op_t *op, const product_t *all, step_t *step)
{
    for (int64_t i = 0, row = 0; i < op->args.matmul.batch && !npu_failed(npu); i++) {
        product_t part = pick_entry(all, i);
        if (op->args.matmul.grouped) {
            int64_t count = dev_index_at(&npu->host->in[DEV_IN_COUNTS], i);
            part = pick_rows(part, row, count);
            row += count;
        }
        if (array_elements(part.out))
            step(npu, &part);
    }
}

/* ---- Multiplying ----------------------------------------------------------------------------- */

/* A range of K in a form that the int8 operator takes. */
static array_t k_piece(npu_t *npu, array_t matrix, int64_t first, int64_t count)
{
    bool too_long = !array_is_dense(matrix) && matrix.shape.dims[0] > LONGEST_ROW;
    if (count == matrix.shape.dims[1] && !too_long)
        return matrix;
    return nn_cast(npu, array_slice(matrix, 1, first, count), ACL_I8);
}

/* The operator asks for a scale even where it gives the bare sums. */
static void sum_int8(npu_t *npu, const product_t *product)
{
    int64_t k = product->a.shape.dims[1], step = k > LONGEST_ROW ? K_PIECE : k;
    product_t piece = *product;
    piece.b_scales = nn_constant(npu, 1);
    for (int64_t first = 0; first < k; first += step) {
        piece.a = k_piece(npu, product->a, first, DEV_MIN(step, k - first));
        piece.b = k_piece(npu, product->b, first, DEV_MIN(step, k - first));
        if (first)
            piece.out = scratch_array(npu, ACL_I32, piece.out.shape);
        nn_quant_matmul(npu, &piece);
        if (first)
            nn_add_into(npu, product->out, 1, piece.out, product->out);
    }
}

static void multiply_dense(npu_t *npu, const product_t *product)
{
    run_aligned(npu, *product, nn_matmul);
}

/* Only the mixed form wants its bias as [1, N]. */
static void multiply_quantized(npu_t *npu, const product_t *product)
{
    product_t given = *product;
    if (given.a.type != ACL_E4M3 || given.b.type != ACL_E2M1)
        given.bias = array_pick(given.bias, 0, 0);
    run_aligned(npu, given, given.a.type == ACL_I8 ? sum_int8 : nn_quant_matmul);
}

static void multiply_weight_only(npu_t *npu, const product_t *product)
{
    size_t mark = scratch_mark(npu);
    product_t given = *product;
    if (given.b.type == ACL_I8)
        given.b_scales = nn_cast(npu, nn_constant(npu, 1), given.a.type);
    run_aligned(npu, given, nn_weight_quant_matmul);
    scratch_release(npu, mark);
}

static void sum_groups(npu_t *npu, const product_t *product)
{
    array_t counts = array_pick(array_of(&npu->op->in[DEV_IN_COUNTS]), 0, 0);
    nn_grouped_matmul(npu, product, nn_aligned(npu, nn_cast(npu, counts, ACL_I64)));
}

static void multiply_grouped(npu_t *npu, const product_t *all)
{
    product_t given = pick_rows(pick_entry(all, 0), 0, all->out.shape.dims[1]);
    given.b = all->b;
    given.b_scales = all->b_scales;
    given.bias = array_pick(all->bias, 1, 0);
    if (given.bias.shape.rank && given.bias.shape.dims[0] < all->b.shape.dims[0]) {
        array_t shared = given.bias;
        given.bias =
            scratch_array(npu, shared.type, SHAPE(all->b.shape.dims[0], shared.shape.dims[1]));
        nn_store(npu, shared, given.bias);
    }
    run_aligned(npu, given, sum_groups);
}

/* aclnnMatmul takes a whole batch, with rank 2 for an operand that serves every entry. */
static void multiply_batch(npu_t *npu, product_t all)
{
    array_t *arrays[] = {&all.a, &all.b, &all.out};
    for (size_t i = 0; i < DEV_COUNT(arrays); i++)
        if (arrays[i]->shape.dims[0] == 1)
            *arrays[i] = entry_of(*arrays[i], 0);
    multiply_dense(npu, &all);
}

static void multiply(npu_t *npu, const route_t *route, const dev_op_t *op, const plan_t *plan,
                     array_t sums)
{
    product_t all = {.a_scales = NO_ARRAY, .b_scales = NO_ARRAY, .out = sums};
    if (is_mx(plan->b) && !is_mx(plan->a))
        weight_convert(npu, &op->in[DEV_IN_B], require_in_bf16, ACL_U8, SHAPE(1));
    all.b = elements_of(npu, op, DEV_IN_B, plan->b);
    if (is_mx(plan->b))
        all.b_scales = mx_scales_of(npu, op, DEV_IN_B, is_mx(plan->a));
    all.a = elements_of(npu, op, DEV_IN_A, plan->a);
    if (is_mx(plan->a))
        all.a_scales = mx_scales_of(npu, op, DEV_IN_A, true);
    all.bias = bias_of(npu, op, plan->bias);

    if (route->main == ACLNN_GroupedMatmulV5)
        multiply_grouped(npu, &all);
    else if (route->main == ACLNN_QuantMatmulV5)
        run_each(npu, op, &all, multiply_quantized);
    else if (route->main == ACLNN_WeightQuantBatchMatmulV2)
        run_each(npu, op, &all, multiply_weight_only);
    else if (op->args.matmul.grouped)
        run_each(npu, op, &all, multiply_dense);
    else
        multiply_batch(npu, all);
}

/* ---- Finishing ------------------------------------------------------------------------------- */

static void scale_and_add(npu_t *npu, const product_t *product)
{
    if (product->a_scales.shape.rank)
        nn_multiply_into(npu, product->out, product->a_scales, product->out);
    if (product->b_scales.shape.rank)
        nn_multiply_into(npu, product->out, product->b_scales, product->out);
    if (product->bias.shape.rank)
        nn_add_into(npu, product->out, 1, product->bias, product->out);
}

static void finish(npu_t *npu, const dev_op_t *op, const plan_t *plan, array_t sums, array_t out)
{
    if (sums.type == ACL_I32 && out.type != ACL_I32)
        sums = nn_cast(npu, sums, ACL_F32);
    product_t rest = {.a_scales = int8_scales_of(op, DEV_IN_A),
                      .b_scales = int8_scales_of(op, DEV_IN_B),
                      .bias = plan->bias == ACL_NO_TYPE ? bias_of(npu, op, sums.type) : NO_ARRAY,
                      .out = sums};
    if (op->args.matmul.grouped)
        run_each(npu, op, &rest, scale_and_add);
    else
        scale_and_add(npu, &rest);
    if (sums.address != out.address)
        nn_store(npu, sums, out);
}

/* ---- Routes ---------------------------------------------------------------------------------- */

/* The output as [entries, M, N], less the rows after the last group, which it zeroes. */
static array_t begin_output(npu_t *npu, const dev_op_t *op)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    if (!args->grouped)
        return view_of(&op->out, SHAPE(args->batch, args->m, args->n));
    int64_t rows = 0;
    for (int64_t group = 0; group < args->batch; group++)
        rows += dev_index_at(&npu->host->in[DEV_IN_COUNTS], group);
    array_t out = view_of(&op->out, SHAPE(1, args->m, args->n));
    array_t rest = array_slice(out, 1, rows, args->m - rows);
    if (op->out.strided)
        nn_store(npu, nn_cast(npu, nn_constant(npu, 0), out.type), rest);
    else
        nn_zero(npu, rest);
    return array_slice(out, 1, 0, rows);
}

static bool is_empty(const route_t *route, const dev_op_t *op)
{
    (void)route;
    return op->args.matmul.k == 0 && dev_op_has_even_rows(op);
}

static bool fits(const route_t *route, const dev_op_t *op)
{
    plan_t plan;
    return op->args.matmul.k > 0 && dev_op_has_even_rows(op) && make_plan(route, op, &plan);
}

static void run(npu_t *npu, const dev_op_t *op)
{
    const route_t *route = npu->route;
    array_t out = begin_output(npu, op);
    if (array_elements(out) == 0)
        return;
    plan_t plan = {.sums = out.type == ACL_I32 ? ACL_I32 : ACL_F32, .bias = ACL_NO_TYPE};
    bool has_terms = op->args.matmul.k > 0 && make_plan(route, op, &plan);
    array_t sums =
        plan.sums == out.type && !op->out.strided ? out : scratch_array(npu, plan.sums, out.shape);
    if (has_terms)
        multiply(npu, route, op, &plan, sums);
    else
        nn_zero(npu, sums);
    finish(npu, op, &plan, sums, out);
}

/* Whatever multiplies the weight as it is stored comes before whatever widens it. */
const route_t matmul_routes[] = {
    {run, is_empty, .main = ACLNN_Add, .remark = "no terms"},
    {run, fits, .main = ACLNN_GroupedMatmulV5},
    {run, fits, ACLNN_GroupedMatmulV5, DEV_MXFP8, .remark = "MXFP4 widened to e4m3"},
    {run, fits, .main = ACLNN_QuantMatmulV5},
    {run, fits, ACLNN_QuantMatmulV5, DEV_MXFP8, .remark = "MXFP4 widened to e4m3"},
    {run, fits, .main = ACLNN_WeightQuantBatchMatmulV2},
    {run, fits, ACLNN_GroupedMatmulV5, DEV_BF16, .remark = "widened to bf16"},
    {run, fits, .main = ACLNN_Matmul},
    {run, fits, ACLNN_Matmul, DEV_BF16, .remark = "widened to bf16"},
    {run, fits, ACLNN_Matmul, DEV_F16, .remark = "widened to f16"},
    {run, fits, ACLNN_Matmul, DEV_F32, .remark = "widened to f32"},
    {.run = NULL},
};
