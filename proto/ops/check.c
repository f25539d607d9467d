/* The checks that every op gets from its description. */
#include <inttypes.h>

#include "proto/ops/op.h"

dev_status_t dev_require_rank(const dev_layout_t *layout, const char *name, uint32_t rank,
                              dev_error_t *err)
{
    if (layout->rank == rank)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SHAPE, "%s is %s, but must have rank %" PRIu32, name,
                    dev_layout_text(layout).text, rank);
}

dev_status_t dev_require_shape(const dev_layout_t *layout, const char *name,
                               const dev_layout_t *wanted, dev_error_t *err)
{
    if (dev_layout_same_shape(layout, wanted))
        return DEV_OK;
    dev_layout_t right = dev_layout_as(layout->dtype, wanted);
    return dev_fail(err, DEV_ERR_SHAPE, "%s is %s, but must be %s", name,
                    dev_layout_text(layout).text, dev_layout_text(&right).text);
}

dev_status_t dev_require_dimension(const dev_layout_t *layout, const char *name, int64_t number,
                                   uint32_t *out_dimension, dev_error_t *err)
{
    const int64_t rank = layout->rank;
    if (number < -rank || number >= rank)
        return dev_fail(err, DEV_ERR_SHAPE, "%s is %s, which has no dimension %" PRId64, name,
                        dev_layout_text(layout).text, number);
    *out_dimension = (uint32_t)(number < 0 ? number + rank : number);
    return DEV_OK;
}

__attribute__((cold, noinline)) static dev_status_t
refuse_dtype(const dev_layout_t *layout, const char *name, uint64_t dtypes, dev_error_t *err)
{
    dev_error_set(err, DEV_ERR_TYPE, "%s is %s, but must be ", name, dev_layout_text(layout).text);
    while (dtypes) {
        dev_dtype_t dtype = (dev_dtype_t)__builtin_ctzll(dtypes);
        dtypes &= dtypes - 1;
        const char *separator = !dtypes ? "" : dtypes & (dtypes - 1) ? ", " : " or ";
        dev_error_append(err, "%s%s", dev_dtype_name(dtype), separator);
    }
    return DEV_ERR_TYPE;
}

dev_status_t dev_require_dtype(const dev_layout_t *layout, const char *name, uint64_t dtypes,
                               dev_error_t *err)
{
    return dtypes & DEV_TYPE(layout->dtype) ? DEV_OK : refuse_dtype(layout, name, dtypes, err);
}

/* Whether the elements along that dimension, counted from the end, are next to each other. */
static bool is_contiguous(const dev_operand_t *operand, uint32_t from_end)
{
    uint32_t rank = operand->layout.rank;
    return from_end <= rank &&
           (operand->layout.shape[rank - from_end] == 1 || operand->strides[rank - from_end] == 1);
}

__attribute__((noinline)) static dev_status_t
check_strides(const dev_operand_info_t *info, const dev_operand_t *operand, dev_error_t *err)
{
    static const char *const wanted[] = {
        [DEV_STRIDES_DENSE] = "be dense",
        [DEV_STRIDES_ROWS] = "have a last stride of 1",
        [DEV_STRIDES_MATRIX] = "have a stride of 1 in one of its last two dimensions",
    };
    if (info->strides == DEV_STRIDES_ANY ||
        (info->strides != DEV_STRIDES_DENSE && is_contiguous(operand, 1)) ||
        (info->strides == DEV_STRIDES_MATRIX && is_contiguous(operand, 2)))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SHAPE, "%s is %s, but must %s: %s", info->name,
                    dev_operand_text(operand).text, wanted[info->strides],
                    dev_role_writes(info->role) ? "use a dense tensor, and copy that into the view"
                                                : "copy it into a dense tensor first");
}

__attribute__((cold, noinline)) static dev_status_t
refuse_other_type(const dev_op_def_t *def, const dev_op_t *op, unsigned number, dev_error_t *err)
{
    const unsigned other = def->operands[number].type_of;
    return dev_fail(err, DEV_ERR_TYPE, "%s is %s and %s is %s, but they must have one type",
                    def->operands[other].name, dev_layout_text(&op->operands[other].layout).text,
                    def->operands[number].name, dev_layout_text(&op->operands[number].layout).text);
}

