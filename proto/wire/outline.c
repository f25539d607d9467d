#include "proto/wire/outline.h"

#include <stdlib.h>
#include <string.h>

void dev_outline_destroy(dev_outline_t *outline)
{
    while (outline->op_count)
        dev_outline_remove_last(outline);
    free(outline->ops);
    free(outline->parameters);
    *outline = (dev_outline_t){.ops = NULL};
}

static dev_status_t reserve(dev_outline_t *outline, dev_error_t *err)
{
    if (outline->op_count < outline->capacity)
        return DEV_OK;
    if (outline->op_count == DEV_MAX_GRAPH_OPS)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "the graph has %d ops, which is the limit: record the rest as another",
                        DEV_MAX_GRAPH_OPS);
    size_t capacity = DEV_MAX(2 * outline->capacity, 1);
    dev_outline_op_t *ops = realloc(outline->ops, capacity * sizeof *ops);
    if (!ops)
        return dev_out_of_memory(err);
    outline->ops = ops;
    outline->capacity = capacity;
    return DEV_OK;
}

dev_status_t dev_outline_add(dev_outline_t *outline, const dev_op_t *op,
                             const dev_view_t *const *views, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    DEV_TRY(reserve(outline, err));
    dev_outline_operand_t *operands = calloc(def->operand_count, sizeof *operands);
    if (!operands)
        return dev_out_of_memory(err);
    for (unsigned i = 0; i < def->operand_count; i++) {
        if (views[i])
            operands[i].view = *views[i];
        dev_operand_assign(&operands[i].view.operand, &op->operands[i]);
    }
    outline->ops[outline->op_count++] =
        (dev_outline_op_t){def, operands, dev_op_inputs_end(def), 0};
    return DEV_OK;
}

void dev_outline_remove_last(dev_outline_t *outline)
{
    free(outline->ops[--outline->op_count].operands);
}

static dev_status_t blame(const dev_outline_t *outline, size_t index, dev_error_t *err)
{
    return dev_error_prefix(err, "op %zu, %s: ", index + 1, outline->ops[index].def->name);
}

/* ---- Parameters ---- */

/* One span of a parameter. Sorted, these find an operand's parameter by bisection. */
typedef struct {
    uint64_t storage;
    dev_span_t span;
    uint16_t parameter; /* from 1 */
    uint8_t part;
} extent_t;

typedef struct {
    extent_t *all;
    size_t count;
} extents_t;

static int by_start(const void *left, const void *right)
{
    const extent_t *a = left, *b = right;
    if (a->storage != b->storage)
        return a->storage < b->storage ? -1 : 1;
    return (a->span.offset > b->span.offset) - (a->span.offset < b->span.offset);
}

static int by_overlap(const void *left, const void *right)
{
    const extent_t *a = left, *b = right;
    return a->storage == b->storage && dev_spans_overlap(a->span, b->span) ? 0 : by_start(a, b);
}

/* The client cannot tell a module's storages apart, and leaves those parameters to the worker. */
static dev_status_t list_extents(const dev_outline_t *outline, extents_t *extents, dev_error_t *err)
{
    for (size_t i = 0; i < outline->parameter_count; i++) {
        const dev_view_t *view = &outline->parameters[i].view;
        if (dev_view_require_dense(view, "it", err) != DEV_OK)
            return dev_error_prefix(err, "parameters[%zu]: ", i);
        for (uint8_t part = 0; view->storage && part < DEV_SPAN_COUNT; part++)
            if (view->spans[part].size)
                extents->all[extents->count++] =
                    (extent_t){view->storage, view->spans[part], (uint16_t)(i + 1), part};
    }
    qsort(extents->all, extents->count, sizeof *extents->all, by_start);
    for (size_t i = 1; i < extents->count; i++) {
        const extent_t *a = &extents->all[i - 1], *b = a + 1;
        if (by_overlap(a, b) == 0)
            return dev_fail(err, DEV_ERR_INVALID,
                            "parameters[%d] and parameters[%d] share memory: list one tensor that "
                            "holds both, and views of it follow",
                            DEV_MIN(a->parameter, b->parameter) - 1,
                            DEV_MAX(a->parameter, b->parameter) - 1);
    }
    return DEV_OK;
}

static dev_status_t match(const extents_t *extents, dev_outline_operand_t *place, const char *name,
                          dev_error_t *err)
{
    bool strays = false;
    for (int i = 0; i < DEV_SPAN_COUNT; i++) {
        dev_span_t *span = &place->view.spans[i];
        if (!span->size) {
            span->offset = 0;
            continue;
        }
        extent_t key = {.storage = place->view.storage, .span = *span};
        const extent_t *home = bsearch(&key, extents->all, extents->count, sizeof key, by_overlap);
        if (!home) {
            strays = true;
            continue;
        }
        strays |= span->offset < home->span.offset ||
                  span->offset + span->size > home->span.offset + home->span.size ||
                  (place->parameter && place->parameter != home->parameter);
        place->parameter = home->parameter;
        place->parts[i] = home->part;
        span->offset -= home->span.offset;
    }
    if (place->parameter && strays)
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s lies partly in parameters[%d], and partly outside it: make the whole "
                        "tensor the parameter",
                        name, place->parameter - 1);
    return DEV_OK;
}

