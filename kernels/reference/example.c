#include "kernels/reference/example.h"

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

bool dev_variants_next(const dev_variants_t *variants, dev_op_t *variant)
{
    dev_error_t ignored;
    while (advance(variants, variant, !variant->code)) {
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

/* Indices start with the highest. The second count is 0, and the last leaves a few rows over. */
static void draw_bounded(const dev_operand_t *operand, dev_role_t role, int64_t bound,
                         dev_random_t *random)
{
    int64_t count = dev_layout_elements(&operand->layout), left = bound - bound / 8;
    for (int64_t i = 0; i < count; i++) {
        int64_t value = bound - 1;
        if (role == DEV_ROLE_COUNTS) {
            value = i == 1 ? 0 : dev_random_below(random, 2 * left / (count - i) + 2);
            left -= value = i == count - 1 ? left : DEV_MIN(value, left);
        } else if (i > 0 && bound > 0) {
            value = dev_random_below(random, bound);
        }
        dev_operand_set(operand, 0, i, (double)value);
    }
}

dev_status_t dev_example_fill(dev_op_t *op, uint64_t seed, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const dev_reference_t *reference;
    dev_random_t random = {seed};
    DEV_TRY(dev_reference_find(op, &reference, err));
    for (unsigned i = 0; i < def->operand_count; i++) {
        const dev_operand_info_t *info = &def->operands[i];
        dev_operand_t *operand = &op->operands[i], memory;
        dev_layout_t layout = operand->layout;
        if (!layout.dtype)
            continue;
        if (operand->strided)
            layout = (dev_layout_t){
                layout.dtype,
                1,
                {(int64_t)(dev_operand_bytes(operand) / dev_row_bytes(layout.dtype, 1))}};
        DEV_TRY(dev_operand_alloc(&layout, &memory, err));
        operand->data = memory.data;
        operand->scales = memory.scales;
        dev_operand_randomize(&memory, &random);
        if (dev_role_is_bounded(info->role))
            draw_bounded(operand, info->role, dev_op_bound(op, info), &random);
    }
    if (reference->draw)
        reference->draw(op, &random);
    return DEV_OK;
}

void dev_example_free(dev_op_t *op)
{
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++)
        dev_operand_free(&op->operands[i]);
}
