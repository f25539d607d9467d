#include "server/worker/graph/graph_commands.h"

#include <stdlib.h>

#include "proto/wire/command.h"
#include "server/worker/graph/graph.h"

typedef struct session_graphs {
    table_t table;

    graph_t *recording;
    fault_t *fault; /* the recording's first */

    /* The run in hand. No handle changes during it, so the arguments hold no references. */
    const graph_t *running;
    size_t next;
    arguments_t arguments;
} graphs_t;

static void stop_recording(session_t *session)
{
    session->recording = false;
    if (!session->graphs)
        return;
    graph_destroy(&session->graphs->recording);
    fault_release(&session->graphs->fault);
}

static graph_t *find_graph(const session_t *session, uint64_t handle)
{
    return session->graphs ? table_find(&session->graphs->table, handle) : NULL;
}

static void free_graph(session_t *session, uint64_t handle)
{
    graph_t *graph = find_graph(session, handle);
    if (!graph)
        return;
    graph_destroy(&graph);
    session->graphs->table.slots[handle] = NULL;
    account_charge(session->account, RESOURCE_GRAPHS, -1);
}

static dev_status_t count_listed(attempt_t *attempt, size_t *out_count)
{
    size_t size = attempt->command->data_size;
    *out_count = size / DEV_LISTED_HANDLE_BYTES;
    if (size % DEV_LISTED_HANDLE_BYTES == 0)
        return DEV_OK;
    return dev_fail(&attempt->err, DEV_ERR_INVALID,
                    "the data has %zu bytes, but must have %d for each handle", size,
                    DEV_LISTED_HANDLE_BYTES);
}

/* Fills all `count` entries, whatever the command lists, and fails on the first that is unusable.
 */
static dev_status_t find_listed(attempt_t *attempt, size_t count, arguments_t *out_found)
{
    const dev_command_t *command = attempt->command;
    dev_status_t status = DEV_OK;
    for (size_t i = 0; i < count; i++) {
        bool listed = i < command->data_size / DEV_LISTED_HANDLE_BYTES;
        uint32_t handle = listed ? dev_handle_list_get(command->data, i) : 0;
        tensor_t *tensor = session_find(attempt->session, handle);
        bool usable = tensor && tensor->storage;
        out_found->views[i] = usable ? &tensor->view : NULL;
        out_found->storages[i] = usable ? tensor->storage : NULL;
        if (!usable && status == DEV_OK)
            status = find(attempt, handle, &tensor);
    }
    return status;
}

static dev_status_t refuse_in_recording(attempt_t *attempt)
{
    if (!attempt->session->recording)
        return DEV_OK;
    return dev_fail(&attempt->err, DEV_ERR_INVALID, "a graph is being recorded: end that first");
}

/* ---- Recording ---- */

/* The ops that follow are recorded even if there is no memory to keep them: they must not run. */
static dev_status_t run_begin(attempt_t *attempt)
{
    session_t *session = attempt->session;
    DEV_TRY(refuse_in_recording(attempt));
    if (!session->graphs)
        session->graphs = calloc(1, sizeof *session->graphs);
    if (session->graphs)
        graph_create(session->account, &session->graphs->recording, &attempt->err);
    session->recording = true;
    return DEV_OK;
}

static graph_t *recording_of(const session_t *session)
{
    return session->graphs ? session->graphs->recording : NULL;
}

dev_status_t graphs_record(attempt_t *attempt)
{
    graphs_t *graphs = attempt->session->graphs;
    if (!recording_of(attempt->session) || graphs->fault)
        return DEV_OK;
    tensor_t *tensors[DEV_MAX_OPERANDS];
    job_t job = {.def = NULL};
    DEV_TRY(make_job(attempt, tensors, &job));
    kernel_plan_t kernel =
        kernels_plan(attempt->device, &attempt->session->kernel_choice, &job.on_device);
    return graph_add(graphs->recording, &job, kernel, tensors, &attempt->err);
}

void graphs_fail_recording(session_t *session, fault_t *fault)
{
    if (recording_of(session) && !session->graphs->fault)
        session->graphs->fault = fault_retain(fault);
}

static dev_status_t prepare_handle(session_t *session, uint64_t handle, dev_error_t *err)
{
    table_t *table = &session->graphs->table;
    if (handle < 1 || handle > DEV_MAX_GRAPHS)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "the handle is %" PRIu64 ", but a session's graphs are numbered 1 to %d",
                        handle, DEV_MAX_GRAPHS);
    if (table_find(table, handle))
        return dev_fail(err, DEV_ERR_HANDLE, "graph %" PRIu64 " is in use", handle);
    DEV_TRY(
        account_check(session->account, RESOURCE_HOST_MEMORY, table_growth(table, handle), err));
    return table_make_slot(table, session->account, handle, err);
}

static dev_status_t keep_recording(attempt_t *attempt)
{
    session_t *session = attempt->session;
    graphs_t *graphs = session->graphs;
    dev_error_t *err = &attempt->err;
    size_t count;
    if (!recording_of(session))
        return dev_out_of_memory(err);
    if (graphs->fault)
        return fail_with(attempt, graphs->fault);
    DEV_TRY(account_check(session->account, RESOURCE_GRAPHS, 1, err));
    DEV_TRY(prepare_handle(session, attempt->command->target, err));
    DEV_TRY(count_listed(attempt, &count));
    DEV_TRY(dev_outline_check_parameter_count(count, err));
    DEV_TRY(find_listed(attempt, count, &graphs->arguments));
    attempt->bytes = graphs->recording->host_bytes; /* about what passing over them costs */
    DEV_TRY(graph_close(graphs->recording, &graphs->arguments, count, err));
    graphs->table.slots[attempt->command->target] = graphs->recording;
    graphs->recording = NULL;
    account_charge(session->account, RESOURCE_GRAPHS, 1);
    return DEV_OK;
}

