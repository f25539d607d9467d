/* Tensors, views and transfers. */
#include "client/python/native/native.h"

#define LARGE_BYTES (1 << 20)

dev_status_t tensor_create(dev_session_t *session, const dev_layout_t *layout, resource_t *resource)
{
    resource->large = dev_layout_bytes(layout) >= LARGE_BYTES;
    return dev_tensor_create(session, layout, &resource->as.tensor);
}

static PyObject *py_tensor_create(connection_t *self, PyObject *args)
{
    dev_layout_t layout = {0};
    if (!PyArg_ParseTuple(args, "O&O&", to_dtype, &layout.dtype, to_shape, &layout))
        return NULL;
    handle_t *tensor = handle_new(self, TENSOR);
    return handle_if(tensor,
                     tensor && CALL(self, tensor_create(self->session, &layout, tensor->resource)));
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

static PyObject *py_tensor_view_rows(handle_t *self, PyObject *args)
{
    long long first, count;
    if (!PyArg_ParseTuple(args, "LL", &first, &count))
        return NULL;
    handle_t *view = new_view(self);
    return handle_if(view, view && CALL_ON(self, tensor, dev_tensor_view_rows, first, count,
                                           &view->resource->as.tensor));
}

static PyObject *py_tensor_view_shape(handle_t *self, PyObject *args)
{
    dev_layout_t layout = {0};
    if (!PyArg_ParseTuple(args, "O&", to_shape, &layout))
        return NULL;
    handle_t *view = new_view(self);
    return handle_if(view, view && CALL_ON(self, tensor, dev_tensor_view_shape, layout.rank,
                                           layout.shape, &view->resource->as.tensor));
}

static PyObject *py_tensor_view_elements(handle_t *self, PyObject *Py_UNUSED(args))
{
    handle_t *view = new_view(self);
    return handle_if(
        view, view && CALL_ON(self, tensor, dev_tensor_view_elements, &view->resource->as.tensor));
}

static PyObject *py_tensor_view_scales(handle_t *self, PyObject *Py_UNUSED(args))
{
    handle_t *view = new_view(self);
    return handle_if(
        view, view && CALL_ON(self, tensor, dev_tensor_view_scales, &view->resource->as.tensor));
}

static PyObject *py_tensor_view_strided(handle_t *self, PyObject *args)
{
    dev_layout_t layout = {0}, strides = {0};
    Py_ssize_t offset;
    if (!PyArg_ParseTuple(args, "O&O&O&n", to_dtype, &layout.dtype, to_shape, &layout, to_shape,
                          &strides, &offset))
        return NULL;
    handle_t *view = new_view(self);
    return handle_if(view, view && CALL_ON(self, tensor, dev_tensor_view_strided, &layout,
                                           strides.shape, offset, &view->resource->as.tensor));
}

static dev_status_t describe(dev_session_t *session, dev_tensor_t tensor, dev_layout_t *out_layout,
                             int64_t *out_strides)
{
    dev_status_t status = dev_tensor_layout(session, tensor, out_layout);
    return status == DEV_OK ? dev_tensor_strides(session, tensor, out_strides) : status;
}

static PyObject *py_tensor_layout(handle_t *self, PyObject *Py_UNUSED(args))
{
    dev_layout_t layout;
    int64_t strides[DEV_MAX_RANK];
    if (!CALL_ON(self, tensor, describe, &layout, strides))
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

static dev_status_t transpose(dev_session_t *session, dev_tensor_t base, dev_tensor_t *out_view)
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
    return dev_tensor_view_strided(session, base, &layout, strides, 0, out_view);
}

/* `x @ w.T` is so common that its view has a call of its own. */
static PyObject *py_tensor_transpose(handle_t *self, PyObject *Py_UNUSED(args))
{
    handle_t *view = new_view(self);
    return handle_if(view, view && CALL_ON(self, tensor, transpose, &view->resource->as.tensor));
}

static PyObject *py_tensor_write(handle_t *self, PyObject *args)
{
    void *data;
    Py_ssize_t size;
    return none_if(PyArg_ParseTuple(args, "O&n", to_address, &data, &size) &&
                   CALL_ON(self, tensor, dev_tensor_write, 0, data, size));
}

static PyObject *py_tensor_read(handle_t *self, PyObject *args)
{
    void *data;
    Py_ssize_t size;
    return none_if(PyArg_ParseTuple(args, "O&n", to_address, &data, &size) &&
                   CALL_ON(self, tensor, dev_tensor_read, 0, data, size));
}

static bool borrow(connection_t *connection, PyObject *owner)
{
    if (!connection->borrowed)
        connection->borrowed = PyList_New(0);
    return connection->borrowed && PyList_Append(connection->borrowed, owner) == 0;
}

static PyObject *py_tensor_write_queued(handle_t *self, PyObject *args)
{
    void *data;
    Py_ssize_t size;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "O&nO", to_address, &data, &size, &owner) ||
        !connection_hold(self->connection))
        return NULL;
    bool queued = borrow(self->connection, owner) &&
                  CALL_ON(self, tensor, dev_tensor_write_queued, 0, data, size);
    connection_release(self->connection);
    return none_if(queued);
}

static PyObject *py_read_start(handle_t *self, PyObject *args)
{
    void *data;
    Py_ssize_t size;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "O&nO", to_address, &data, &size, &owner))
        return NULL;
    handle_t *read = handle_new(self->connection, READ);
    if (!read)
        return NULL;
    read->resource->borrowed = Py_NewRef(owner);
    return handle_if(
        read, CALL_ON(self, tensor, dev_read_start, 0, data, size, &read->resource->as.read));
}

static PyObject *py_read_test(handle_t *self, PyObject *Py_UNUSED(args))
{
    bool done;
    return CALL_ON(self, read, dev_read_test, &done) ? PyBool_FromLong(done) : NULL;
}

static dev_status_t finish(dev_session_t *session, dev_read_t read, resource_t *resource)
{
    dev_status_t status = dev_read_finish(session, &read);
    resource->freed |= !read.id;
    return status;
}

static PyObject *py_read_finish(handle_t *self, PyObject *Py_UNUSED(args))
{
    return none_if(CALL_ON(self, read, finish, self->resource));
}

PyMethodDef tensor_functions[] = {FUNCTION(layout_bytes), {0}};
PyMethodDef session_tensor_methods[] = {FUNCTION(tensor_create), {0}};
PyMethodDef tensor_methods[] = {FUNCTION(tensor_layout),
                                FUNCTION(tensor_view_rows),
                                FUNCTION(tensor_view_shape),
                                FUNCTION(tensor_view_elements),
                                FUNCTION(tensor_view_scales),
                                FUNCTION(tensor_view_strided),
                                METHOD(tensor_transpose, METH_NOARGS),
                                FUNCTION(tensor_write),
                                FUNCTION(tensor_read),
                                FUNCTION(tensor_write_queued),
                                FUNCTION(read_start),
                                FUNCTION(read_test),
                                FUNCTION(read_finish),
                                {0}};
