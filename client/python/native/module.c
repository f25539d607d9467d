/* The extension's entry point, its errors and its plain conversions. */
#include "client/python/native/native.h"

static PyObject *make_error; /* devclient.errors.from_status */

bool fail(const char *status_name, const char *message)
{
    PyObject *error = PyObject_CallFunction(make_error, "ss", status_name, message);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}

bool check(dev_status_t status)
{
    return status == DEV_OK || fail(dev_status_name(status), dev_last_error());
}

PyObject *none_if(bool succeeded)
{
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

int to_address(PyObject *integer, void *out_pointer)
{
    void *pointer = PyLong_AsVoidPtr(integer);
    *(void **)out_pointer = pointer;
    return pointer || !PyErr_Occurred();
}

int to_dtype(PyObject *name_or_none, void *out_dtype)
{
    const char *name;
    if (!PyArg_Parse(name_or_none, "z", &name))
        return false;
    dev_dtype_t dtype = name ? dev_dtype_from_name(name) : 0;
    *(dev_dtype_t *)out_dtype = dtype;
    return dtype || !name || fail(dev_status_name(DEV_ERR_TYPE), "no type has that name");
}

int to_shape(PyObject *tuple, void *out_layout)
{
    dev_layout_t *layout = out_layout;
    Py_ssize_t rank = PyTuple_Size(tuple);
    if (rank > DEV_MAX_RANK) {
        char message[80];
        snprintf(message, sizeof message, "the shape has %zd dimensions; the limit is %d", rank,
                 DEV_MAX_RANK);
        return fail(dev_status_name(DEV_ERR_SHAPE), message);
    }
    layout->rank = (uint32_t)rank;
    for (Py_ssize_t i = 0; i < rank && !PyErr_Occurred(); i++)
        layout->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred();
}

PyObject *from_shape(uint32_t rank, const int64_t *shape)
{
    PyObject *tuple = PyTuple_New(rank);
    for (uint32_t i = 0; tuple && i < rank; i++) {
        PyObject *length = PyLong_FromLongLong(shape[i]);
        if (!length || PyTuple_SetItem(tuple, i, length) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *append(PyObject *list, PyObject *item)
{
    if (list && (!item || PyList_Append(list, item) != 0))
        Py_CLEAR(list);
    Py_XDECREF(item);
    return list;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyMethodDef *const *tables,
                     PyTypeObject **out_type)
{
    PyObject *type = PyType_FromSpec(spec);
    *out_type = (PyTypeObject *)type;
    for (; type && *tables; tables++)
        for (PyMethodDef *method = *tables; type && method->ml_name; method++) {
            PyObject *descriptor = PyDescr_NewMethod(*out_type, method);
            if (!descriptor || PyObject_SetAttrString(type, method->ml_name, descriptor) != 0)
                Py_CLEAR(type);
            Py_XDECREF(descriptor);
        }
    return type && PyModule_AddType(module, *out_type) == 0;
}

static bool fill_in(PyObject *module)
{
    PyMethodDef *const of_module[] = {
        connection_functions, node_functions,  state_functions, tensor_functions,
        op_functions,         array_functions, type_functions,  NULL};
    PyMethodDef *const of_connection[] = {node_methods,           session_methods,
                                          session_module_methods, session_tensor_methods,
                                          session_op_methods,     NULL};
    PyMethodDef *const of_handle[] = {graph_methods, tensor_methods, module_methods, NULL};
    for (PyMethodDef *const *table = of_module; *table; table++)
        if (PyModule_AddFunctions(module, *table) != 0)
            return false;
    PyObject *errors = PyImport_ImportModule("devclient._errors");
    make_error = errors ? PyObject_GetAttrString(errors, "from_status") : NULL;
    Py_XDECREF(errors);
    return make_error && add_type(module, &connection_spec, of_connection, &connection_type) &&
           add_type(module, &handle_spec, of_handle, &handle_type) &&
           PyModule_AddStringConstant(module, "version", dev_version()) == 0;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "devclient._native",
                                     .m_size = -1};
    connection_watch_forks();
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill_in(module))
        Py_CLEAR(module);
    return module;
}
