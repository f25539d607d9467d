#include "kernels/reference/example.h"

#include "kernels/reference/product.h"
#include "kernels/reference/reference.h"

const dev_example_size_t dev_example_small = {19, 21, 70, 0, false};
const dev_example_size_t dev_example_large = {259, 263, 321, 2, false};

/* ---- Variants ---- */

/* The values that digit `at` may have. The operands' types come first, then the parameters. */
static uint64_t values_of(const dev_variants_t *variants, const dev_op_def_t *def, unsigned at)
{
    uint64_t all = 1, wanted = 0;
    if (at < def->operand_count) {
        all = def->operands[at].dtypes | def->operands[at].optional;
        wanted = variants->dtypes[at];
        if (def->operands[at].type_of) /* one type stands for the other operand's */
            return (def->operands[at].optional && (!wanted || wanted & 1)) |
                   (wanted == 1 ? 0 : def->operands[at].dtypes & -def->operands[at].dtypes);
    } else if (def->params[at -= def->operand_count].kind >= DEV_PARAM_FLAG) {
        all = (UINT64_C(2) << (unsigned)def->params[at].most) - 1;
        wanted = variants->params[at];
    }
    return wanted ? all & wanted : all;
}

/* Counts up, like an odometer; or with `first`, starts. False when there is nothing more. */
static bool advance(const dev_variants_t *variants, dev_op_t *variant, bool first)
{
    const dev_op_def_t *def = dev_op_def(variant->code = variants->code);
    for (unsigned at = 0; at < def->operand_count + def->param_count; at++) {
        bool is_type = at < def->operand_count;
        uint64_t values = values_of(variants, def, at);
        int64_t value = is_type ? variant->operands[at].layout.dtype
                                : variant->params[at - def->operand_count].integer;
        uint64_t higher = first ? 0 : values & ~((UINT64_C(2) << value) - 1);
        if (!values)
            return false;
        if (is_type && def->operands[at].type_of && value)
            higher = 0;
        value = __builtin_ctzll(higher ? higher : values);
        if (is_type)
            variant->operands[at].layout.dtype = (dev_dtype_t)value;
        else
            variant->params[at - def->operand_count].integer = value;
        if (higher)
            return true;
    }
    return first;
}

/* Gives each operand that is present the type that it must share. False if that is not wanted. */
static bool share_types(const dev_variants_t *variants, dev_op_t *variant)
{
    const dev_op_def_t *def = dev_op_def(variant->code);
    bool wanted = true;
    for (unsigned i = 0; i < def->operand_count; i++) {
        dev_dtype_t *dtype = &variant->operands[i].layout.dtype;
        if (!def->operands[i].type_of || !*dtype)
            continue;
        *dtype = variant->operands[def->operands[i].type_of].layout.dtype;
        wanted &= !variants->dtypes[i] || variants->dtypes[i] & DEV_TYPE(*dtype);
    }
    return wanted;
}

bool dev_variants_next(const dev_variants_t *variants, dev_op_t *variant)
{
    dev_error_t ignored;
    while (advance(variants, variant, !variant->code)) {
        if (!share_types(variants, variant))
            continue;
        dev_op_t op = *variant;
        if (dev_example_shape(&op, dev_example_small, &ignored) == DEV_OK)
            return true;
    }
    return false;
}

/* ---- Sizes ---- */

/* A gap after each row; or if any strides will do, an input is stored in the opposite order. */
static dev_status_t add_strides(dev_operand_t *operand, const dev_operand_info_t *info,
                                dev_error_t *err)
{
    const dev_layout_t *layout = &operand->layout;
    bool reversed = info->strides == DEV_STRIDES_ANY && !dev_role_writes(info->role);
    int64_t strides[DEV_MAX_RANK], stride = 1;
    if (info->strides == DEV_STRIDES_DENSE || !(DEV_TYPE(layout->dtype) & DEV_PLAIN_TYPES))
        return DEV_OK;
    for (uint32_t step = 0; step < layout->rank; step++) {
        uint32_t i = reversed ? step : layout->rank - 1 - step;
        strides[i] = stride;
        stride = stride * layout->shape[i] + (step ? 0 : 3);
    }
    return dev_operand_set_strides(operand, strides, err);
}

