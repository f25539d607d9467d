/* Types by name, and what the quantised ones are made of. */
#include "client/python/native/native.h"

static PyObject *py_dtype_name(PyObject *Py_UNUSED(self), PyObject *args)
{
    const char *name;
    int of_weights;
    if (!PyArg_ParseTuple(args, "sp", &name, &of_weights))
        return NULL;
    dev_dtype_t dtype = of_weights ? dev_weight_dtype_from_name(name) : dev_dtype_from_name(name);
    return Py_BuildValue("z", dev_dtype_name(dtype));
}

static PyObject *py_quantized_types(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(args))
{
    PyObject *list = PyList_New(0);
    for (dev_dtype_t dtype = 1; list && dtype < DEV_DTYPE_RANGE; dtype++) {
        if (!dev_dtype_name(dtype))
            continue;
        const dev_quantization_t parts = dev_dtype_quantization(dtype);
        if (parts.element)
            list = append(list, Py_BuildValue("siIsii", dev_dtype_name(dtype), parts.element,
                                              parts.group, dev_dtype_name(parts.scale_dtype),
                                              parts.zero_points, parts.ordered));
    }
    return list;
}

PyMethodDef type_functions[] = {FUNCTION(dtype_name), FUNCTION(quantized_types), {0}};
