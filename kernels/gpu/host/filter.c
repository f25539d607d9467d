#include "kernels/gpu/host/filter.h"

#include <string.h>

#include "kernels/gpu/host/fields.h"

static bool holds(dev_gpu_range_t range, int64_t value)
{
    return value >= range.least && value <= range.most;
}

bool dev_gpu_filter_matches(const dev_gpu_filter_t *filter, const dev_op_t *op)
{
    if (!(filter->ops >> DEV_OP_INDEX(op->code) & filter->a >> op->in[0].layout.dtype &
          filter->b >> op->in[1].layout.dtype & filter->out >> op->out.layout.dtype & 1))
        return false;
    if (!dev_op_def(op->code)->is_matmul)
        return true;
    const dev_matmul_args_t *args = &op->args.matmul;
    int64_t groups = op->code == DEV_OP_GROUPED_MATMUL ? DEV_MAX(args->batch, 1) : 1;
    return holds(filter->transpose_a, args->transpose_a) &&
           holds(filter->transpose_b, args->transpose_b) &&
           holds(filter->m, (args->m + groups - 1) / groups) && holds(filter->n, args->n) &&
           holds(filter->k, args->k);
}

/* Both give 0 for a name that they do not know. */
static uint64_t op_bit(const char *name)
{
    const dev_op_def_t *def = dev_op_named(name);
    return def ? DEV_OP_BIT(def->code) : 0;
}

static uint64_t dtype_bit(const char *name)
{
    return DEV_TYPE(dev_dtype_from_name(name)) & DEV_ALL_TYPES;
}

static dev_status_t parse_set(const json_t *list, const char *key, uint64_t (*bit_of)(const char *),
                              uint64_t *out_set, dev_error_t *err)
{
    if (json_array_size(list) == 0)
        return dev_fail(err, DEV_ERR_INVALID, "%s must be a list of names", key);
    *out_set = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        dev_gpu_name_t name;
        DEV_TRY(dev_gpu_json_name(json_array_get(list, i), key, &name, err));
        uint64_t bit = bit_of(name.text);
        if (!bit)
            return dev_fail(err, DEV_ERR_INVALID, "%s has the unknown name \"%s\"", key, name.text);
        *out_set |= bit;
    }
    return DEV_OK;
}

static dev_status_t parse_types(const json_t *object, const char *key, uint64_t *out_set,
                                dev_error_t *err)
{
    const json_t *list = json_object_get(object, key);
    *out_set = UINT64_MAX;
    return list ? parse_set(list, key, dtype_bit, out_set, err) : DEV_OK;
}

static dev_status_t parse_flag(const json_t *object, const char *key, dev_gpu_range_t *out_range,
                               dev_error_t *err)
{
    const json_t *value = json_object_get(object, key);
    bool flag = false;
    DEV_TRY(dev_gpu_json_flag(value, key, &flag, err));
    *out_range = (dev_gpu_range_t){flag, flag || !value};
    return DEV_OK;
}

static dev_status_t parse_range(const json_t *object, const char *key, dev_gpu_range_t *out_range,
                                dev_error_t *err)
{
    const json_t *pair = json_object_get(object, key);
    *out_range = (dev_gpu_range_t){0, INT64_MAX};
    if (!pair)
        return DEV_OK;
    if (json_array_size(pair) != 2)
        return dev_fail(err, DEV_ERR_INVALID, "%s must be [least, most]", key);
    DEV_TRY(dev_gpu_json_integer(json_array_get(pair, 0), key, *out_range, &out_range->least, err));
    return dev_gpu_json_integer(json_array_get(pair, 1), key, *out_range, &out_range->most, err);
}

dev_status_t dev_gpu_filter_parse(const json_t *object, dev_gpu_filter_t *out_filter,
                                  dev_error_t *err)
{
    DEV_TRY(parse_set(json_object_get(object, "ops"), "ops", op_bit, &out_filter->ops, err));
    DEV_TRY(parse_types(object, "a", &out_filter->a, err));
    DEV_TRY(parse_types(object, "b", &out_filter->b, err));
    DEV_TRY(parse_types(object, "out", &out_filter->out, err));
    DEV_TRY(parse_flag(object, "transpose_a", &out_filter->transpose_a, err));
    DEV_TRY(parse_flag(object, "transpose_b", &out_filter->transpose_b, err));
    DEV_TRY(parse_range(object, "m", &out_filter->m, err));
    DEV_TRY(parse_range(object, "n", &out_filter->n, err));
    return parse_range(object, "k", &out_filter->k, err);
}
