/* Tensors, views and transfers. */
#include "client/python/native/native.h"

#define LARGE_BYTES (1 << 20)

typedef struct {
    handle_t *tensor;
    Py_ssize_t offset, size;
    void *data;
} transfer_t;

dev_status_t tensor_create(dev_session_t *session, const dev_layout_t *layout, resource_t *resource)
{
    resource->large = dev_layout_bytes(layout) >= LARGE_BYTES;
    return dev_tensor_create(session, layout, &resource->as.tensor);
}

static PyObject *py_tensor_create(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_layout_t layout = {0};
    if (!PyArg_ParseTuple(args, "O&O&O&", to_connection, &connection, to_dtype, &layout.dtype,
                          to_shape, &layout))
        return NULL;
    handle_t *tensor = handle_new(connection, TENSOR);
    return handle_if(tensor, tensor && CALL(connection, tensor_create(connection->session, &layout,
                                                                      tensor->resource)));
}

static PyObject *py_layout_bytes(PyObject *Py_UNUSED(self), PyObject *args)
{
    dev_layout_t layout = {0};
    if (!PyArg_ParseTuple(args, "O&O&", to_dtype, &layout.dtype, to_shape, &layout))
        return NULL;
    return PyLong_FromSize_t(dev_layout_bytes(&layout));
}

/* It may be the last to hold its base's memory. */
static handle_t *new_view(const handle_t *base)
{
    handle_t *view = handle_new(base->connection, TENSOR);
    if (view)
        view->resource->large = base->resource->large;
    return view;
}

static PyObject *py_tensor_view_rows(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *base;
    long long first, count;
    if (!PyArg_ParseTuple(args, "O&LL", to_handle, &base, &first, &count))
        return NULL;
    connection_t *connection = base->connection;
    handle_t *view = new_view(base);
    return handle_if(
        view, view && CALL(connection,
                           dev_tensor_view_rows(connection->session, base->resource->as.tensor,
                                                first, count, &view->resource->as.tensor)));
}

static PyObject *py_tensor_view_shape(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *base;
    dev_layout_t layout = {0};
    if (!PyArg_ParseTuple(args, "O&O&", to_handle, &base, to_shape, &layout))
        return NULL;
    connection_t *connection = base->connection;
    handle_t *view = new_view(base);
    return handle_if(
        view, view && CALL(connection, dev_tensor_view_shape(
                                           connection->session, base->resource->as.tensor,
                                           layout.rank, layout.shape, &view->resource->as.tensor)));
}

static PyObject *py_tensor_view_part(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *base;
    int scales;
    if (!PyArg_ParseTuple(args, "O&p", to_handle, &base, &scales))
        return NULL;
    connection_t *connection = base->connection;
    handle_t *view = new_view(base);
    return handle_if(
        view, view && CALL(connection, (scales ? dev_tensor_view_scales : dev_tensor_view_elements)(
                                           connection->session, base->resource->as.tensor,
                                           &view->resource->as.tensor)));
}

static PyObject *py_tensor_view_strided(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *base;
    dev_layout_t layout = {0}, strides = {0};
    Py_ssize_t offset;
    if (!PyArg_ParseTuple(args, "O&O&O&O&n", to_handle, &base, to_dtype, &layout.dtype, to_shape,
                          &layout, to_shape, &strides, &offset))
        return NULL;
    connection_t *connection = base->connection;
    handle_t *view = new_view(base);
    return handle_if(
        view, view && CALL(connection, dev_tensor_view_strided(
                                           connection->session, base->resource->as.tensor, &layout,
                                           strides.shape, offset, &view->resource->as.tensor)));
}

static dev_status_t describe(dev_session_t *session, const handle_t *tensor,
                             dev_layout_t *out_layout, int64_t *out_strides)
{
    dev_status_t status = dev_tensor_layout(session, tensor->resource->as.tensor, out_layout);
    return status == DEV_OK ? dev_tensor_strides(session, tensor->resource->as.tensor, out_strides)
                            : status;
}

static PyObject *py_tensor_layout(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *tensor;
    dev_layout_t layout;
    int64_t strides[DEV_MAX_RANK];
    if (!PyArg_ParseTuple(args, "O&", to_handle, &tensor) ||
        !CALL(tensor->connection, describe(tensor->connection->session, tensor, &layout, strides)))
        return NULL;
    return Py_BuildValue("sNN", dev_dtype_name(layout.dtype), from_shape(layout.rank, layout.shape),
                         from_shape(layout.rank, strides));
}

static void swap_last_two(int64_t *values, uint32_t count)
{
    int64_t last = values[count - 1];
    values[count - 1] = values[count - 2];
    values[count - 2] = last;
}

static dev_status_t transpose(dev_session_t *session, const handle_t *base, dev_tensor_t *out_view)
{
    dev_layout_t layout;
    int64_t strides[DEV_MAX_RANK];
    dev_status_t status = describe(session, base, &layout, strides);
    if (status != DEV_OK)
        return status;
    if (layout.rank >= 2) {
        swap_last_two(layout.shape, layout.rank);
        swap_last_two(strides, layout.rank);
    }
    return dev_tensor_view_strided(session, base->resource->as.tensor, &layout, strides, 0,
                                   out_view);
}

