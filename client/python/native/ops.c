/* Any op, by its description. _ops.py makes a function of each. */
#include "client/python/native/native.h"

/* One call. Its arguments are the op's address, the type of `out` or None, a Tensor or None for
 * each operand, and a value for each parameter. */
typedef struct {
    const dev_op_def_t *op;
    dev_dtype_t dtype;
    size_t count, param_count;
    PyObject *const *operands;
    PyObject *first; /* of those that are given; an output gets its class and its session */
    connection_t *connection;
    dev_tensor_t tensors[DEV_MAX_OPERANDS];
    dev_layout_t layouts[DEV_MAX_OPERANDS];
    dev_param_t params[DEV_MAX_OP_PARAMS];
    handle_t *made[DEV_MAX_OPERANDS]; /* for the outputs that are not given */
    bool infers;
} call_t;

static PyObject *handle_name, *session_name;

static PyObject *from_choices(const char *const *choices)
{
    PyObject *list = PyList_New(0);
    for (; list && choices && *choices; choices++)
        list = append(list, PyUnicode_FromString(*choices));
    return list;
}

static bool to_choice(PyObject *value, const dev_param_info_t *info, int64_t *out_number)
{
    for (*out_number = 0; PyUnicode_Check(value) && info->choices[*out_number]; ++*out_number)
        if (PyUnicode_CompareWithASCIIString(value, info->choices[*out_number]) == 0)
            return true;
    PyObject *choices = from_choices(info->choices);
    PyObject *message =
        choices ? PyUnicode_FromFormat("%s: %A is not one of %A", info->name, value, choices)
                : NULL;
    if (message)
        fail(dev_status_name(DEV_ERR_INVALID), PyUnicode_AsUTF8AndSize(message, NULL));
    Py_XDECREF(message);
    Py_XDECREF(choices);
    return false;
}

static bool to_param(PyObject *value, const dev_param_info_t *info, dev_param_t *out_param)
{
    if (value == Py_None && info->choices && strcmp(info->choices[0], "none") == 0)
        out_param->integer = 0;
    else if (info->choices)
        return to_choice(value, info, &out_param->integer);
    else if (info->kind == DEV_PARAM_REAL)
        out_param->real = PyFloat_AsDouble(value);
    else
        out_param->integer =
            info->kind == DEV_PARAM_FLAG ? PyObject_IsTrue(value) : PyLong_AsLongLong(value);
    return !PyErr_Occurred();
}

static bool take_operand(call_t *call, size_t i)
{
    PyObject *operand = call->operands[i];
    call->tensors[i].id = 0;
    call->made[i] = NULL;
    if (operand == Py_None) {
        call->infers |= dev_op_operand(call->op, i)->role == DEV_ROLE_WRITTEN;
        return true;
    }
    handle_t *handle = (handle_t *)PyObject_GetAttr(operand, handle_name);
    bool is_tensor =
        handle && Py_IS_TYPE((PyObject *)handle, handle_type) && handle->resource->kind == TENSOR;
    if (is_tensor)
        call->tensors[i] = handle->resource->as.tensor;
    else
        PyErr_Format(PyExc_TypeError,
                     "%s: %s must be a Tensor, not %R: upload data with Session.tensor()",
                     dev_op_name(call->op), dev_op_operand(call->op, i)->name, Py_TYPE(operand));
    if (is_tensor && !call->first) {
        call->first = operand;
        call->connection = handle->connection;
    }
    Py_XDECREF((PyObject *)handle);
    return is_tensor;
}

static bool parse(call_t *call, PyObject *const *args, Py_ssize_t given)
{
    call->count = call->param_count = 0;
    call->first = NULL;
    call->infers = false;
    call->dtype = 0;
    if (given < 2) {
        PyErr_BadArgument();
        return false;
    }
    if (!to_address(args[0], &call->op) || (args[1] != Py_None && !to_dtype(args[1], &call->dtype)))
        return false;
    PyObject *const *next = call->operands = args + 2, *const *end = args + given;
    for (; next < end && dev_op_operand(call->op, call->count); next++)
        if (!take_operand(call, call->count++))
            return false;
    for (const dev_param_info_t *info;
         next < end && (info = dev_op_param(call->op, call->param_count)); next++)
        if (!to_param(*next, info, &call->params[call->param_count++]))
            return false;
    if (!call->first)
        PyErr_Format(PyExc_TypeError, "%s needs a Tensor, not None", dev_op_name(call->op));
    return call->first;
}

