#include "proto/ops/view.h"

#include <inttypes.h>
#include <string.h>

#define SCALES_ALIGNMENT 256 /* within a storage; enough for every vendor's operators */

dev_status_t dev_view_create(const dev_command_t *command, uint64_t storage, dev_view_t *out_view,
                             dev_error_t *err)
{
    int64_t dtype = command->params[0].integer;
    if (dtype < 1 || dtype >= DEV_DTYPE_END)
        return dev_fail(err, DEV_ERR_TYPE, "%" PRId64 " is not a type: they are numbered 1 to %d",
                        dtype, DEV_DTYPE_END - 1);
    dev_layout_t layout;
    DEV_TRY(dev_params_get_layout((dev_dtype_t)dtype, command->params + 1, &layout, err));
    size_t data = dev_layout_data_bytes(&layout), scales = dev_layout_scale_bytes(&layout);
    size_t padding = scales ? -data % SCALES_ALIGNMENT : 0;
    *out_view = (dev_view_t){layout, storage, {{0, data}, {data + padding, scales}}, false};
    return DEV_OK;
}

size_t dev_view_storage_bytes(const dev_view_t *view)
{
    return view->spans[DEV_SPAN_SCALES].offset + view->spans[DEV_SPAN_SCALES].size;
}

static dev_status_t narrow_to_rows(dev_view_t *view, int64_t first, int64_t count, dev_error_t *err)
{
    dev_layout_t *layout = &view->layout;
    uint32_t least_rank = dev_dtype_is_quantized(layout->dtype) ? 2 : 1;
    if (layout->rank < least_rank)
        return dev_fail(err, DEV_ERR_SHAPE, "%s has no rows to pick: it needs rank %" PRIu32,
                        dev_layout_text(layout).text, least_rank);
    int64_t rows = layout->shape[0];
    if (first < 0 || count < 0 || first > rows || count > rows - first)
        return dev_fail(err, DEV_ERR_RANGE,
                        "%" PRId64 " rows from row %" PRId64 " are not all in %s", count, first,
                        dev_layout_text(layout).text);
    for (int i = 0; rows && i < DEV_SPAN_COUNT; i++) {
        size_t stride = view->spans[i].size / (size_t)rows;
        view->spans[i].offset += (size_t)first * stride;
        view->spans[i].size = (size_t)count * stride;
    }
    layout->shape[0] = count;
    return DEV_OK;
}

static dev_status_t reshape(dev_view_t *view, const dev_param_t *params, dev_error_t *err)
{
    dev_layout_t *old = &view->layout, layout;
    DEV_TRY(dev_params_get_layout(old->dtype, params, &layout, err));
    bool quantized = dev_dtype_is_quantized(layout.dtype);
    if (dev_layout_elements(&layout) != dev_layout_elements(old) ||
        (quantized && (dev_layout_columns(&layout) != dev_layout_columns(old) ||
                       dev_layout_rows(&layout) != dev_layout_rows(old))))
        return dev_fail(err, DEV_ERR_SHAPE, "%s cannot be seen as %s: the %s differ",
                        dev_layout_text(old).text, dev_layout_text(&layout).text,
                        quantized ? "rows, which the scales belong to," : "numbers of elements");
    *old = layout;
    return DEV_OK;
}

static dev_status_t narrow_to_part(dev_view_t *view, int part, dev_error_t *err)
{
    dev_layout_t *layout = &view->layout;
    if (!dev_dtype_is_quantized(layout->dtype))
        return dev_fail(err, DEV_ERR_TYPE, "%s is not quantised, so it has no such part",
                        dev_layout_text(layout).text);
    int64_t *columns = &layout->shape[layout->rank - 1];
    if (dev_dtype_is_mx(layout->dtype)) {
        *columns = (int64_t)(part == DEV_SPAN_DATA ? dev_row_bytes(layout->dtype, *columns)
                                                   : dev_row_scale_bytes(layout->dtype, *columns));
        layout->dtype = DEV_UINT8;
    } else if (part == DEV_SPAN_DATA) {
        layout->dtype = DEV_INT8;
    } else {
        *columns = 0;
        layout->rank--;
        layout->dtype = DEV_F32;
    }
    view->spans[DEV_SPAN_DATA] = view->spans[part];
    view->spans[DEV_SPAN_SCALES] = (dev_span_t){0, 0};
    return DEV_OK;
}

