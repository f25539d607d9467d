#include "proto/wire/view.h"

#include <inttypes.h>
#include <string.h>

#define SCALES_ALIGNMENT 256 /* within a storage; enough for every vendor's operators */

dev_status_t dev_view_create(const dev_command_t *command, uint64_t storage, dev_view_t *out_view,
                             dev_error_t *err)
{
    dev_layout_t layout;
    DEV_TRY(dev_params_get_layout(command->params[0].integer, command->params + 1, &layout, err));
    size_t data = dev_layout_data_bytes(&layout), scales = dev_layout_scale_bytes(&layout);
    size_t padding = scales ? -data % SCALES_ALIGNMENT : 0;
    static const dev_view_t blank = {.storage = 0};
    *out_view = blank;
    out_view->layout = layout;
    out_view->storage = storage;
    out_view->spans[DEV_SPAN_DATA].size = data;
    out_view->spans[DEV_SPAN_SCALES] = (dev_span_t){data + padding, scales};
    return DEV_OK;
}

size_t dev_view_storage_bytes(const dev_view_t *view)
{
    return view->spans[DEV_SPAN_SCALES].offset + view->spans[DEV_SPAN_SCALES].size;
}

/* Moves the start of a plain view, whose layout and strides have changed, by `offset` bytes. */
static void place(dev_view_t *view, size_t offset)
{
    const dev_operand_t *operand = &view->operand;
    view->spans[DEV_SPAN_DATA].offset += offset;
    view->spans[DEV_SPAN_DATA].size = operand->strided
                                          ? dev_strides_extent(&view->layout, operand->strides)
                                          : dev_layout_data_bytes(&view->layout);
}

static dev_status_t narrow_to_rows(dev_view_t *view, int64_t first, int64_t count, dev_error_t *err)
{
    dev_layout_t *layout = &view->layout;
    uint32_t least_rank = dev_dtype_is_quantized(layout->dtype) ? 2 : 1;
    if (layout->rank < least_rank)
        return dev_fail(err, DEV_ERR_SHAPE, "%s has no rows to pick: it needs rank %" PRIu32,
                        dev_layout_text(layout).text, least_rank);
    if (dev_dtype_is_ordered(layout->dtype) && layout->rank == 2)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "%s has no rows to pick: the order of its columns belongs to all of them",
                        dev_layout_text(layout).text);
    int64_t rows = layout->shape[0];
    if (first < 0 || count < 0 || first > rows || count > rows - first)
        return dev_fail(err, DEV_ERR_RANGE,
                        "%" PRId64 " rows from row %" PRId64 " are not all in %s", count, first,
                        dev_layout_text(layout).text);
    layout->shape[0] = count;
    if (view->operand.strided) {
        view->operand.strided = dev_layout_is_strided(layout, view->operand.strides);
        place(view, count ? dev_row_bytes(layout->dtype, first * view->operand.strides[0]) : 0);
        return DEV_OK;
    }
    for (int i = 0; rows && i < DEV_SPAN_COUNT; i++) {
        size_t stride = view->spans[i].size / (size_t)rows;
        view->spans[i].offset += (size_t)first * stride;
        view->spans[i].size = (size_t)count * stride;
    }
    return DEV_OK;
}

static dev_status_t reshape(dev_view_t *view, const dev_param_t *params, dev_error_t *err)
{
    dev_layout_t *old = &view->layout, layout;
    DEV_TRY(dev_params_get_layout(old->dtype, params, &layout, err));
    DEV_TRY(dev_view_require_dense(view, "the base", err));
    bool quantized = dev_dtype_is_quantized(layout.dtype);
    if (dev_layout_elements(&layout) != dev_layout_elements(old) ||
        (quantized && (dev_layout_columns(&layout) != dev_layout_columns(old) ||
                       dev_layout_rows(&layout) != dev_layout_rows(old) ||
                       dev_layout_scale_bytes(&layout) != dev_layout_scale_bytes(old))))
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
    const dev_quantization_t quantization = dev_dtype_quantization(layout->dtype);
    int64_t *columns = &layout->shape[layout->rank - 1];
    if (part == DEV_SPAN_DATA) {
        *columns = (int64_t)dev_row_bytes(layout->dtype, *columns);
        layout->dtype = quantization.element == DEV_ELEMENT_INT8 ? DEV_INT8 : DEV_UINT8;
    } else if (quantization.ordered) {
        *layout = (dev_layout_t){DEV_UINT8, 1, {(int64_t)view->spans[part].size}};
    } else if (quantization.zero_points) {
        *columns = (int64_t)dev_row_scale_bytes(layout->dtype, *columns);
        layout->dtype = DEV_UINT8;
    } else {
        *columns = quantization.group ? dev_row_groups(&quantization, *columns) : 0;
        layout->rank -= !quantization.group;
        layout->dtype = quantization.scale_dtype;
    }
    view->spans[DEV_SPAN_DATA] = view->spans[part];
    view->spans[DEV_SPAN_SCALES] = (dev_span_t){0, 0};
    return dev_layout_check(layout, err); /* bytes of scales can outnumber the elements */
}

