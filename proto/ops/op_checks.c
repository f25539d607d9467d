#include "proto/ops/op_checks.h"

#include <inttypes.h>

dev_status_t dev_require_float(const dev_layout_t *layout, const char *name, dev_error_t *err)
{
    if (dev_dtype_is_float(layout->dtype))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_TYPE, "%s is %s, but must be f32, f16 or bf16", name,
                    dev_layout_text(layout).text);
}

dev_status_t dev_require_index(const dev_layout_t *layout, const char *name, dev_error_t *err)
{
    if (layout->dtype == DEV_INT32 || layout->dtype == DEV_INT64)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_TYPE, "%s is %s, but must be int32 or int64", name,
                    dev_layout_text(layout).text);
}

dev_status_t dev_require_rank(const dev_layout_t *layout, const char *name, uint32_t rank,
                              dev_error_t *err)
{
    if (layout->rank == rank)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SHAPE, "%s is %s, but must have rank %" PRIu32, name,
                    dev_layout_text(layout).text, rank);
}

dev_status_t dev_require_choice(dev_param_t param, const char *name, int64_t last, dev_error_t *err)
{
    if (param.integer >= 0 && param.integer <= last)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID, "%s is %" PRId64 ", but must be from 0 to %" PRId64, name,
                    param.integer, last);
}

dev_status_t dev_require_shape(const dev_layout_t *layout, const char *name, dev_layout_t wanted,
                               dev_error_t *err)
{
    if (dev_layout_same_shape(layout, &wanted))
        return DEV_OK;
    wanted.dtype = layout->dtype;
    return dev_fail(err, DEV_ERR_SHAPE, "%s is %s, but must be %s", name,
                    dev_layout_text(layout).text, dev_layout_text(&wanted).text);
}