static dev_status_t match_all(dev_outline_t *outline, const extents_t *extents, dev_error_t *err)
{
    for (size_t at = 0; at < outline->op_count; at++) {
        dev_outline_op_t *op = &outline->ops[at];
        for (unsigned i = 0; i < op->def->operand_count; i++) {
            dev_outline_operand_t *operand = &op->operands[i];
            if (match(extents, operand, op->def->operands[i].name, err) != DEV_OK)
                return blame(outline, at, err);
            if (!operand->parameter)
                continue;
            dev_parameter_t *parameter = &outline->parameters[operand->parameter - 1];
            size_t element = dev_row_bytes(operand->view.layout.dtype, 1);
            parameter->written |= dev_role_writes(op->def->operands[i].role);
            parameter->misalignment[operand->parts[DEV_SPAN_DATA]] |= element - 1;
            op->in_parameters |= 1U << i;
        }
    }
    return DEV_OK;
}

dev_status_t dev_outline_check_parameter_count(size_t count, dev_error_t *err)
{
    if (count <= DEV_MAX_GRAPH_PARAMETERS)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_LIMIT, "%zu parameters are more than the limit of %d", count,
                    DEV_MAX_GRAPH_PARAMETERS);
}

dev_status_t dev_outline_close(dev_outline_t *outline, const dev_view_t *const *parameters,
                               size_t count, dev_error_t *err)
{
    if (count == 0)
        return DEV_OK;
    outline->parameters = calloc(count, sizeof *outline->parameters);
    extents_t extents = {calloc(DEV_SPAN_COUNT * count, sizeof *extents.all), 0};
    if (!outline->parameters || !extents.all) {
        free(extents.all);
        return dev_out_of_memory(err);
    }
    outline->parameter_count = count;
    for (size_t i = 0; i < count; i++)
        outline->parameters[i].view = *parameters[i];
    dev_status_t status = list_extents(outline, &extents, err);
    if (status == DEV_OK)
        status = match_all(outline, &extents, err);
    free(extents.all);
    return status;
}

/* ---- Arguments ---- */

dev_status_t dev_outline_check_argument_count(const dev_outline_t *outline, size_t count,
                                              dev_error_t *err)
{
    if (count == 0 || count == outline->parameter_count)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID,
                    "%zu arguments came for %zu parameters: give one for each, or none", count,
                    outline->parameter_count);
}

dev_status_t dev_outline_check_argument(const dev_parameter_t *parameter,
                                        const dev_view_t *argument, dev_error_t *err)
{
    const dev_layout_t *wanted = &parameter->view.layout, *given = &argument->layout;
    if (given->dtype != wanted->dtype || !dev_layout_same_shape(given, wanted))
        return dev_fail(err, given->dtype != wanted->dtype ? DEV_ERR_TYPE : DEV_ERR_SHAPE,
                        "it is %s, but its parameter is %s", dev_layout_text(given).text,
                        dev_layout_text(wanted).text);
    DEV_TRY(dev_view_require_dense(argument, "it", err));
    for (int i = 0; i < DEV_SPAN_COUNT; i++) {
        size_t moved = argument->spans[i].offset - parameter->view.spans[i].offset;
        if (moved & parameter->misalignment[i])
            return dev_fail(err, DEV_ERR_RANGE,
                            "the graph sees a part of it as elements of %zu bytes, which would not "
                            "be aligned: give a tensor of its own",
                            parameter->misalignment[i] + 1);
    }
    return parameter->written ? dev_view_check_writable(argument, err) : DEV_OK;
}

static uint64_t storage_of(const dev_outline_operand_t *operand, const dev_view_t *const *arguments)
{
    return operand->parameter ? arguments[operand->parameter - 1]->storage : operand->view.storage;
}

__attribute__((noinline)) static dev_status_t check_pair(const dev_outline_op_t *op,
                                                         unsigned written, unsigned other,
                                                         const dev_view_t *const *arguments,
                                                         dev_error_t *err)
{
    dev_view_t written_view = op->operands[written].view, other_view = op->operands[other].view;
    dev_outline_locate(&op->operands[written], arguments, written_view.spans);
    dev_outline_locate(&op->operands[other], arguments, other_view.spans);
    return dev_views_check_overlap(op->def, written, &written_view, other, &other_view, err);
}

/* Two operands that are in no parameter, or in the same one, were checked when recorded. */
static dev_status_t check_overlaps(const dev_outline_op_t *op, const dev_view_t *const *arguments,
                                   dev_error_t *err)
{
    DEV_FOR_EACH_WRITTEN (i, op->def, op->inputs_end) {
        const dev_outline_operand_t *out = &op->operands[i];
        uint64_t storage = storage_of(out, arguments);
        unsigned others = out->parameter ? (1U << op->def->operand_count) - 1 : op->in_parameters;
        for (; others; others &= others - 1) {
            unsigned j = (unsigned)__builtin_ctz(others);
            if (storage_of(&op->operands[j], arguments) == storage &&
                op->operands[j].parameter != out->parameter)
                DEV_TRY(check_pair(op, i, j, arguments, err));
        }
    }
    return DEV_OK;
}

dev_status_t dev_outline_check(const dev_outline_t *outline, const dev_view_t *const *arguments,
                               dev_error_t *err)
{
    for (size_t i = 0; i < outline->parameter_count; i++)
        if (dev_outline_check_argument(&outline->parameters[i], arguments[i], err) != DEV_OK)
            return dev_error_prefix(err, "arguments[%zu]: ", i);
    for (size_t at = 0; at < outline->op_count; at++)
        if (outline->ops[at].in_parameters &&
            check_overlaps(&outline->ops[at], arguments, err) != DEV_OK)
            return blame(outline, at, err);
    return DEV_OK;
}
