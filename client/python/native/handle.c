/* The Python object that owns a tensor, a graph, a module or a read. */
#include "client/python/native/native.h"

PyTypeObject *handle_type;

int to_handle(PyObject *object, void *out_handle)
{
    *(PyObject **)out_handle = object;
    return Py_IS_TYPE(object, handle_type) || PyArg_Parse(object, "O!", handle_type, out_handle);
}

handle_t *handle_new(connection_t *connection, kind_t kind)
{
    resource_t *resource = PyMem_Malloc(sizeof *resource);
    if (!resource) {
        PyErr_NoMemory();
        return NULL;
    }
    handle_t *handle = (handle_t *)PyType_GenericAlloc(handle_type, 0);
    if (!handle) {
        PyMem_Free(resource);
        return NULL;
    }
    *resource = (resource_t){.kind = kind, .large = kind == MODULE || kind == GRAPH};
    handle->resource = resource;
    handle->connection = (connection_t *)Py_NewRef((PyObject *)connection);
    return handle;
}

PyObject *handle_if(handle_t *handle, bool succeeded)
{
    if (!succeeded)
        Py_CLEAR(handle);
    return (PyObject *)handle;
}

dev_status_t resource_free(dev_session_t *session, resource_t *resource)
{
    if (resource->freed)
        return DEV_OK;
    uint64_t id = resource->as.id;
    dev_status_t status = resource->kind == TENSOR   ? dev_tensor_free(session, &(dev_tensor_t){id})
                          : resource->kind == GRAPH  ? dev_graph_free(session, &(dev_graph_t){id})
                          : resource->kind == MODULE ? dev_module_free(session, &(dev_module_t){id})
                                                     : dev_read_abandon(session, &(dev_read_t){id});
    resource->freed = status == DEV_OK;
    return status;
}

static PyObject *py_free(handle_t *self, PyObject *Py_UNUSED(args))
{
    connection_t *connection = self->connection;
    return none_if(connection->closing ||
                   CALL(connection, resource_free(connection->session, self->resource)));
}

static void handle_dealloc(PyObject *self)
{
    handle_t *handle = (handle_t *)self;
    PyTypeObject *type = Py_TYPE(self);
    connection_discard(handle->connection, handle->resource);
    Py_DECREF(handle->connection);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {METHOD(free, METH_NOARGS), {0}};

PyType_Spec handle_spec = {
    .name = "devclient._native.Handle",
    .basicsize = sizeof(handle_t),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, __extension__(void *) handle_dealloc},
                             {Py_tp_methods, methods},
                             {0}},
};