static dev_status_t restride(dev_view_t *view, const dev_command_t *command, dev_error_t *err)
{
    const dev_param_t *params = command->params;
    const dev_layout_t base = view->layout, *layout = &view->layout;
    const dev_span_t span = view->spans[DEV_SPAN_DATA];
    size_t offset = (size_t)params[0].integer;
    int64_t strides[DEV_MAX_RANK];
    DEV_TRY(dev_params_get_layout(params[1].integer, params + 2, &view->layout, err));
    if (dev_dtype_is_quantized(base.dtype) || dev_dtype_is_quantized(layout->dtype))
        return dev_fail(err, DEV_ERR_TYPE,
                        "%s cannot be seen as %s, since scales have no strides: take a view of a "
                        "quantised tensor's rows, elements or scales",
                        dev_layout_text(&base).text, dev_layout_text(layout).text);
    if (command->data_size && command->data_size != layout->rank * sizeof *strides)
        return dev_fail(err, DEV_ERR_INVALID,
                        "the data has %zu bytes, but must have 8 for each stride of %s",
                        command->data_size, dev_layout_text(layout).text);
    DEV_TRY(dev_operand_set_strides(
        &view->operand,
        command->data_size ? memcpy(strides, command->data, command->data_size) : NULL, err));
    place(view, offset);
    size_t size = view->spans[DEV_SPAN_DATA].size, element = dev_row_bytes(layout->dtype, 1);
    if (offset > span.size || size > span.size - offset)
        return dev_fail(err, DEV_ERR_RANGE,
                        "%s reaches over %zu bytes from byte %zu, but its base, %s, over only %zu",
                        dev_operand_text(&view->operand).text, size, offset,
                        dev_layout_text(&base).text, span.size);
    if ((span.offset + offset) % element)
        return dev_fail(err, DEV_ERR_RANGE,
                        "%s would start at byte %zu of its memory, which is no multiple of %zu: "
                        "the offset counts bytes",
                        dev_layout_text(layout).text, span.offset + offset, element);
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
    if (command->code == DEV_CMD_VIEW_STRIDED)
        return restride(out_view, command, err);
    return narrow_to_part(
        out_view, command->code == DEV_CMD_VIEW_ELEMENTS ? DEV_SPAN_DATA : DEV_SPAN_SCALES, err);
}

dev_status_t dev_view_check_writable(const dev_view_t *view, dev_error_t *err)
{
    if (view->operand.strided && dev_footprint_of(&view->operand, view->spans, 0).repeats)
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s may overlap itself, and so cannot be written: each stride must step "
                        "over all that the smaller ones reach",
                        dev_operand_text(&view->operand).text);
    if (!view->read_only)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID,
                    "%s belongs to a module, and so is read-only: copy it to a tensor of your own, "
                    "or load a new state into the module",
                    dev_layout_text(&view->layout).text);
}

dev_status_t dev_view_require_dense(const dev_view_t *view, const char *name, dev_error_t *err)
{
    if (!view->operand.strided)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SHAPE,
                    "%s is %s, but must be dense: use the tensor that it is a view of, or a copy",
                    name, dev_operand_text(&view->operand).text);
}

dev_status_t dev_view_check_range(const dev_view_t *view, uint64_t offset, uint64_t size,
                                  dev_error_t *err)
{
    size_t bytes = view->spans[DEV_SPAN_DATA].size + view->spans[DEV_SPAN_SCALES].size;
    if (view->operand.strided)
        bytes = dev_layout_data_bytes(&view->layout);
    if (offset <= bytes && size <= bytes - offset)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_RANGE,
                    "%" PRIu64 " bytes at offset %" PRIu64 " are not all in %s, which has %zu",
                    size, offset, dev_layout_text(&view->layout).text, bytes);
}