static inline dev_status_t check_operand(const dev_op_def_t *def, const dev_op_t *op,
                                         unsigned number, dev_error_t *err)
{
    const dev_operand_info_t *info = &def->operands[number];
    const dev_operand_t *operand = &op->operands[number];
    if (info->dtypes & DEV_TYPE(operand->layout.dtype)) {
        if (info->type_of && operand->layout.dtype != op->operands[info->type_of].layout.dtype)
            return refuse_other_type(def, op, number, err);
        return operand->strided ? check_strides(info, operand, err) : DEV_OK;
    }
    if (operand->layout.dtype)
        return refuse_dtype(&operand->layout, info->name, info->dtypes, err);
    return info->optional ? DEV_OK : dev_fail(err, DEV_ERR_HANDLE, "%s is missing", info->name);
}

static dev_status_t check_param(const dev_param_info_t *info, double value, dev_error_t *err)
{
    if ((value >= info->least && value <= info->most) || (info->least == 0 && info->most == 0))
        return DEV_OK;
    dev_error_set(err, DEV_ERR_INVALID, "%s is %.9g, but must be from %.9g to %.9g", info->name,
                  value, info->least, info->most);
    for (const char *const *choice = info->choices; choice && *choice; choice++)
        dev_error_append(err, "%s%s", choice == info->choices ? ": " : ", ", *choice);
    return DEV_ERR_INVALID;
}

/* Checks the inputs and the parameters, and gives the layouts that the written operands must have.
 */
static inline __attribute__((always_inline)) dev_status_t infer(const dev_op_def_t *def,
                                                                unsigned inputs_end, dev_op_t *op,
                                                                dev_layout_t *out, dev_error_t *err)
{
    for (unsigned i = 1; i < inputs_end; i++)
        DEV_TRY(check_operand(def, op, i, err));
    out[0] = op->out.layout;
    for (unsigned i = inputs_end; i < def->operand_count; i++) {
        out[i] = op->operands[i].layout;
        if (def->operands[i].role == DEV_ROLE_UPDATED)
            DEV_TRY(check_operand(def, op, i, err));
    }
    for (unsigned i = 0; i < def->param_count; i++)
        if (op->params[i].integer)
            DEV_TRY(check_param(&def->params[i], dev_op_value(op, i), err));
    return def->infer(op, out, err);
}

dev_status_t dev_op_check(dev_op_t *op, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    if (!def)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%u is not an op", (unsigned)op->code);
    const unsigned inputs_end = dev_op_inputs_end(def);
    dev_layout_t wanted[DEV_MAX_OPERANDS];
    DEV_TRY(infer(def, inputs_end, op, wanted, err));
    DEV_FOR_EACH_WRITTEN (i, def, inputs_end) {
        const dev_operand_info_t *info = &def->operands[i];
        const dev_layout_t *given = &op->operands[i].layout;
        DEV_TRY(check_operand(def, op, i, err));
        if (given->dtype && given->dtype != wanted[i].dtype)
            return refuse_dtype(given, info->name, DEV_TYPE(wanted[i].dtype), err);
        if (given->dtype && !dev_layout_same_shape(given, &wanted[i]))
            return dev_require_shape(given, info->name, &wanted[i], err);
    }
    return DEV_OK;
}

dev_status_t dev_op_complete(dev_op_t *op, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    dev_layout_t wanted[DEV_MAX_OPERANDS];
    DEV_TRY(infer(def, dev_op_inputs_end(def), op, wanted, err));
    for (unsigned i = 0; i < def->operand_count; i++) {
        dev_layout_t *layout = &op->operands[i].layout;
        if (def->operands[i].role != DEV_ROLE_WRITTEN ||
            (def->operands[i].optional && !wanted[i].dtype)) /* these inputs give no such output */
            continue;
        DEV_TRY(dev_layout_check(&wanted[i], err));
        /* A type that the caller chose stays, for the check to refuse if it is wrong. */
        *layout = dev_layout_as(dev_dtype_or(layout, wanted[i].dtype), &wanted[i]);
    }
    return dev_op_check(op, err);
}
