/* Keys, and questions about a node. The library's answer lasts until the next question, so the
 * connection stays held until it is converted. */
#include "client/python/native/native.h"

static PyObject *py_key_create(PyObject *Py_UNUSED(self), PyObject *args)
{
    const char *path;
    char public_key[DEV_KEY_TEXT_BYTES];
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    return check(dev_key_create(path, public_key)) ? PyUnicode_FromString(public_key) : NULL;
}

static PyObject *py_node_ping(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection))
        return NULL;
    return none_if(CALL(connection, dev_node_ping(connection->node)));
}

static PyObject *py_node_info(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    const dev_node_info_t *info;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection) || !connection_hold(connection))
        return NULL;
    PyObject *result = CALL(connection, dev_node_info(connection->node, &info))
                           ? from_record(info, node_fields)
                           : NULL;
    connection_release(connection);
    return result;
}

static PyObject *py_node_diagnose(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    const dev_diagnosis_t *diagnosis;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection) || !connection_hold(connection))
        return NULL;
    PyObject *result = CALL(connection, dev_node_diagnose(connection->node, &diagnosis))
                           ? from_record(diagnosis, diagnosis_fields)
                           : NULL;
    connection_release(connection);
    return result;
}

static PyObject *py_node_sessions(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    const dev_session_info_t *const *sessions;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection) || !connection_hold(connection))
        return NULL;
    PyObject *result = CALL(connection, dev_node_sessions(connection->node, &sessions))
                           ? from_records(sessions, session_fields)
                           : NULL;
    connection_release(connection);
    return result;
}

static PyObject *py_node_modules(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    const dev_module_info_t *const *modules;
    if (!PyArg_ParseTuple(args, "O&", to_connection, &connection) || !connection_hold(connection))
        return NULL;
    PyObject *result = CALL(connection, dev_node_modules(connection->node, &modules))
                           ? from_records(modules, module_fields)
                           : NULL;
    connection_release(connection);
    return result;
}

static PyObject *py_node_kernels(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    const char *device;
    const dev_kernel_info_t *const *kernels;
    if (!PyArg_ParseTuple(args, "O&z", to_connection, &connection, &device) ||
        !connection_hold(connection))
        return NULL;
    PyObject *result = CALL(connection, dev_node_kernels(connection->node, device, &kernels))
                           ? from_records(kernels, kernel_fields)
                           : NULL;
    connection_release(connection);
    return result;
}

static PyObject *py_node_end_session(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    unsigned long long id;
    if (!PyArg_ParseTuple(args, "O&K", to_connection, &connection, &id))
        return NULL;
    return none_if(CALL(connection, dev_node_end_session(connection->node, id)));
}

static PyObject *py_node_drop_module(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    const char *name, *device;
    if (!PyArg_ParseTuple(args, "O&sz", to_connection, &connection, &name, &device))
        return NULL;
    return none_if(CALL(connection, dev_node_drop_module(connection->node, name, device)));
}

PyMethodDef node_functions[] = {
    FUNCTION(key_create),       FUNCTION(node_ping),
    FUNCTION(node_info),        FUNCTION(node_diagnose),
    FUNCTION(node_sessions),    FUNCTION(node_modules),
    FUNCTION(node_kernels),     FUNCTION(node_end_session),
    FUNCTION(node_drop_module), {0},
};
