/* Recording and replaying graphs. The ops themselves are kept by the worker alone. */
#include <stdlib.h>

#include "client/lib/session/queue/queue.h"
#include "proto/wire/command.h"

typedef struct graph {
    LIST_ENTRY(graph) link;
    dev_outline_t outline;
} graph_t;

struct dev_graphs {
    dev_handles_t handles; /* of pointers into `list` */
    LIST_HEAD(, graph) list;
    graph_t *recording; /* in the list, with no handle yet */

    /* The parameters or the arguments of the call in hand. */
    const dev_view_t *views[DEV_MAX_GRAPH_PARAMETERS];
    char listed[DEV_MAX_GRAPH_PARAMETERS * DEV_LISTED_HANDLE_BYTES];
};

dev_outline_t *dev_graphs_recording(const dev_session_t *session)
{
    graph_t *graph = session->graphs ? session->graphs->recording : NULL;
    return graph ? &graph->outline : NULL;
}

static void discard(graph_t *graph)
{
    LIST_REMOVE(graph, link);
    dev_outline_destroy(&graph->outline);
    free(graph);
}

static void destroy_graphs(dev_session_t *session)
{
    for (graph_t *graph = LIST_FIRST(&session->graphs->list), *next; graph; graph = next) {
        next = LIST_NEXT(graph, link);
        discard(graph);
    }
    dev_handles_destroy(&session->graphs->handles, NULL);
    free(session->graphs);
}

static dev_status_t prepare(dev_session_t *session, dev_error_t *err)
{
    if (session->graphs)
        return DEV_OK;
    if (!(session->graphs = calloc(1, sizeof *session->graphs)))
        return dev_out_of_memory(err);
    dev_handles_init(&session->graphs->handles, "graph", sizeof(graph_t *));
    session->destroy_graphs = destroy_graphs;
    return DEV_OK;
}

static dev_status_t refuse_in_recording(const dev_session_t *session, dev_error_t *err)
{
    if (!dev_graphs_recording(session))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID, "a graph is being recorded: call dev_graph_end() first");
}

/* Looks the tensors up into `views`, and makes their handles the command's data. */
static dev_status_t list_tensors(dev_session_t *session, const char *name,
                                 const dev_tensor_t *tensors, size_t count, dev_command_t *command,
                                 dev_error_t *err)
{
    struct dev_graphs *graphs = session->graphs;
    if (count && !tensors)
        return dev_fail(err, DEV_ERR_INVALID, "%s is NULL", name);
    for (size_t i = 0; i < count; i++) {
        graphs->views[i] = dev_handles_find(&session->tensors, tensors[i].id, "it", err);
        if (!graphs->views[i])
            return dev_error_prefix(err, "%s[%zu]: ", name, i);
        dev_handle_list_put(graphs->listed, i, dev_handle_slot(tensors[i].id));
    }
    command->data = graphs->listed;
    command->data_size = count * DEV_LISTED_HANDLE_BYTES;
    return DEV_OK;
}

/* Queues a command that undoes an earlier one, however long the backlog is. */
static void queue_undoing(dev_session_t *session, const dev_command_t *command)
{
    dev_error_t ignored;
    if (session->lost.status != DEV_OK)
        return; /* every later call says so */
    if (dev_outbox_fits(&session->outbox, dev_command_bytes(command), 0) ||
        dev_queue_nudge(session, &ignored) == DEV_OK)
        dev_outbox_add(&session->outbox, command, NULL, 0);
}

static dev_status_t begin(dev_session_t *session, dev_error_t *err)
{
    DEV_TRY(prepare(session, err));
    DEV_TRY(refuse_in_recording(session, err));
    graph_t *graph = calloc(1, sizeof *graph);
    if (!graph)
        return dev_out_of_memory(err);
    dev_status_t status =
        dev_queue_command(session, &(dev_command_t){.code = DEV_CMD_GRAPH_BEGIN}, err);
    if (status != DEV_OK) {
        free(graph);
        return status;
    }
    LIST_INSERT_HEAD(&session->graphs->list, graph, link);
    session->graphs->recording = graph;
    return DEV_OK;
}

dev_status_t dev_graph_begin(dev_session_t *session)
{
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = begin(session, dev_call_error());
    return dev_session_leave(session, dev_session_blame(DEV_CMD_GRAPH_BEGIN, status));
}

