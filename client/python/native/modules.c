/* States, modules, and what goes between two sessions. */
#include "client/python/native/native.h"

#define STATE_CAPSULE "devclient.state"

static void destroy_state(PyObject *capsule)
{
    dev_state_t *state = PyCapsule_GetPointer(capsule, STATE_CAPSULE);
    dev_state_destroy(&state);
}

static PyObject *from_state(dev_state_t *state)
{
    PyObject *capsule = PyCapsule_New(state, STATE_CAPSULE, destroy_state);
    if (!capsule)
        dev_state_destroy(&state);
    return capsule;
}

static int to_state(PyObject *capsule, void *out_state)
{
    return (*(dev_state_t **)out_state = PyCapsule_GetPointer(capsule, STATE_CAPSULE)) != NULL;
}

static PyObject *py_state_create(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(args))
{
    dev_state_t *state;
    return check(dev_state_create(&state)) ? from_state(state) : NULL;
}

/* Borrows the strings, and ends them with NULL. The caller frees the list with PyMem_Free(). */
static const char **to_strings(PyObject *tuple)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    const char **strings = PyMem_Calloc((size_t)count + 1, sizeof *strings);
    if (!strings)
        return (const char **)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &strings[i])) {
            PyMem_Free(strings);
            return NULL;
        }
    return strings;
}

static PyObject *py_state_open(PyObject *Py_UNUSED(self), PyObject *args)
{
    const char *path;
    PyObject *include_tuple, *exclude_tuple;
    if (!PyArg_ParseTuple(args, "yO!O!", &path, &PyTuple_Type, &include_tuple, &PyTuple_Type,
                          &exclude_tuple))
        return NULL;
    const char **include = to_strings(include_tuple);
    const char **exclude = include ? to_strings(exclude_tuple) : NULL;
    PyObject *result = NULL;
    if (exclude) {
        dev_checkpoint_options_t options = {
            .size = sizeof options, .include = include, .exclude = exclude};
        dev_state_t *state;
        PyThreadState *thread = PyEval_SaveThread();
        dev_status_t status = dev_state_open(path, &options, &state);
        PyEval_RestoreThread(thread);
        result = check(status) ? from_state(state) : NULL;
    }
    PyMem_Free(include);
    PyMem_Free(exclude);
    return result;
}

static PyObject *py_state_select(PyObject *Py_UNUSED(self), PyObject *args)
{
    dev_state_t *state, *chosen;
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "O&O!", to_state, &state, &PyTuple_Type, &tuple))
        return NULL;
    const char **names = to_strings(tuple);
    bool made =
        names && check(dev_state_select(state, names, (size_t)PyTuple_Size(tuple), &chosen));
    PyMem_Free(names);
    return made ? from_state(chosen) : NULL;
}

static PyObject *py_state_contents(PyObject *Py_UNUSED(self), PyObject *args)
{
    dev_state_t *state;
    if (!PyArg_ParseTuple(args, "O&", to_state, &state))
        return NULL;
    return from_record("Contents", dev_state_contents(state));
}

static PyObject *py_state_read(PyObject *Py_UNUSED(self), PyObject *args)
{
    dev_state_t *state;
    const char *name;
    Py_ssize_t offset, size;
    void *data;
    if (!PyArg_ParseTuple(args, "O&snO&n", to_state, &state, &name, &offset, to_address, &data,
                          &size))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    dev_status_t status = dev_state_read(state, name, (size_t)offset, data, (size_t)size);
    PyEval_RestoreThread(thread);
    return none_if(check(status));
}

static PyObject *py_state_add(PyObject *Py_UNUSED(self), PyObject *args)
{
    dev_state_t *state;
    const char *name, *dtype;
    dev_layout_t layout = {0};
    const void *data;
    if (!PyArg_ParseTuple(args, "O&ssO&O&", to_state, &state, &name, &dtype, to_shape, &layout,
                          to_address, &data))
        return NULL;
    layout.dtype = dev_dtype_from_name(dtype);
    return none_if(check(
        layout.dtype ? dev_state_add(state, name, &layout, data)
                     : dev_state_add_opaque(state, name, dtype, layout.rank, layout.shape, data)));
}