/* These three need no GIL. */

static dev_status_t infer(call_t *call)
{
    dev_status_t status = DEV_OK;
    for (size_t i = 0; i < call->count && status == DEV_OK; i++) {
        call->layouts[i] = (dev_layout_t){.dtype = i ? 0 : call->dtype};
        if (call->tensors[i].id)
            status =
                dev_tensor_layout(call->connection->session, call->tensors[i], &call->layouts[i]);
    }
    return status == DEV_OK
               ? dev_op_infer(call->op, call->layouts, call->count, call->params, call->param_count)
               : status;
}

static dev_status_t run(call_t *call)
{
    dev_session_t *session = call->connection->session;
    dev_status_t status = call->infers ? infer(call) : DEV_OK;
    for (size_t i = 0; i < call->count && status == DEV_OK; i++) {
        if (!call->made[i] || !call->layouts[i].dtype)
            continue;
        status = tensor_create(session, &call->layouts[i], call->made[i]->resource);
        call->tensors[i] = call->made[i]->resource->as.tensor;
    }
    return status == DEV_OK ? dev_op_run(session, call->op, call->tensors, call->count,
                                         call->params, call->param_count)
                            : status;
}

static dev_status_t ask(call_t *call)
{
    dev_session_t *session = call->connection->session;
    int64_t arrays[DEV_MAX_OPERANDS][DEV_MAX_RANK];
    const int64_t *strides[DEV_MAX_OPERANDS] = {NULL};
    dev_status_t status = infer(call);
    for (size_t i = 0; i < call->count && status == DEV_OK; i++) {
        if (!call->tensors[i].id)
            continue;
        strides[i] = arrays[i];
        dev_tensor_layout(session, call->tensors[i], &call->layouts[i]); /* as it was given */
        status = dev_tensor_strides(session, call->tensors[i], arrays[i]);
    }
    return status == DEV_OK ? dev_op_supported(session, call->op, call->layouts, strides,
                                               call->count, call->params, call->param_count)
                            : status;
}

static PyObject *output(const call_t *call, size_t i)
{
    if (!call->made[i])
        return Py_NewRef(call->operands[i]);
    const dev_layout_t *layout = &call->layouts[i];
    PyObject *session = PyObject_GetAttr(call->first, session_name), *tensor = NULL;
    PyObject *dtype = PyUnicode_FromString(dev_dtype_name(layout->dtype));
    PyObject *shape = from_shape(layout->rank, layout->shape);
    if (session && dtype && shape)
        tensor = PyObject_CallFunctionObjArgs((PyObject *)Py_TYPE(call->first), session,
                                              call->made[i], dtype, shape, NULL);
    Py_XDECREF(session);
    Py_XDECREF(dtype);
    Py_XDECREF(shape);
    return tensor;
}

/* `out`, or a tuple if the op has more outputs for these inputs. */
static PyObject *outputs(const call_t *call)
{
    PyObject *list = NULL, *out = output(call, 0);
    for (size_t i = 1; out && i < call->count; i++)
        if (dev_op_operand(call->op, i)->role == DEV_ROLE_WRITTEN && call->tensors[i].id &&
            !(list = append(list ? list : Py_BuildValue("[O]", out), output(call, i))))
            Py_CLEAR(out);
    if (list) {
        Py_DECREF(out);
        out = PyList_AsTuple(list);
        Py_DECREF(list);
    }
    return out;
}

