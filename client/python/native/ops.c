/* The ops. Each takes its session, its tensors in the order of the C call, then its options. */
#include "client/python/native/native.h"

static int to_flag(PyObject *object, void *out_flag)
{
    int truth = PyObject_IsTrue(object);
    *(bool *)out_flag = truth > 0;
    return truth >= 0;
}

static PyObject *py_copy(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t in, out;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_connection, &connection, to_tensor, &in, to_tensor,
                          &out))
        return NULL;
    return none_if(CALL(connection, dev_copy(connection->session, in, out)));
}

static PyObject *py_fill(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t out;
    double value;
    if (!PyArg_ParseTuple(args, "O&O&d", to_connection, &connection, to_tensor, &out, &value))
        return NULL;
    return none_if(CALL(connection, dev_fill(connection->session, value, out)));
}

static PyObject *py_cast(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t in, out;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_connection, &connection, to_tensor, &in, to_tensor,
                          &out))
        return NULL;
    return none_if(CALL(connection, dev_cast(connection->session, in, out)));
}

static PyObject *py_matmul(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t a, b, out;
    dev_matmul_options_t options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&O&", to_connection, &connection, to_tensor, &a,
                          to_tensor, &b, to_tensor, &out, to_tensor, &options.bias, to_flag,
                          &options.transpose_a, to_flag, &options.transpose_b))
        return NULL;
    return none_if(CALL(connection, dev_matmul(connection->session, a, b, out, &options)));
}

static PyObject *py_grouped_matmul(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t a, b, counts, out;
    dev_matmul_options_t options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&O&", to_connection, &connection, to_tensor, &a,
                          to_tensor, &b, to_tensor, &counts, to_tensor, &out, to_tensor,
                          &options.bias, to_flag, &options.transpose_b))
        return NULL;
    return none_if(
        CALL(connection, dev_grouped_matmul(connection->session, a, b, counts, out, &options)));
}

static PyObject *py_grouped_matmul_host(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t a, b, out;
    dev_matmul_options_t options = {.size = sizeof options};
    const int64_t *counts;
    Py_ssize_t groups;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&nO&O&", to_connection, &connection, to_tensor, &a,
                          to_tensor, &b, to_tensor, &out, to_address, &counts, &groups, to_tensor,
                          &options.bias, to_flag, &options.transpose_b))
        return NULL;
    return none_if(CALL(connection, dev_grouped_matmul_host(connection->session, a, b, counts,
                                                            groups, out, &options)));
}

static PyObject *py_quantize(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t in, out;
    dev_quantize_options_t options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O&O&O&IO&", to_connection, &connection, to_tensor, &in, to_tensor,
                          &out, &options.scale_rounding, to_flag, &options.per_tensor))
        return NULL;
    return none_if(CALL(connection, dev_quantize(connection->session, in, out, &options)));
}

static PyObject *py_dequantize(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t in, out;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_connection, &connection, to_tensor, &in, to_tensor,
                          &out))
        return NULL;
    return none_if(CALL(connection, dev_dequantize(connection->session, in, out)));
}

static PyObject *py_activate(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t in, out;
    dev_activation_t function;
    dev_activate_options_t options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O&O&O&IIff", to_connection, &connection, to_tensor, &in, to_tensor,
                          &out, &function, &options.gate, &options.alpha, &options.limit))
        return NULL;
    return none_if(
        CALL(connection, dev_activate(connection->session, function, in, out, &options)));
}

static PyObject *py_gather_rows(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t in, indices, out;
    if (!PyArg_ParseTuple(args, "O&O&O&O&", to_connection, &connection, to_tensor, &in, to_tensor,
                          &indices, to_tensor, &out))
        return NULL;
    return none_if(CALL(connection, dev_gather_rows(connection->session, in, indices, out)));
}

static PyObject *py_sum_rows(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_tensor_t in, indices, weights, out;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", to_connection, &connection, to_tensor, &in, to_tensor,
                          &indices, to_tensor, &weights, to_tensor, &out))
        return NULL;
    return none_if(CALL(connection, dev_sum_rows(connection->session, in, indices, weights, out)));
}

PyMethodDef op_functions[] = {
    FUNCTION(copy),        FUNCTION(fill),           FUNCTION(cast),
    FUNCTION(matmul),      FUNCTION(grouped_matmul), FUNCTION(grouped_matmul_host),
    FUNCTION(quantize),    FUNCTION(dequantize),     FUNCTION(activate),
    FUNCTION(gather_rows), FUNCTION(sum_rows),       {0},
};
