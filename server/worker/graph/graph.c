#include "server/worker/graph/graph.h"

#include <stdlib.h>
#include <string.h>

#include "server/worker/graph/temporaries.h"

dev_status_t graph_charge(graph_t *graph, size_t bytes, dev_error_t *err)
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
    temporaries_destroy(ended);
    for (size_t at = 0; at < ended->outline.op_count; at++)
        for (unsigned i = 0; i < ended->outline.ops[at].def->operand_count; i++)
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

dev_status_t graph_add(graph_t *graph, const job_t *job, kernel_plan_t kernel,
                       tensor_t *const *tensors, dev_error_t *err)
{
    dev_outline_t *outline = &graph->outline;
    const dev_op_t *op = &job->on_device.op;
    const unsigned count = job->def->operand_count;
    DEV_TRY(graph_charge(graph,
                         sizeof(graph_op_t) + sizeof(dev_outline_op_t) +
                             count * sizeof(dev_outline_operand_t),
                         err));
    if (graph->capacity == outline->op_count) {
        size_t capacity = DEV_MAX(2 * graph->capacity, 1);
        graph_op_t *ops = realloc(graph->ops, capacity * sizeof *ops);
        if (!ops)
            return dev_out_of_memory(err);
        graph->ops = ops;
        graph->capacity = capacity;
    }
    graph_op_t *added = &graph->ops[outline->op_count];
    const dev_view_t *views[DEV_MAX_OPERANDS];
    for (unsigned i = 0; i < count; i++)
        views[i] = tensors[i] ? &tensors[i]->view : NULL;
    DEV_TRY(dev_outline_add(outline, op, views, err));
    memcpy(added->params, op->params, sizeof added->params);
    added->args = op->args;
    added->kernel = kernel;
    added->work = job->on_device.work;
    for (unsigned i = 0; i < count; i++)
        added->storages[i] = tensors[i] ? storage_retain(tensors[i]->storage) : NULL;
    return temporaries_note_op(graph, err);
}

dev_status_t graph_close(graph_t *graph, const arguments_t *parameters, size_t count,
                         dev_error_t *err)
{
    DEV_TRY(graph_charge(
        graph, sizeof *graph + count * (sizeof(dev_parameter_t) + sizeof(storage_t *)), err));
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

void graph_fill_job(const graph_t *graph, size_t index, const arguments_t *arguments, job_t *job)
{
    graph_op_t *planned = &graph->ops[index];
    const dev_outline_op_t *outlined = &graph->outline.ops[index];
    dev_op_t *op = &job->on_device.op;
    job_begin(job, outlined->def);
    op->code = outlined->def->code;
    memcpy(op->params, planned->params, sizeof op->params);
    op->args = planned->args;
    job->on_device.work = planned->work;
    job->graph_op = index + 1;
    job->plan = &planned->kernel;
    for (size_t i = 0, count = outlined->def->operand_count; i < count; i++) {
        const dev_outline_operand_t *operand = &outlined->operands[i];
        if (!planned->storages[i]) {
            dev_operand_clear(&op->operands[i]);
            job->regions[i].storage = NULL;
            continue;
        }
        dev_operand_assign(&op->operands[i], &operand->view.operand);
        job->regions[i].storage =
            operand->parameter ? arguments->storages[operand->parameter - 1] : planned->storages[i];
        dev_outline_locate(operand, arguments->views, job->regions[i].spans);
    }
}

/* An argument that cannot stand for its parameter is marked whole. */
static void mark_argument(const graph_t *graph, const dev_outline_operand_t *out,
                          const arguments_t *arguments, fault_t *fault)
{
    size_t number = out->parameter - 1U;
    const dev_view_t *argument = arguments->views[number];
    dev_span_t spans[DEV_SPAN_COUNT];
    dev_error_t ignored;
    if (!argument || argument->read_only)
        return;
    dev_outline_locate(out, arguments->views, spans);
    if (dev_outline_check_argument(&graph->outline.parameters[number], argument, &ignored) ==
        DEV_OK)
        storage_mark(arguments->storages[number], &out->view.operand, spans, fault);
    else
        storage_mark(arguments->storages[number], &argument->operand, argument->spans, fault);
}

void graph_mark_outputs(const graph_t *graph, size_t index, const arguments_t *arguments,
                        fault_t *fault)
{
    for (; index < graph->outline.op_count; index++) {
        const dev_outline_op_t *op = &graph->outline.ops[index];
        for (unsigned i = 0; i < op->def->operand_count; i++) {
            const dev_outline_operand_t *out = &op->operands[i];
            if (op->def->operands[i].role != DEV_ROLE_WRITTEN || !out->view.layout.dtype)
                continue;
            if (out->parameter)
                mark_argument(graph, out, arguments, fault);
            else
                storage_mark(graph->ops[index].storages[i], &out->view.operand, out->view.spans,
                             fault);
        }
    }
}