static dev_status_t run_end(attempt_t *attempt)
{
    session_t *session = attempt->session;
    if (!session->recording)
        return dev_fail(&attempt->err, DEV_ERR_INVALID, "no graph is being recorded");
    if (keep_recording(attempt) != DEV_OK) {
        session->answer.fault = fault_of_attempt(attempt); /* before the recording's goes */
        unreported_remove(&session->unreported, session->answer.fault);
    }
    stop_recording(session);
    return answer(attempt, 0);
}

/* Neither of these two can fail, so a client may send them when it does not know the outcome. */
static dev_status_t run_drop(attempt_t *attempt)
{
    stop_recording(attempt->session);
    return DEV_OK;
}

static dev_status_t run_free(attempt_t *attempt)
{
    free_graph(attempt->session, attempt->command->target);
    return DEV_OK;
}

/* ---- Replay ---- */

static dev_status_t bind_arguments(attempt_t *attempt, const graph_t *graph)
{
    arguments_t *arguments = &attempt->session->graphs->arguments;
    if (attempt->command->data_size == 0) {
        graph_default_arguments(graph, arguments);
        return refuse_in_recording(attempt);
    }
    dev_status_t found = find_listed(attempt, graph->outline.parameter_count, arguments);
    size_t count;
    if (count_listed(attempt, &count) != DEV_OK ||
        dev_outline_check_argument_count(&graph->outline, count, &attempt->err) != DEV_OK ||
        refuse_in_recording(attempt) != DEV_OK) {
        attempt->fault = NULL;
        return attempt->err.status;
    }
    DEV_TRY(found);
    return dev_outline_check(&graph->outline, arguments->views, &attempt->err);
}

void graphs_fail_run(attempt_t *attempt, fault_t *fault)
{
    session_t *session = attempt->session;
    const graph_t *graph = find_graph(session, attempt->command->target);
    if (!session->graphs || !graph)
        return;
    bind_arguments(attempt, graph); /* as far as they can be */
    attempt->bytes = graph->host_bytes;
    graph_mark_outputs(graph, 0, &session->graphs->arguments, fault);
}

/* One op a step, so that a long graph takes turns as queued ops do. */
static dev_status_t replay(attempt_t *attempt)
{
    session_t *session = attempt->session;
    graphs_t *graphs = session->graphs;
    const graph_t *graph = graphs->running;
    fault_t *cancelled = cancellation(attempt);
    if (cancelled) {
        if (session->jobs)
            return await(attempt, STEP_AWAITING_DEVICE);
        graph_mark_outputs(graph, graphs->next, &graphs->arguments, cancelled);
    } else if (graphs->next < graph->outline.op_count) {
        job_t *job = jobs_next(attempt->jobs);
        if (!job)
            return await(attempt, STEP_AWAITING_DEVICE);
        graph_fill_job(graph, graphs->next, &graphs->arguments, job);
        if (!job_may_start(job, session))
            return await(attempt, STEP_AWAITING_DEVICE);
        graphs->next++;
        jobs_start(attempt->jobs, job, session);
        attempt->unfinished = graphs->next < graph->outline.op_count;
    }
    if (!attempt->unfinished)
        graphs->running = NULL;
    return DEV_OK;
}

static dev_status_t run_graph(attempt_t *attempt)
{
    graphs_t *graphs = attempt->session->graphs;
    if (graphs && graphs->running)
        return replay(attempt);
    const graph_t *graph = find_graph(attempt->session, attempt->command->target);
    if (!graphs || !graph)
        return dev_fail(&attempt->err, DEV_ERR_HANDLE,
                        "this session has no graph %" PRIu64 ": it was freed, or never made",
                        attempt->command->target);
    attempt->bytes = graph->outline.op_count * 48; /* about what checking them costs */
    DEV_TRY(bind_arguments(attempt, graph));
    graphs->running = graph;
    graphs->next = 0;
    return replay(attempt);
}

static void close_session(session_t *session)
{
    graphs_t *graphs = session->graphs;
    if (!graphs)
        return;
    stop_recording(session);
    for (size_t handle = 0; handle < graphs->table.capacity; handle++)
        free_graph(session, handle);
    table_destroy(&graphs->table, session->account);
    free(graphs);
    session->graphs = NULL;
}

static const handler_t handlers[] = {
    [DEV_CMD_GRAPH_BEGIN] = {run_begin, IS_ONLY_NOTED, false},
    [DEV_CMD_GRAPH_END] = {run_end, IS_ANSWERED, false},
    [DEV_CMD_GRAPH_RUN] = {run_graph, FAILS_RUN, false},
    [DEV_CMD_GRAPH_FREE] = {run_free, IS_ONLY_NOTED, false},
    [DEV_CMD_GRAPH_DROP] = {run_drop, IS_ONLY_NOTED, false},
};

const command_group_t graphs_group = {
    .handlers = handlers,
    .handler_count = DEV_COUNT(handlers),
    .close_session = close_session,
};
