/* A session as a whole, its graphs and its timers. */
#include "client/python/native/native.h"

static PyObject *py_endpoint(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection) || !connection_hold(connection))
        return NULL;
    PyObject *result =
        PyUnicode_DecodeFSDefault(connection->node ? dev_node_endpoint(connection->node)
                                                   : dev_session_endpoint(connection->session));
    connection_release(connection);
    return result;
}

static PyObject *py_session_device(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection) || !connection_hold(connection))
        return NULL;
    PyObject *result = from_record(dev_session_device(connection->session), device_fields);
    connection_release(connection);
    return result;
}

static PyObject *py_session_set_timeout(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    unsigned timeout_ms;
    if (!PyArg_ParseTuple(args, "O&I", to_connection, &connection, &timeout_ms))
        return NULL;
    return none_if(CALL(connection, dev_session_set_timeout(connection->session, timeout_ms)));
}

static PyObject *py_session_flush(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection))
        return NULL;
    return none_if(CALL(connection, dev_session_flush(connection->session)));
}

static PyObject *py_session_wait(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection) || !connection_hold(connection))
        return NULL;
    dev_status_t status = DEV_ERR_INTERRUPTED;
    bool done = CALL(connection, status = dev_session_wait(connection->session));
    if (status != DEV_ERR_TIMEOUT && status != DEV_ERR_INTERRUPTED)
        Py_CLEAR(connection->borrowed);
    connection_release(connection);
    return none_if(done);
}

static PyObject *py_session_cancel(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection))
        return NULL;
    return none_if(CALL(connection, dev_session_cancel(connection->session)));
}

static PyObject *py_session_stats(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_session_stats_t stats = {.size = sizeof stats};
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection))
        return NULL;
    return CALL(connection, dev_session_stats(connection->session, &stats))
               ? from_record(&stats, stats_fields)
               : NULL;
}

static PyObject *py_session_descriptor(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    int descriptor;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection))
        return NULL;
    return CALL(connection, dev_session_descriptor(connection->session, &descriptor))
               ? PyLong_FromLong(descriptor)
               : NULL;
}

/* The caller frees the result with PyMem_Free(). */
static dev_tensor_t *to_tensors(PyObject *tuple, size_t *out_count)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    dev_tensor_t *tensors = PyMem_Calloc((size_t)count, sizeof *tensors);
    if (!tensors)
        return (dev_tensor_t *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (!to_tensor(PyTuple_GetItem(tuple, i), &tensors[i])) {
            PyMem_Free(tensors);
            return NULL;
        }
    *out_count = (size_t)count;
    return tensors;
}

static PyObject *py_graph_begin(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection))
        return NULL;
    return none_if(CALL(connection, dev_graph_begin(connection->session)));
}

static PyObject *py_graph_drop(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection))
        return NULL;
    return none_if(CALL(connection, dev_graph_end(connection->session, NULL, 0, NULL)));
}

static PyObject *py_graph_end(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "O&O!", to_connection, &connection, &PyTuple_Type, &tuple))
        return NULL;
    size_t count = 0;
    dev_tensor_t *parameters = to_tensors(tuple, &count);
    handle_t *graph = parameters ? handle_new(connection, GRAPH) : NULL;
    bool ended = graph && CALL(connection, dev_graph_end(connection->session, parameters, count,
                                                         &graph->resource->as.graph));
    PyMem_Free(parameters);
    return handle_if(graph, ended);
}

static PyObject *py_graph_run(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *graph;
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "O&O!", to_handle, &graph, &PyTuple_Type, &tuple))
        return NULL;
    connection_t *connection = graph->connection;
    size_t count = 0;
    dev_tensor_t *arguments = to_tensors(tuple, &count);
    bool queued =
        arguments && CALL(connection, dev_graph_run(connection->session, graph->resource->as.graph,
                                                    arguments, count));
    PyMem_Free(arguments);
    return none_if(queued);
}

static PyObject *py_timer_start(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_timer_t timer;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection))
        return NULL;
    return CALL(connection, dev_timer_start(connection->session, &timer))
               ? PyLong_FromUnsignedLongLong(timer.id)
               : NULL;
}

static PyObject *py_timer_stop(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    unsigned long long id;
    if (!PyArg_ParseTuple(args, "O&K", to_connection, &connection, &id))
        return NULL;
    return none_if(CALL(connection, dev_timer_stop(connection->session, (dev_timer_t){id})));
}

static PyObject *py_timer_finish(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    unsigned long long id;
    dev_timing_t timing = {.size = sizeof timing};
    if (!PyArg_ParseTuple(args, "O&K", to_connection, &connection, &id))
        return NULL;
    return CALL(connection, dev_timer_finish(connection->session, &(dev_timer_t){id}, &timing))
               ? Py_BuildValue("ds", timing.device_us, timing.kernel)
               : NULL;
}

PyMethodDef session_functions[] = {
    FUNCTION(endpoint),
    FUNCTION(session_device),
    FUNCTION(session_set_timeout),
    FUNCTION(session_flush),
    FUNCTION(session_wait),
    FUNCTION(session_cancel),
    FUNCTION(session_stats),
    FUNCTION(session_descriptor),
    FUNCTION(graph_begin),
    FUNCTION(graph_drop),
    FUNCTION(graph_end),
    FUNCTION(graph_run),
    FUNCTION(timer_start),
    FUNCTION(timer_stop),
    FUNCTION(timer_finish),
    {0},
};
