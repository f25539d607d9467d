#include "proto/ops/operand.h"

#include <inttypes.h>

bool dev_layout_is_strided(const dev_layout_t *layout, const int64_t *strides)
{
    bool strided = false;
    int64_t dense = 1;
    for (uint32_t i = layout->rank; i-- > 0; dense *= layout->shape[i])
        strided |= layout->shape[i] > 1 && strides[i] != dense;
    return strided && dense > 0;
}

size_t dev_strides_extent(const dev_layout_t *layout, const int64_t *strides)
{
    int64_t last = dev_strides_offset(layout, strides, dev_layout_elements(layout) - 1);
    return dev_row_bytes(layout->dtype, last + 1);
}

int64_t dev_strides_offset(const dev_layout_t *layout, const int64_t *strides, int64_t index)
{
    int64_t offset = 0;
    for (uint32_t i = layout->rank; i-- > 0 && index > 0; index /= layout->shape[i])
        offset += index % layout->shape[i] * strides[i];
    return offset;
}

dev_status_t dev_operand_set_strides(dev_operand_t *operand, const int64_t *strides,
                                     dev_error_t *err)
{
    const dev_layout_t *layout = &operand->layout;
    for (uint32_t i = 0; strides && i < layout->rank; i++) {
        int64_t most = DEV_MAX_ELEMENTS / DEV_MAX(layout->shape[i] - 1, 1);
        if (strides[i] < 0 || strides[i] > most)
            return dev_fail(err, DEV_ERR_RANGE,
                            "stride %" PRIu32 " of %s is %" PRId64
                            ", but must be from 0 to %" PRId64,
                            i, dev_layout_text(layout).text, strides[i], most);
        operand->strides[i] = strides[i];
    }
    operand->strided = strides && dev_layout_is_strided(layout, strides);
    if (operand->strided && dev_dtype_is_quantized(layout->dtype))
        return dev_fail(err, DEV_ERR_TYPE, "%s is quantised, and so must be dense",
                        dev_layout_text(layout).text);
    return DEV_OK;
}

int64_t dev_operand_stride(const dev_operand_t *operand, uint32_t dimension)
{
    if (operand->strided)
        return operand->strides[dimension];
    int64_t stride = 1;
    for (uint32_t i = dimension + 1; i < operand->layout.rank; i++)
        stride *= operand->layout.shape[i];
    return stride;
}

int64_t dev_operand_outer_stride(const dev_operand_t *operand, uint32_t end)
{
    int64_t stride = 0, inner = 1;
    for (uint32_t i = end; i-- > 0; inner *= operand->layout.shape[i]) {
        if (operand->layout.shape[i] <= 1)
            continue;
        if (inner == 1)
            stride = dev_operand_stride(operand, i);
        else if (dev_operand_stride(operand, i) != stride * inner)
            return -1;
    }
    return stride;
}

bool dev_operand_broadcast(dev_operand_t *operand, const dev_layout_t *to)
{
    dev_layout_t *layout = &operand->layout;
    if (dev_layout_same_shape(layout, to))
        return true;
    if (layout->rank > to->rank || dev_dtype_is_quantized(layout->dtype))
        return false;
    int64_t strides[DEV_MAX_RANK] = {0};
    for (uint32_t i = 0, at = to->rank - layout->rank; i < layout->rank; i++, at++) {
        if (layout->shape[i] != 1 && layout->shape[i] != to->shape[at])
            return false;
        strides[at] = layout->shape[i] == 1 ? 0 : dev_operand_stride(operand, i);
    }
    *layout = dev_layout_as(layout->dtype, to);
    memcpy(operand->strides, strides, sizeof strides);
    operand->strided = dev_layout_is_strided(layout, strides);
    return true;
}

dev_text_t dev_operand_text(const dev_operand_t *operand)
{
    dev_error_t text;
    dev_error_set(&text, DEV_OK, "%s", dev_layout_text(&operand->layout).text);
    for (uint32_t i = 0, rank = operand->layout.rank; operand->strided && i < rank; i++)
        dev_error_append(&text, "%s%" PRId64 "%s", i ? ", " : " with strides [",
                         operand->strides[i], i + 1 == rank ? "]" : "");
    return dev_text_printable(text.message, strlen(text.message));
}
