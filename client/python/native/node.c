/* Keys, and questions about a node. */
#include "client/python/native/native.h"

static PyObject *py_key_create(PyObject *Py_UNUSED(self), PyObject *args)
{
    const char *path;
    char public_key[DEV_KEY_TEXT_BYTES];
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    return check(dev_key_create(path, public_key)) ? PyUnicode_FromString(public_key) : NULL;
}

static PyObject *py_node_ping(connection_t *self, PyObject *Py_UNUSED(args))
{
    return none_if(CALL(self, dev_node_ping(self->node)));
}

static PyObject *py_node_info(connection_t *self, PyObject *Py_UNUSED(args))
{
    const dev_node_info_t *info;
    return ASK(self, dev_node_info(self->node, &info), from_record("NodeInfo", info));
}

static PyObject *py_node_diagnose(connection_t *self, PyObject *Py_UNUSED(args))
{
    const dev_diagnosis_t *found;
    return ASK(self, dev_node_diagnose(self->node, &found),
               from_records("BackendInfo", found->backends, found->backend_count));
}

static PyObject *py_node_sessions(connection_t *self, PyObject *Py_UNUSED(args))
{
    const dev_session_info_t *const *list;
    return ASK(self, dev_node_sessions(self->node, &list),
               from_records("SessionInfo", list, SIZE_MAX));
}

static PyObject *py_node_modules(connection_t *self, PyObject *Py_UNUSED(args))
{
    const dev_module_info_t *const *list;
    return ASK(self, dev_node_modules(self->node, &list),
               from_records("ModuleInfo", list, SIZE_MAX));
}

static PyObject *py_node_kernels(connection_t *self, PyObject *args)
{
    const char *device;
    const dev_kernel_info_t *const *list;
    if (!PyArg_ParseTuple(args, "z", &device))
        return NULL;
    return ASK(self, dev_node_kernels(self->node, device, &list),
               from_records("KernelInfo", list, SIZE_MAX));
}

static PyObject *py_node_end_session(connection_t *self, PyObject *args)
{
    unsigned long long id;
    return none_if(PyArg_ParseTuple(args, "K", &id) &&
                   CALL(self, dev_node_end_session(self->node, id)));
}

static PyObject *py_node_drop_module(connection_t *self, PyObject *args)
{
    const char *name, *device;
    return none_if(PyArg_ParseTuple(args, "sz", &name, &device) &&
                   CALL(self, dev_node_drop_module(self->node, name, device)));
}

PyMethodDef node_functions[] = {FUNCTION(key_create), {0}};
PyMethodDef node_methods[] = {
    FUNCTION(node_ping),        FUNCTION(node_info),        FUNCTION(node_diagnose),
    FUNCTION(node_sessions),    FUNCTION(node_modules),     FUNCTION(node_kernels),
    FUNCTION(node_end_session), FUNCTION(node_drop_module), {0}};