dev_status_t dev_view_derive(const dev_view_t *base, const dev_command_t *command,
                             dev_view_t *out_view, dev_error_t *err)
{
    const dev_param_t *params = command->params;
    *out_view = *base;
    if (command->code == DEV_CMD_VIEW_ROWS)
        return narrow_to_rows(out_view, params[0].integer, params[1].integer, err);
    if (command->code == DEV_CMD_VIEW_SHAPE)
        return reshape(out_view, params, err);
    return narrow_to_part(
        out_view, command->code == DEV_CMD_VIEW_ELEMENTS ? DEV_SPAN_DATA : DEV_SPAN_SCALES, err);
}

dev_status_t dev_view_check_writable(const dev_view_t *view, dev_error_t *err)
{
    if (!view->read_only)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID,
                    "%s belongs to a module, and so is read-only: copy it to a tensor of your own, "
                    "or load a new state into the module",
                    dev_layout_text(&view->layout).text);
}

dev_status_t dev_view_check_range(const dev_view_t *view, uint64_t offset, uint64_t size,
                                  dev_error_t *err)
{
    size_t bytes = view->spans[DEV_SPAN_DATA].size + view->spans[DEV_SPAN_SCALES].size;
    if (offset <= bytes && size <= bytes - offset)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_RANGE,
                    "%" PRIu64 " bytes at offset %" PRIu64 " are not all in %s, which has %zu",
                    size, offset, dev_layout_text(&view->layout).text, bytes);
}

dev_span_t dev_view_locate(const dev_view_t *view, size_t offset, size_t size)
{
    const dev_span_t *span = &view->spans[DEV_SPAN_DATA];
    if (offset >= span->size) {
        offset -= span->size;
        span = &view->spans[DEV_SPAN_SCALES];
    }
    return (dev_span_t){span->offset + offset, DEV_MIN(size, span->size - offset)};
}

static bool views_overlap(const dev_view_t *a, const dev_view_t *b)
{
    for (int i = 0; i < DEV_SPAN_COUNT; i++)
        for (int j = 0; j < DEV_SPAN_COUNT; j++)
            if (dev_spans_overlap(a->spans[i], b->spans[j]))
                return true;
    return false;
}

static bool same_elements(const dev_view_t *a, const dev_view_t *b)
{
    for (int i = 0; i < DEV_SPAN_COUNT; i++)
        if (a->spans[i].size != b->spans[i].size ||
            (a->spans[i].size && a->spans[i].offset != b->spans[i].offset))
            return false;
    return a->layout.dtype == b->layout.dtype;
}

dev_status_t dev_views_check_overlap(dev_opcode_t code, int input, const dev_view_t *in,
                                     const dev_view_t *out, dev_error_t *err)
{
    const dev_op_info_t *info = dev_op_info(code);
    if (!views_overlap(in, out) || (input == 0 && info->in_place && same_elements(in, out)))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID, "out shares memory with %s: give it its own",
                    info->inputs[input]);
}

/* Field by field: for a compound literal gcc zeroes a temporary, fills it, and copies that. */
static void set_operand(dev_operand_t *operand, const dev_view_t *view)
{
    operand->layout = view->layout;
    operand->data = operand->scales = NULL;
}

dev_status_t dev_views_make_op(const dev_command_t *command, const dev_view_t *out,
                               const dev_view_t *const inputs[DEV_MAX_INPUTS],
                               const dev_caps_t *caps, dev_op_t *out_op, dev_error_t *err)
{
    static const dev_view_t absent = {.storage = 0};
    out_op->code = (dev_opcode_t)command->code;
    set_operand(&out_op->out, out);
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        set_operand(&out_op->in[i], inputs[i] ? inputs[i] : &absent);
    memcpy(out_op->params, command->params, sizeof out_op->params);
    DEV_TRY(dev_op_check(out_op, err));
    DEV_TRY(dev_view_check_writable(out, err));

    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        if (inputs[i] && inputs[i]->storage == out->storage)
            DEV_TRY(dev_views_check_overlap(out_op->code, i, inputs[i], out, err));
    return dev_caps_check(caps, out_op, err);
}