static dev_status_t close_outline(dev_session_t *session, const dev_tensor_t *parameters,
                                  size_t count, dev_command_t *command, dev_error_t *err)
{
    DEV_TRY(dev_outline_check_parameter_count(count, err));
    DEV_TRY(list_tensors(session, "parameters", parameters, count, command, err));
    return dev_outline_close(dev_graphs_recording(session), session->graphs->views, count, err);
}

static dev_status_t make_graph(dev_session_t *session, const dev_tensor_t *parameters, size_t count,
                               dev_graph_t *out_graph, dev_error_t *err)
{
    struct dev_graphs *graphs = session->graphs;
    dev_command_t command = {.code = DEV_CMD_GRAPH_END};
    DEV_TRY(
        dev_session_blame(command.code, close_outline(session, parameters, count, &command, err)));
    uint64_t id;
    DEV_TRY(dev_handles_add(&graphs->handles, &graphs->recording, &id, err));
    command.target = dev_handle_slot(id);
    dev_status_t status = dev_queue_ask(session, command, NULL, err);
    if (status == DEV_OK) {
        out_graph->id = id;
        return DEV_OK;
    }
    /* After a timeout, the worker may yet make it. */
    queue_undoing(session, &(dev_command_t){.code = DEV_CMD_GRAPH_FREE, .target = command.target});
    dev_handles_remove(&graphs->handles, id);
    return status;
}

static dev_status_t end(dev_session_t *session, const dev_tensor_t *parameters, size_t count,
                        dev_graph_t *out_graph, dev_error_t *err)
{
    if (!dev_graphs_recording(session))
        return dev_fail(err, DEV_ERR_INVALID,
                        "graph_end: no graph is being recorded: call dev_graph_begin() first");
    dev_status_t status =
        out_graph ? make_graph(session, parameters, count, out_graph, err) : DEV_OK;
    if (!out_graph || status != DEV_OK) {
        queue_undoing(session, &(dev_command_t){.code = DEV_CMD_GRAPH_DROP});
        discard(session->graphs->recording);
    }
    session->graphs->recording = NULL;
    return status;
}

dev_status_t dev_graph_end(dev_session_t *session, const dev_tensor_t *parameters,
                           size_t parameter_count, dev_graph_t *out_graph)
{
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(
        session, end(session, parameters, parameter_count, out_graph, dev_call_error()));
}

static dev_status_t find(dev_session_t *session, dev_graph_t handle, graph_t **out_graph,
                         dev_error_t *err)
{
    DEV_TRY(prepare(session, err));
    graph_t **graph = dev_handles_find(&session->graphs->handles, handle.id, "the handle", err);
    if (!graph)
        return DEV_ERR_HANDLE;
    *out_graph = *graph;
    return DEV_OK;
}

static dev_status_t run(dev_session_t *session, dev_graph_t handle, const dev_tensor_t *arguments,
                        size_t count, dev_error_t *err)
{
    graph_t *graph;
    dev_command_t command = {.code = DEV_CMD_GRAPH_RUN, .target = dev_handle_slot(handle.id)};
    DEV_TRY(find(session, handle, &graph, err));
    DEV_TRY(refuse_in_recording(session, err));
    if (count) {
        DEV_TRY(dev_outline_check_argument_count(&graph->outline, count, err));
        DEV_TRY(list_tensors(session, "arguments", arguments, count, &command, err));
        DEV_TRY(dev_outline_check(&graph->outline, session->graphs->views, err));
    }
    return dev_queue_command(session, &command, err);
}

dev_status_t dev_graph_run(dev_session_t *session, dev_graph_t graph, const dev_tensor_t *arguments,
                           size_t argument_count)
{
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = run(session, graph, arguments, argument_count, dev_call_error());
    return dev_session_leave(session, dev_session_blame(DEV_CMD_GRAPH_RUN, status));
}

static dev_status_t free_graph(dev_session_t *session, dev_graph_t *handle, dev_error_t *err)
{
    graph_t *graph;
    dev_command_t command = {.code = DEV_CMD_GRAPH_FREE, .target = dev_handle_slot(handle->id)};
    DEV_TRY(find(session, *handle, &graph, err));
    DEV_TRY(dev_queue_command(session, &command, err));
    dev_handles_remove(&session->graphs->handles, handle->id);
    discard(graph);
    handle->id = 0;
    return DEV_OK;
}

dev_status_t dev_graph_free(dev_session_t *session, dev_graph_t *graph)
{
    if (!graph || !graph->id)
        return DEV_OK;
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = free_graph(session, graph, dev_call_error());
    return dev_session_leave(session, dev_session_blame(DEV_CMD_GRAPH_FREE, status));
}