dev_status_t dev_example_shape(dev_op_t *op, dev_example_size_t size, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const dev_reference_t *reference;
    unsigned absent = 0;
    DEV_TRY(dev_reference_find(op, &reference, err));
    for (unsigned i = 0; i < def->operand_count; i++) {
        op->operands[i] = (dev_operand_t){.layout.dtype = op->operands[i].layout.dtype};
        absent |= (unsigned)(!op->operands[i].layout.dtype && def->operands[i].optional) << i;
    }
    reference->shape(op, size);
    for (unsigned i = 0; i < def->operand_count; i++)
        if (op->operands[i].layout.dtype && def->operands[i].role != DEV_ROLE_WRITTEN)
            DEV_TRY(dev_layout_check(&op->operands[i].layout, err));
    DEV_TRY(dev_op_complete(op, err));
    for (unsigned i = 0; i < def->operand_count; i++) {
        if (absent >> i & 1)
            dev_operand_clear(&op->operands[i]);
        else if (size.strided && !op->operands[i].strided)
            DEV_TRY(add_strides(&op->operands[i], &def->operands[i], err));
    }
    return dev_op_check(op, err);
}

/* ---- Values ---- */

dev_status_t dev_example_fill(dev_op_t *op, uint64_t seed, dev_error_t *err)
{
    return dev_example_fill_with(op, DEV_VALUES_RANDOM, DEV_INDICES_UNEVEN, seed, err);
}

dev_status_t dev_example_fill_with(dev_op_t *op, dev_values_t values, dev_indices_t indices,
                                   uint64_t seed, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const dev_reference_t *reference;
    dev_random_t random = {seed};
    DEV_TRY(dev_reference_find(op, &reference, err));
    for (unsigned i = 0; i < def->operand_count; i++) {
        const dev_operand_info_t *info = &def->operands[i];
        dev_operand_t *operand = &op->operands[i], memory;
        if (!operand->layout.dtype)
            continue;
        dev_layout_t layout = dev_operand_storage(operand);
        DEV_TRY(dev_operand_alloc(&layout, &memory, err));
        operand->data = memory.data;
        operand->scales = memory.scales;
        if (dev_role_is_bounded(info->role))
            dev_draw_indices(&memory, info->role, dev_op_bound(op, info), indices, &random);
        else
            dev_draw_values(&memory, info->role == DEV_ROLE_WRITTEN ? DEV_VALUES_RANDOM : values,
                            (int)i - 1, &random);
    }
    if (reference->draw)
        reference->draw(op, &random);
    return DEV_OK;
}

/* The error bound grows as the square of the terms in a sum. On our data it is a tenth of a typical
 * result at this many, and from some 100,000 it admits nearly any result. Where the weights may be
 * rounded to 16 bits, it is that wide far sooner. */
static int64_t long_sum(const dev_op_t *op)
{
    const dev_dtype_t a = op->in[DEV_IN_A].layout.dtype, b = op->in[DEV_IN_B].layout.dtype;
    return dev_product_weight_rounding(a, b) > 0 ? 2048 : 16384;
}

bool dev_example_needs_thinning(const dev_op_t *op)
{
    return dev_op_def(op->code)->is_matmul && op->args.matmul.k > long_sum(op);
}

/* Zero bits are zero in every type without zero points, and zero terms add nothing to the bound. */
bool dev_example_thin(const dev_op_t *op, uint64_t seed)
{
    if (!dev_example_needs_thinning(op))
        return false;
    const dev_operand_t *a = &op->in[DEV_IN_A];
    const size_t word = sizeof(float), bytes = dev_layout_data_bytes(&a->layout);
    const int64_t terms = long_sum(op) / 8;
    dev_random_t random = {~seed};
    for (size_t at = 0, gap; at < bytes; at += gap + word) {
        gap = word * (size_t)dev_random_below(&random, 2 * (op->args.matmul.k / terms) - 1);
        memset((char *)a->data + at, 0, DEV_MIN(gap, bytes - at));
    }
    return true;
}

void dev_example_free(dev_op_t *op)
{
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++)
        dev_operand_free(&op->operands[i]);
}