static PyObject *py_op_run(PyObject *Py_UNUSED(self), PyObject *const *args, Py_ssize_t given)
{
    call_t call;
    if (!parse(&call, args, given))
        return NULL;
    bool ready = true;
    for (size_t i = 0; call.infers && i < call.count && ready; i++)
        if (call.operands[i] == Py_None && dev_op_operand(call.op, i)->role == DEV_ROLE_WRITTEN)
            ready = (call.made[i] = handle_new(call.connection, TENSOR));
    PyObject *result = ready && CALL(call.connection, run(&call)) ? outputs(&call) : NULL;
    for (size_t i = 0; i < call.count; i++)
        Py_XDECREF((PyObject *)call.made[i]);
    return result;
}

static PyObject *py_op_require(PyObject *Py_UNUSED(self), PyObject *const *args, Py_ssize_t given)
{
    call_t call;
    return none_if(parse(&call, args, given) && CALL(call.connection, ask(&call)));
}

/* As op_require, with a (type, shape, strides) or None in the place of each tensor. */
static PyObject *py_op_require_layouts(connection_t *self, PyObject *args)
{
    const dev_op_def_t *op;
    PyObject *operands, *values;
    if (!PyArg_ParseTuple(args, "O&O!O!", to_address, &op, &PyList_Type, &operands, &PyList_Type,
                          &values))
        return NULL;
    dev_layout_t layouts[DEV_MAX_OPERANDS] = {0}, steps[DEV_MAX_OPERANDS];
    const int64_t *strides[DEV_MAX_OPERANDS] = {NULL};
    dev_param_t params[DEV_MAX_OP_PARAMS];
    size_t count = 0, param_count = 0;
    for (; dev_op_operand(op, count); count++) {
        PyObject *operand = PyList_GetItem(operands, (Py_ssize_t)count);
        if (operand == Py_None)
            continue;
        if (!operand || !PyArg_ParseTuple(operand, "O&O&O&", to_dtype, &layouts[count].dtype,
                                          to_shape, &layouts[count], to_shape, &steps[count]))
            return NULL;
        strides[count] = steps[count].shape;
    }
    for (const dev_param_info_t *info; (info = dev_op_param(op, param_count)); param_count++) {
        PyObject *value = PyList_GetItem(values, (Py_ssize_t)param_count);
        if (!value || !to_param(value, info, &params[param_count]))
            return NULL;
    }
    return none_if(CALL(
        self, dev_op_supported(self->session, op, layouts, strides, count, params, param_count)));
}

static PyObject *describe(const dev_op_def_t *op)
{
    PyObject *operands = PyList_New(0), *params = PyList_New(0);
    const dev_operand_info_t *operand;
    const dev_param_info_t *param;
    for (size_t i = 0; operands && (operand = dev_op_operand(op, i)); i++) {
        PyObject *dtypes = PyList_New(0);
        for (dev_dtype_t family = 1; dtypes && dev_dtype_name(family); family++)
            if (operand->dtypes >> family & 1)
                dtypes = append(dtypes, PyUnicode_FromString(dev_dtype_name(family)));
        operands = append(operands, Py_BuildValue("siiiN", operand->name, operand->role,
                                                  operand->optional, operand->strides, dtypes));
    }
    for (size_t i = 0; params && (param = dev_op_param(op, i)); i++)
        params = append(params, Py_BuildValue("sidN", param->name, param->kind, param->usual,
                                              from_choices(param->choices)));
    return Py_BuildValue("NssNN", PyLong_FromVoidPtr((void *)op), dev_op_name(op),
                         dev_op_summary(op), operands, params);
}

static PyObject *py_op_list(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(args))
{
    handle_name = PyUnicode_InternFromString("_handle");
    session_name = PyUnicode_InternFromString("session");
    PyObject *list = handle_name && session_name ? PyList_New(0) : NULL;
    for (const dev_op_def_t *op = NULL; list && (op = dev_op_next(op));)
        list = append(list, describe(op));
    return list;
}

PyMethodDef op_functions[] = {
    FUNCTION(op_list), METHOD(op_run, METH_FASTCALL), METHOD(op_require, METH_FASTCALL), {0}};
PyMethodDef session_op_methods[] = {FUNCTION(op_require_layouts), {0}};
