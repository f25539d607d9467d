/* The things about host arrays that Python does slowly, or not at all. */
#include "client/python/native/native.h"

/* The start of the array interface's PyArrayInterface. */
typedef struct {
    int two, rank;
    char kind;
    int item_size, flags;
    Py_intptr_t *shape, *strides;
    void *data;
} array_interface_t;

/* As array.ctypes.data, which takes longer than a whole queued call. */
static PyObject *py_array_address(PyObject *Py_UNUSED(self), PyObject *array)
{
    PyObject *capsule = PyObject_GetAttrString(array, "__array_struct__");
    const array_interface_t *interface = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    PyObject *address = interface ? PyLong_FromVoidPtr(interface->data) : NULL;
    Py_XDECREF(capsule);
    return address;
}

static PyObject *py_memory_copy(PyObject *Py_UNUSED(self), PyObject *args)
{
    const char *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O&n", to_address, &data, &size))
        return NULL;
    return PyBytes_FromStringAndSize(data, size);
}

static PyObject *py_memory_equals(PyObject *Py_UNUSED(self), PyObject *args)
{
    const char *data;
    PyObject *bytes;
    char *copy;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O&S", to_address, &data, &bytes) ||
        PyBytes_AsStringAndSize(bytes, &copy, &size) != 0)
        return NULL;
    return PyBool_FromLong(size == 0 || memcmp(data, copy, size) == 0);
}

/* The start of DLPack's DLTensor, and of its DLManagedTensorVersioned. */
typedef struct {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t type_code, type_bits;
} dl_tensor_t;

typedef struct {
    uint32_t major, minor;
    void *context, *deleter;
    uint64_t flags;
    dl_tensor_t tensor;
} dl_versioned_t;

/* NumPy does the work of DLPack, but refuses the types that it lacks, such as bf16, so those cross
 * it labelled as unsigned. This gives an unconsumed capsule a new type code, and returns its old.
 */
static PyObject *py_dlpack_relabel(PyObject *Py_UNUSED(self), PyObject *args)
{
    PyObject *capsule;
    unsigned char code;
    if (!PyArg_ParseTuple(args, "Ob", &capsule, &code))
        return NULL;
    dl_tensor_t *tensor;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        dl_versioned_t *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major != 1)
            return PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", versioned->major);
        tensor = &versioned->tensor;
    } else if (!(tensor = PyCapsule_GetPointer(capsule, "dltensor"))) {
        return NULL;
    }
    long old = tensor->type_code;
    tensor->type_code = code;
    return PyLong_FromLong(old);
}

PyMethodDef array_functions[] = {
    METHOD(array_address, METH_O),
    FUNCTION(memory_copy),
    FUNCTION(memory_equals),
    FUNCTION(dlpack_relabel),
    {0},
};