/* `x @ w.T` is so common that its view has a call of its own. */
static PyObject *py_tensor_transpose(PyObject *Py_UNUSED(self), PyObject *handle)
{
    handle_t *base, *view = to_handle(handle, &base) ? new_view(base) : NULL;
    return handle_if(view, view && CALL(base->connection, transpose(base->connection->session, base,
                                                                    &view->resource->as.tensor)));
}

static PyObject *py_tensor_write(PyObject *Py_UNUSED(self), PyObject *args)
{
    transfer_t t;
    if (!PyArg_ParseTuple(args, "O&nO&n", to_handle, &t.tensor, &t.offset, to_address, &t.data,
                          &t.size))
        return NULL;
    connection_t *connection = t.tensor->connection;
    return none_if(
        CALL(connection, dev_tensor_write(connection->session, t.tensor->resource->as.tensor,
                                          t.offset, t.data, t.size)));
}

static PyObject *py_tensor_read(PyObject *Py_UNUSED(self), PyObject *args)
{
    transfer_t t;
    if (!PyArg_ParseTuple(args, "O&nO&n", to_handle, &t.tensor, &t.offset, to_address, &t.data,
                          &t.size))
        return NULL;
    connection_t *connection = t.tensor->connection;
    return none_if(
        CALL(connection, dev_tensor_read(connection->session, t.tensor->resource->as.tensor,
                                         t.offset, t.data, t.size)));
}

static bool borrow(connection_t *connection, PyObject *owner)
{
    if (!connection->borrowed)
        connection->borrowed = PyList_New(0);
    return connection->borrowed && PyList_Append(connection->borrowed, owner) == 0;
}

static PyObject *py_tensor_write_queued(PyObject *Py_UNUSED(self), PyObject *args)
{
    transfer_t t;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "O&O&nO", to_handle, &t.tensor, to_address, &t.data, &t.size,
                          &owner) ||
        !connection_hold(t.tensor->connection))
        return NULL;
    connection_t *connection = t.tensor->connection;
    bool queued =
        borrow(connection, owner) &&
        CALL(connection, dev_tensor_write_queued(connection->session, t.tensor->resource->as.tensor,
                                                 0, t.data, t.size));
    connection_release(connection);
    return none_if(queued);
}

static PyObject *py_read_start(PyObject *Py_UNUSED(self), PyObject *args)
{
    transfer_t t;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "O&O&nO", to_handle, &t.tensor, to_address, &t.data, &t.size,
                          &owner))
        return NULL;
    connection_t *connection = t.tensor->connection;
    handle_t *read = handle_new(connection, READ);
    if (!read)
        return NULL;
    read->resource->borrowed = Py_NewRef(owner);
    return handle_if(
        read, CALL(connection, dev_read_start(connection->session, t.tensor->resource->as.tensor, 0,
                                              t.data, t.size, &read->resource->as.read)));
}

static PyObject *py_read_test(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *read;
    bool done;
    if (!PyArg_ParseTuple(args, "O&", to_handle, &read))
        return NULL;
    connection_t *connection = read->connection;
    return CALL(connection, dev_read_test(connection->session, read->resource->as.read, &done))
               ? PyBool_FromLong(done)
               : NULL;
}

static dev_status_t finish(dev_session_t *session, resource_t *resource)
{
    dev_read_t read = resource->as.read;
    dev_status_t status = dev_read_finish(session, &read);
    resource->freed |= !read.id;
    return status;
}

static PyObject *py_read_finish(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *read;
    if (!PyArg_ParseTuple(args, "O&", to_handle, &read))
        return NULL;
    connection_t *connection = read->connection;
    return none_if(CALL(connection, finish(connection->session, read->resource)));
}

static dev_status_t exchange(dev_session_t *session, dev_graph_t graph, const transfer_t *in,
                             const transfer_t *out)
{
    dev_status_t status =
        dev_tensor_write(session, in->tensor->resource->as.tensor, 0, in->data, in->size);
    if (status == DEV_OK)
        status = dev_graph_run(session, graph, NULL, 0);
    if (status == DEV_OK)
        status =
            dev_tensor_read(session, out->tensor->resource->as.tensor, 0, out->data, out->size);
    return status;
}

/* A write, a graph and a read in one turn, so that threads can share the graph's tensors. */
static PyObject *py_exchange(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *graph;
    transfer_t in, out;
    if (!PyArg_ParseTuple(args, "O&O&O&nO&O&n", to_handle, &graph, to_handle, &in.tensor,
                          to_address, &in.data, &in.size, to_handle, &out.tensor, to_address,
                          &out.data, &out.size))
        return NULL;
    connection_t *connection = graph->connection;
    return none_if(
        CALL(connection, exchange(connection->session, graph->resource->as.graph, &in, &out)));
}

PyMethodDef tensor_functions[] = {
    FUNCTION(tensor_create),
    FUNCTION(layout_bytes),
    FUNCTION(tensor_layout),
    FUNCTION(tensor_view_rows),
    FUNCTION(tensor_view_shape),
    FUNCTION(tensor_view_part),
    FUNCTION(tensor_view_strided),
    FUNCTION(tensor_write),
    FUNCTION(tensor_read),
    FUNCTION(tensor_write_queued),
    FUNCTION(read_start),
    FUNCTION(read_test),
    FUNCTION(read_finish),
    FUNCTION(exchange),
    {"tensor_transpose", py_tensor_transpose, METH_O, NULL},
    {0},
};
