#include "server/worker/graph/graph.h"

#include <stdlib.h>
#include <string.h>

_Static_assert((int)JOB_OUT == (int)DEV_PLACE_OUT, "an outline and a job number operands alike");

/* What is charged stays so until the graph is destroyed. */
static dev_status_t charge(graph_t *graph, size_t bytes, dev_error_t *err)
{
    DEV_TRY(account_check(graph->account, RESOURCE_HOST_MEMORY, bytes, err));
    account_charge(graph->account, RESOURCE_HOST_MEMORY, (int64_t)bytes);
    graph->host_bytes += bytes;
    return DEV_OK;
}

dev_status_t graph_create(account_t *account, graph_t **out_graph, dev_error_t *err)
{
    if (!(*out_graph = calloc(1, sizeof(graph_t))))
        return dev_out_of_memory(err);
    (*out_graph)->account = account;
    return DEV_OK;
}

void graph_destroy(graph_t **graph)
{
    graph_t *ended = *graph;
    if (!ended)
        return;
    for (size_t at = 0; at < ended->outline.op_count; at++)
        for (int i = 0; i < JOB_TENSORS; i++)
            storage_release(&ended->ops[at].storages[i]);
    for (size_t i = 0; ended->parameters && i < ended->outline.parameter_count; i++)
        storage_release(&ended->parameters[i]);
    account_charge(ended->account, RESOURCE_HOST_MEMORY, -(int64_t)ended->host_bytes);
    dev_outline_destroy(&ended->outline);
    free(ended->parameters);
    free(ended->ops);
    free(ended);
    *graph = NULL;
}

dev_status_t graph_add(graph_t *graph, const dev_op_t *op, tensor_t *const tensors[JOB_TENSORS],
                       dev_error_t *err)
{
    dev_outline_t *outline = &graph->outline;
    DEV_TRY(charge(graph, sizeof(graph_op_t) + sizeof(dev_outline_op_t), err));
    DEV_TRY(dev_outline_reserve(outline, err));
    if (graph->capacity < outline->capacity) {
        graph_op_t *ops = realloc(graph->ops, outline->capacity * sizeof *ops);
        if (!ops)
            return dev_out_of_memory(err);
        graph->ops = ops;
        graph->capacity = outline->capacity;
    }
    graph_op_t *added = &graph->ops[outline->op_count];
    const dev_view_t *views[JOB_TENSORS];
    added->op = *op;
    added->work = dev_op_work(op);
    for (int i = 0; i < JOB_TENSORS; i++) {
        added->storages[i] = tensors[i] ? storage_retain(tensors[i]->storage) : NULL;
        views[i] = tensors[i] ? &tensors[i]->view : NULL;
    }
    dev_outline_add(outline, op->code, views[JOB_OUT], views);
    return DEV_OK;
}

dev_status_t graph_close(graph_t *graph, const arguments_t *parameters, size_t count,
                         dev_error_t *err)
{
    DEV_TRY(charge(graph, sizeof *graph + count * (sizeof(dev_parameter_t) + sizeof(storage_t *)),
                   err));
    DEV_TRY(dev_outline_close(&graph->outline, parameters->views, count, err));
    if (count && !(graph->parameters = calloc(count, sizeof(storage_t *))))
        return dev_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        graph->parameters[i] = storage_retain(parameters->storages[i]);
    return DEV_OK;
}

void graph_default_arguments(const graph_t *graph, arguments_t *out_arguments)
{
    for (size_t i = 0; i < graph->outline.parameter_count; i++) {
        out_arguments->views[i] = &graph->outline.parameters[i].view;
        out_arguments->storages[i] = graph->parameters[i];
    }
}

static void locate(const dev_place_t *place, storage_t *recorded, const arguments_t *arguments,
                   region_t *out_region)
{
    if (place->parameter) {
        out_region->storage = arguments->storages[place->parameter - 1];
        dev_place_locate(place, arguments->views[place->parameter - 1], out_region->spans);
    } else {
        out_region->storage = recorded;
        memcpy(out_region->spans, place->spans, sizeof place->spans);
    }
}

void graph_fill_job(const graph_t *graph, size_t index, const arguments_t *arguments, job_t *job)
{
    const graph_op_t *planned = &graph->ops[index];
    job->on_device.op = planned->op;
    job->on_device.work = planned->work;
    job->graph_op = index + 1;
    for (int i = 0; i < JOB_TENSORS; i++)
        locate(&graph->outline.ops[index].places[i], planned->storages[i], arguments,
               &job->regions[i]);
}

/* An argument of the wrong layout is spoiled whole. */
static void spoil_argument(const dev_place_t *place, const dev_view_t *parameter,
                           const arguments_t *arguments, fault_t *fault)
{
    const dev_view_t *argument = arguments->views[place->parameter - 1];
    if (!argument || argument->read_only)
        return;
    dev_span_t spans[DEV_SPAN_COUNT];
    dev_place_locate(place, argument, spans);
    bool fits = argument->layout.dtype == parameter->layout.dtype &&
                dev_layout_same_shape(&argument->layout, &parameter->layout);
    storage_mark(arguments->storages[place->parameter - 1], fits ? spans : argument->spans, fault);
}

void graph_spoil(const graph_t *graph, size_t index, const arguments_t *arguments, fault_t *fault)
{
    const dev_outline_t *outline = &graph->outline;
    for (; index < outline->op_count; index++) {
        const dev_place_t *out = &outline->ops[index].places[DEV_PLACE_OUT];
        if (out->parameter)
            spoil_argument(out, &outline->parameters[out->parameter - 1].view, arguments, fault);
        else
            storage_mark(graph->ops[index].storages[JOB_OUT], out->spans, fault);
    }
}