static dev_span_t locate_strided(const dev_view_t *view, size_t offset, size_t size)
{
    const dev_layout_t *layout = &view->layout;
    const int64_t *strides = view->operand.strides;
    int64_t run = 1; /* in elements */
    for (uint32_t i = layout->rank; i-- > 0 && (layout->shape[i] == 1 || strides[i] == run);)
        run *= layout->shape[i];
    size_t run_bytes = dev_row_bytes(layout->dtype, run), into = offset % run_bytes;
    int64_t first = dev_strides_offset(layout, strides, (int64_t)(offset / run_bytes) * run);
    return (dev_span_t){view->spans[DEV_SPAN_DATA].offset + dev_row_bytes(layout->dtype, first) +
                            into,
                        DEV_MIN(size, run_bytes - into)};
}

dev_span_t dev_view_locate(const dev_view_t *view, size_t offset, size_t size)
{
    if (view->operand.strided)
        return locate_strided(view, offset, size);
    const dev_span_t *span = &view->spans[DEV_SPAN_DATA];
    if (offset >= span->size) {
        offset -= span->size;
        span = &view->spans[DEV_SPAN_SCALES];
    }
    return (dev_span_t){span->offset + offset, DEV_MIN(size, span->size - offset)};
}

static bool same_elements(const dev_view_t *a, const dev_view_t *b)
{
    for (int i = 0; i < DEV_SPAN_COUNT; i++)
        if (a->spans[i].size != b->spans[i].size ||
            (a->spans[i].size && a->spans[i].offset != b->spans[i].offset))
            return false;
    if (a->layout.dtype != b->layout.dtype || !dev_layout_same_shape(&a->layout, &b->layout))
        return false;
    for (uint32_t i = 0; i < a->layout.rank; i++)
        if (a->layout.shape[i] > 1 &&
            dev_operand_stride(&a->operand, i) != dev_operand_stride(&b->operand, i))
            return false;
    return true;
}

dev_status_t dev_views_check_overlap(const dev_op_def_t *def, unsigned written,
                                     const dev_view_t *written_view, unsigned other,
                                     const dev_view_t *other_view, dev_error_t *err)
{
    if (!dev_operands_overlap(&written_view->operand, written_view->spans, &other_view->operand,
                              other_view->spans) ||
        (def->operands[written].may_alias >> other & 1 && same_elements(written_view, other_view)))
        return DEV_OK;
    bool strided = written_view->operand.strided || other_view->operand.strided;
    return dev_fail(err, DEV_ERR_INVALID, "%s %s memory with %s: give it its own",
                    def->operands[written].name, strided ? "shares, or may share," : "shares",
                    def->operands[other].name);
}

__attribute__((noinline)) static dev_status_t
check_written(const dev_op_def_t *def, const dev_view_t *const *views, dev_error_t *err)
{
    DEV_FOR_EACH_WRITTEN (i, def, dev_op_inputs_end(def)) {
        if (!views[i])
            continue;
        DEV_TRY(dev_view_check_writable(views[i], err));
        for (unsigned j = 0; j < def->operand_count; j++)
            if (j != i && views[j] && views[j]->storage == views[i]->storage)
                DEV_TRY(dev_views_check_overlap(def, i, views[i], j, views[j], err));
    }
    return DEV_OK;
}

dev_status_t dev_views_make_op(const dev_op_def_t *def, const dev_view_t *const *views,
                               const dev_param_t *params, dev_op_t *out_op, dev_error_t *err)
{
    const dev_view_t *out = views[0];
    const size_t count = def->operand_count;
    /* Most ops write one dense tensor that shares its storage with no other operand. */
    bool plain = !out->read_only && !out->operand.strided && dev_op_inputs_end(def) == count;
    out_op->code = def->code;
    dev_operand_assign(&out_op->out, &out->operand);
    for (size_t i = 1; i < count; i++) {
        if (!views[i]) {
            dev_operand_clear(&out_op->operands[i]);
            continue;
        }
        dev_operand_assign(&out_op->operands[i], &views[i]->operand);
        plain &= views[i]->storage != out->storage;
    }
    memcpy(out_op->params, params, sizeof out_op->params);
    DEV_TRY(dev_op_check(out_op, err));
    out_op->in_place = false;
    if (plain)
        return DEV_OK;
    const unsigned alias = dev_op_first_alias(def);
    out_op->in_place =
        alias && views[alias]->storage == out->storage && same_elements(views[alias], out);
    return check_written(def, views, err);
}
