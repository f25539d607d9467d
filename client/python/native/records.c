/* The library's info structs, as the classes of _info.py, whose annotations give their layouts. */
#include "client/python/native/native.h"

/* Steps past the next member of a struct, and returns its address. */
static const void *take(const char **at, size_t size, size_t alignment)
{
    *at += -(uintptr_t)*at % alignment + size;
    return *at - size;
}

#define TAKE(at, type) (*(type const *)take(at, sizeof(type), _Alignof(type)))

/* NOLINTBEGIN(misc-no-recursion): only as deep as the classes */

static PyObject *from_struct(PyObject *type, const char *at);

static PyObject *from_list(PyObject *type, const void *const *records, size_t most)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < most && records[i]; i++)
        list = append(list, from_struct(type, records[i]));
    return list;
}

static PyObject *from_member(PyObject *annotation, const char **at)
{
    if (annotation == (PyObject *)&PyBool_Type)
        return PyBool_FromLong(TAKE(at, bool));
    if (annotation == (PyObject *)&PyLong_Type)
        return PyLong_FromUnsignedLongLong(TAKE(at, uint64_t));
    if (annotation == (PyObject *)&PyUnicode_Type) {
        const char *text = TAKE(at, const char *);
        return PyUnicode_DecodeUTF8(text, text ? (Py_ssize_t)strlen(text) : 0, "replace");
    }
    if (PyObject_HasAttrString(annotation, "__supertype__")) { /* DTypeName, the one NewType */
        const char *name = dev_dtype_name(TAKE(at, dev_dtype_t));
        return PyUnicode_FromString(name ? name : "");
    }
    PyObject *arguments = PyObject_GetAttrString(annotation, "__args__");
    if (!arguments)
        return NULL;
    PyObject *item = PyTuple_GetItem(arguments, 0); /* the annotation keeps it */
    Py_DECREF(arguments);
    bool is_shape = item == (PyObject *)&PyLong_Type;
    size_t count = is_shape ? TAKE(at, uint32_t) : TAKE(at, size_t);
    const void *items = TAKE(at, const void *);
    return is_shape ? from_shape((uint32_t)count, items) : from_list(item, items, count);
}

static PyObject *from_struct(PyObject *type, const char *at)
{
    PyObject *annotations = PyObject_GetAttrString(type, "__annotations__"), *name, *annotation;
    PyObject *values = annotations ? PyDict_New() : NULL;
    for (Py_ssize_t i = 0; values && PyDict_Next(annotations, &i, &name, &annotation);) {
        PyObject *value = from_member(annotation, &at);
        if (!value || PyDict_SetItem(values, name, value) != 0)
            Py_CLEAR(values);
        Py_XDECREF(value);
    }
    PyObject *none = values ? PyTuple_New(0) : NULL;
    PyObject *record = none ? PyObject_Call(type, none, values) : NULL;
    Py_XDECREF(none);
    Py_XDECREF(values);
    Py_XDECREF(annotations);
    return record;
}

/* NOLINTEND(misc-no-recursion) */

/* Borrowed from its module. */
static PyObject *type_named(const char *name)
{
    PyObject *module = PyImport_ImportModule("devclient._info");
    PyObject *type = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(type);
    return type;
}

PyObject *from_record(const char *type_name, const void *record)
{
    PyObject *type = type_named(type_name);
    return type ? from_struct(type, record) : NULL;
}

PyObject *from_records(const char *type_name, const void *records, size_t most)
{
    PyObject *type = type_named(type_name);
    return type ? from_list(type, records, most) : NULL;
}
