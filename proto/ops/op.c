/* Finding and describing ops, and their cost. */
#include "proto/ops/op.h"

#include <stdio.h>

#define CACHE_LINE 64

const dev_op_def_t *dev_op_next(const dev_op_def_t *op)
{
    for (unsigned index = op ? DEV_OP_INDEX(op->code) + 1 : 0; index < DEV_MAX_OPS; index++)
        if (dev_op_list[index])
            return dev_op_list[index];
    return NULL;
}

const dev_op_def_t *dev_op_named(const char *name)
{
    DEV_FOR_EACH_OP (def)
        if (strcmp(def->name, name) == 0)
            return def;
    return NULL;
}

const char *dev_op_name(const dev_op_def_t *op)
{
    return op ? op->name : NULL;
}

const char *dev_op_summary(const dev_op_def_t *op)
{
    return op ? op->summary : NULL;
}

const dev_operand_info_t *dev_op_operand(const dev_op_def_t *op, size_t number)
{
    return op && number < op->operand_count ? &op->operands[number] : NULL;
}

const dev_param_info_t *dev_op_param(const dev_op_def_t *op, size_t number)
{
    return op && number < op->param_count ? &op->params[number] : NULL;
}

dev_op_names_t dev_op_set_names(dev_op_set_t set, const char *separator)
{
    dev_op_names_t names = {""};
    DEV_FOR_EACH_OP (def) {
        size_t used = strlen(names.text);
        if (set & DEV_OP_BIT(def->code))
            snprintf(names.text + used, sizeof names.text - used, "%s%s", used ? separator : "",
                     def->name);
    }
    return names;
}

double dev_op_value(const dev_op_t *op, unsigned number)
{
    const dev_param_info_t *info = &dev_op_def(op->code)->params[number];
    dev_param_t param = op->params[number];
    double value = info->kind == DEV_PARAM_REAL ? param.real : (double)param.integer;
    return value == 0 && info->usual != 0 ? info->usual : value;
}

/* Of an operand that bounds indices, only the entries that those can pick are touched. Returns the
 * number of indices. */
static double count_picked(const dev_op_t *op, const dev_op_def_t *def, double *bytes)
{
    double indices = 0;
    for (unsigned i = 1; i < def->operand_count; i++) {
        const dev_operand_info_t *info = &def->operands[i];
        if (info->role != DEV_ROLE_INDICES || !op->operands[i].layout.dtype)
            continue;
        int64_t picked = dev_layout_elements(&op->operands[i].layout);
        if (picked < dev_op_bound(op, info))
            bytes[info->bound_operand] *= (double)picked / (double)dev_op_bound(op, info);
        indices += (double)picked;
    }
    return indices;
}

/* How many pieces those bytes of a strided operand are in, if each is less than a cache line. */
static double count_short_runs(const dev_operand_t *operand, double bytes)
{
    int64_t run = dev_dtype_bits(operand->layout.dtype) / 8;
    for (uint32_t i = 0; i < operand->layout.rank; i++)
        run *= operand->strides[i] <= 1 ? operand->layout.shape[i] : 1;
    return run < CACHE_LINE ? bytes / (double)run : 0;
}

dev_cost_t dev_op_cost(const dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const size_t count = def->operand_count;
    double bytes[DEV_MAX_OPERANDS];
    uint64_t dtypes = 0;
    for (size_t i = 0; i < count; i++) {
        const dev_layout_t *layout = &op->operands[i].layout;
        int64_t bits = dev_dtype_bits(layout->dtype);
        for (size_t d = bits ? layout->rank : 0; d-- > 0;)
            bits *= layout->shape[d];
        bytes[i] = (double)(bits >> 3);
        dtypes |= DEV_TYPE(layout->dtype);
    }
    for (size_t i = 0; dtypes & DEV_QUANTIZED_TYPES && i < count; i++)
        if (dev_dtype_is_quantized(op->operands[i].layout.dtype))
            bytes[i] += (double)dev_layout_scale_bytes(&op->operands[i].layout);
    dev_cost_t cost = {0};
    if (dtypes & DEV_INDEX_TYPES)
        cost.misses += count_picked(op, def, bytes);
    if (def->cost)
        cost.multiply_adds = def->cost(op, bytes);
    for (size_t i = 0; i < count; i++) {
        cost.bytes += bytes[i];
        if (op->operands[i].strided)
            cost.misses += count_short_runs(&op->operands[i], bytes[i]);
    }
    return cost;
}