static PyObject *py_state_tie(PyObject *Py_UNUSED(self), PyObject *args)
{
    dev_state_t *state;
    const char *name, *to;
    return none_if(PyArg_ParseTuple(args, "O&ss", to_state, &state, &name, &to) &&
                   check(dev_state_tie(state, name, to)));
}

static PyObject *py_state_set_metadata(PyObject *Py_UNUSED(self), PyObject *args)
{
    dev_state_t *state;
    const char *key, *value;
    return none_if(PyArg_ParseTuple(args, "O&ss", to_state, &state, &key, &value) &&
                   check(dev_state_set_metadata(state, key, value)));
}

/* An exception stays set, and so interrupts the next wait. */
static void report_progress(void *function, const dev_progress_t *progress)
{
    if (function == Py_None)
        return;
    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallFunction(function, "N", from_record("Progress", progress)));
    PyGILState_Release(gil);
}

static PyObject *py_module_load(connection_t *self, PyObject *args)
{
    dev_state_t *state;
    dev_load_options_t options = {.size = sizeof options, .progress = report_progress};
    PyObject *overrides_tuple;
    if (!PyArg_ParseTuple(args, "O&O&O!O", to_state, &state, to_dtype, &options.quantize,
                          &PyTuple_Type, &overrides_tuple, &options.context))
        return NULL;
    const char **overrides = to_strings(overrides_tuple);
    options.overrides = overrides;
    handle_t *module = overrides ? handle_new(self, MODULE) : NULL;
    bool loaded = module && CALL(self, dev_module_load(self->session, state, &options,
                                                       &module->resource->as.module));
    PyMem_Free(overrides);
    return handle_if(module, loaded);
}

static PyObject *py_weight_dtype(PyObject *Py_UNUSED(self), PyObject *args)
{
    const char *name, *overrides[] = {NULL, NULL};
    dev_layout_t layout = {0};
    dev_load_options_t options = {.size = sizeof options, .overrides = overrides};
    dev_dtype_t dtype;
    if (!PyArg_ParseTuple(args, "sO&O&O&z", &name, to_dtype, &layout.dtype, to_shape, &layout,
                          to_dtype, &options.quantize, &overrides[0]) ||
        !check(dev_weight_dtype(name, &layout, &options, &dtype)))
        return NULL;
    return PyUnicode_FromString(dev_dtype_name(dtype));
}

static PyObject *py_weight_rounding(connection_t *self, PyObject *args)
{
    dev_dtype_t dtype;
    dev_scale_rounding_t rounding;
    const dev_op_def_t *quantize;
    if (!PyArg_ParseTuple(args, "O&", to_dtype, &dtype) ||
        !check(dev_op_find("quantize", &quantize)))
        return NULL;
    return ASK(self, dev_weight_rounding(self->session, dtype, &rounding),
               PyUnicode_FromString(dev_op_param(quantize, 0)->choices[rounding]));
}

static PyObject *py_module_attach(connection_t *self, PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    handle_t *module = handle_new(self, MODULE);
    return handle_if(module, module && CALL(self, dev_module_attach(self->session, name,
                                                                    &module->resource->as.module)));
}

static PyObject *py_module_load_state(handle_t *self, PyObject *args)
{
    dev_state_t *state;
    int strict;
    dev_load_options_t options = {.size = sizeof options, .progress = report_progress};
    return none_if(PyArg_ParseTuple(args, "O&pO", to_state, &state, &strict, &options.context) &&
                   CALL_ON(self, module, dev_module_load_state, state, strict, &options));
}

static PyObject *py_module_contents(handle_t *self, PyObject *Py_UNUSED(args))
{
    const dev_contents_t *contents;
    return ASK(self->connection,
               dev_module_contents(self->connection->session, self->resource->as.module, &contents),
               from_record("Contents", contents));
}

static PyObject *py_module_tensor(handle_t *self, PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    handle_t *view = handle_new(self->connection, TENSOR);
    if (!view)
        return NULL;
    view->resource->large = true;
    return handle_if(view,
                     CALL_ON(self, module, dev_module_tensor, name, &view->resource->as.tensor));
}

