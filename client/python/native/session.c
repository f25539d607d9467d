/* A session as a whole, its graphs and its timers. */
#include "client/python/native/native.h"

static PyObject *py_session_device(connection_t *self, PyObject *Py_UNUSED(args))
{
    return ASK(self, DEV_OK, from_record("DeviceInfo", dev_session_device(self->session)));
}

static PyObject *op_names(const dev_session_t *session)
{
    PyObject *names = PyList_New(0);
    for (const dev_op_def_t *op = NULL; names && (op = dev_op_next(op));)
        if (dev_session_has_op(session, op))
            names = append(names, PyUnicode_FromString(dev_op_name(op)));
    return names;
}

static PyObject *py_session_ops(connection_t *self, PyObject *Py_UNUSED(args))
{
    return ASK(self, DEV_OK, op_names(self->session));
}

static PyObject *py_session_set_timeout(connection_t *self, PyObject *args)
{
    unsigned timeout_ms;
    return none_if(PyArg_ParseTuple(args, "I", &timeout_ms) &&
                   CALL(self, dev_session_set_timeout(self->session, timeout_ms)));
}

static PyObject *py_session_flush(connection_t *self, PyObject *Py_UNUSED(args))
{
    return none_if(CALL(self, dev_session_flush(self->session)));
}

static PyObject *py_session_wait(connection_t *self, PyObject *Py_UNUSED(args))
{
    if (!connection_hold(self))
        return NULL;
    dev_status_t status = DEV_ERR_INTERRUPTED;
    bool done = CALL(self, status = dev_session_wait(self->session));
    if (status != DEV_ERR_TIMEOUT && status != DEV_ERR_INTERRUPTED)
        Py_CLEAR(self->borrowed);
    connection_release(self);
    return none_if(done);
}

static PyObject *py_session_cancel(connection_t *self, PyObject *Py_UNUSED(args))
{
    return none_if(CALL(self, dev_session_cancel(self->session)));
}

static PyObject *py_session_stats(connection_t *self, PyObject *Py_UNUSED(args))
{
    dev_session_stats_t stats = {.size = sizeof stats};
    const void *after_size = (const char *)&stats + sizeof stats.size;
    return ASK(self, dev_session_stats(self->session, &stats),
               from_record("SessionStats", after_size));
}

static PyObject *py_session_descriptor(connection_t *self, PyObject *Py_UNUSED(args))
{
    int descriptor;
    return ASK(self, dev_session_descriptor(self->session, &descriptor),
               PyLong_FromLong(descriptor));
}

/* The caller frees the result with PyMem_Free(). */
static dev_tensor_t *to_tensors(PyObject *tuple)
{
    dev_tensor_t *tensors = PyMem_Calloc((size_t)PyTuple_Size(tuple), sizeof *tensors);
    if (!tensors)
        return (dev_tensor_t *)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
        handle_t *handle;
        if (!to_handle(PyTuple_GetItem(tuple, i), &handle)) {
            PyMem_Free(tensors);
            return NULL;
        }
        tensors[i] = handle->resource->as.tensor;
    }
    return tensors;
}

static PyObject *py_graph_begin(connection_t *self, PyObject *Py_UNUSED(args))
{
    return none_if(CALL(self, dev_graph_begin(self->session)));
}

static PyObject *py_graph_drop(connection_t *self, PyObject *Py_UNUSED(args))
{
    return none_if(CALL(self, dev_graph_end(self->session, NULL, 0, NULL)));
}

static PyObject *py_graph_end(connection_t *self, PyObject *args)
{
    size_t count = (size_t)PyTuple_Size(args);
    dev_tensor_t *parameters = to_tensors(args);
    handle_t *graph = parameters ? handle_new(self, GRAPH) : NULL;
    bool ended = graph && CALL(self, dev_graph_end(self->session, parameters, count,
                                                   &graph->resource->as.graph));
    PyMem_Free(parameters);
    return handle_if(graph, ended);
}

static PyObject *py_graph_run(handle_t *self, PyObject *args)
{
    size_t count = (size_t)PyTuple_Size(args);
    dev_tensor_t *arguments = to_tensors(args);
    bool queued = arguments && CALL_ON(self, graph, dev_graph_run, arguments, count);
    PyMem_Free(arguments);
    return none_if(queued);
}

static PyObject *py_timer_start(connection_t *self, PyObject *Py_UNUSED(args))
{
    dev_timer_t timer;
    return ASK(self, dev_timer_start(self->session, &timer), PyLong_FromUnsignedLongLong(timer.id));
}

static PyObject *py_timer_stop(connection_t *self, PyObject *args)
{
    unsigned long long id;
    return none_if(PyArg_ParseTuple(args, "K", &id) &&
                   CALL(self, dev_timer_stop(self->session, (dev_timer_t){id})));
}

static PyObject *py_timer_finish(connection_t *self, PyObject *args)
{
    unsigned long long id;
    dev_timing_t timing = {.size = sizeof timing};
    if (!PyArg_ParseTuple(args, "K", &id))
        return NULL;
    return ASK(self, dev_timer_finish(self->session, &(dev_timer_t){id}, &timing),
               Py_BuildValue("ds", timing.device_us, timing.kernel));
}

PyMethodDef session_methods[] = {
    FUNCTION(session_device), FUNCTION(session_ops),        FUNCTION(session_set_timeout),
    FUNCTION(session_flush),  FUNCTION(session_wait),       FUNCTION(session_cancel),
    FUNCTION(session_stats),  FUNCTION(session_descriptor), FUNCTION(graph_begin),
    FUNCTION(graph_drop),     FUNCTION(graph_end),          FUNCTION(timer_start),
    FUNCTION(timer_stop),     FUNCTION(timer_finish),       {0}};
PyMethodDef graph_methods[] = {FUNCTION(graph_run), {0}};