static PyObject *py_module_stack(handle_t *self, PyObject *args)
{
    PyObject *tuple;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &tuple))
        return NULL;
    const size_t count = (size_t)PyTuple_Size(tuple);
    const char **names = to_strings(tuple);
    handle_t *stack = names ? handle_new(self->connection, TENSOR) : NULL;
    if (stack)
        stack->resource->large = true;
    bool made =
        stack && CALL_ON(self, module, dev_module_stack, names, count, &stack->resource->as.tensor);
    PyMem_Free(names);
    return handle_if(stack, made);
}

static PyObject *py_module_save(handle_t *self, PyObject *args)
{
    const char *path;
    dev_fetch_options_t options = {.size = sizeof options, .progress = report_progress};
    return none_if(PyArg_ParseTuple(args, "yO", &path, &options.context) &&
                   CALL_ON(self, module, dev_module_save, path, &options));
}

static PyObject *py_module_publish(handle_t *self, PyObject *args)
{
    const char *name;
    int keep;
    if (!PyArg_ParseTuple(args, "sp", &name, &keep))
        return NULL;
    dev_publish_options_t options = {.size = sizeof options, .keep = keep};
    return none_if(CALL_ON(self, module, dev_module_publish, name, &options));
}

static PyObject *py_module_move_name(handle_t *self, PyObject *args)
{
    const char *name, *from_device;
    int replace;
    return none_if(PyArg_ParseTuple(args, "ssp", &name, &from_device, &replace) &&
                   CALL_ON(self, module, dev_module_move_name, name, from_device, replace));
}

/* In a fixed order, so that two threads that go opposite ways cannot deadlock. */
static bool hold_both(connection_t *from, connection_t *to)
{
    connection_t *first = (uintptr_t)from < (uintptr_t)to ? from : to;
    if (!connection_hold(first))
        return false;
    if (connection_hold(first == from ? to : from))
        return true;
    connection_release(first);
    return false;
}

static void release_both(connection_t *from, connection_t *to)
{
    to->caller = NULL;
    connection_release(from);
    connection_release(to);
}

/* Marks `to` as in use by the call that `from` has entered. Returns its session. */
static dev_session_t *join(const connection_t *from, connection_t *to)
{
    to->caller = from->caller;
    return to->session;
}

static PyObject *py_copy_between(handle_t *self, PyObject *args)
{
    handle_t *out;
    if (!PyArg_ParseTuple(args, "O&", to_handle, &out) ||
        !hold_both(self->connection, out->connection))
        return NULL;
    bool copied = CALL_ON(self, tensor, dev_copy_between, join(self->connection, out->connection),
                          out->resource->as.tensor);
    release_both(self->connection, out->connection);
    return none_if(copied);
}

static dev_status_t move(const handle_t *module, const handle_t *moved)
{
    connection_t *from = module->connection;
    dev_module_t id = module->resource->as.module;
    dev_status_t status = dev_module_move(from->session, &id, join(from, moved->connection));
    if (status == DEV_OK) {
        module->resource->freed = true;
        moved->resource->as.module = id;
    }
    return status;
}

static PyObject *py_module_move(handle_t *self, PyObject *args)
{
    connection_t *to;
    if (!PyArg_ParseTuple(args, "O!", connection_type, &to) || !hold_both(self->connection, to))
        return NULL;
    handle_t *moved = handle_new(to, MODULE);
    bool arrived = moved && CALL(self->connection, move(self, moved));
    release_both(self->connection, to);
    return handle_if(moved, arrived);
}

PyMethodDef state_functions[] = {FUNCTION(state_create), FUNCTION(state_open),
                                 FUNCTION(state_select), FUNCTION(state_contents),
                                 FUNCTION(state_read),   FUNCTION(state_add),
                                 FUNCTION(state_tie),    FUNCTION(state_set_metadata),
                                 FUNCTION(weight_dtype), {0}};
PyMethodDef session_module_methods[] = {
    FUNCTION(module_load), FUNCTION(module_attach), FUNCTION(weight_rounding), {0}};
PyMethodDef module_methods[] = {FUNCTION(module_load_state), FUNCTION(module_contents),
                                FUNCTION(module_tensor),     FUNCTION(module_stack),
                                FUNCTION(module_save),       FUNCTION(module_publish),
                                FUNCTION(module_move_name),  FUNCTION(module_move),
                                FUNCTION(copy_between),      {0}};
