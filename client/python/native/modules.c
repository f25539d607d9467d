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
static const char **to_patterns(PyObject *tuple)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    const char **patterns = PyMem_Calloc((size_t)count + 1, sizeof *patterns);
    if (!patterns)
        return (const char **)PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &patterns[i])) {
            PyMem_Free(patterns);
            return NULL;
        }
    return patterns;
}

static PyObject *py_state_open(PyObject *Py_UNUSED(self), PyObject *args)
{
    const char *path;
    PyObject *include_tuple, *exclude_tuple;
    if (!PyArg_ParseTuple(args, "yO!O!", &path, &PyTuple_Type, &include_tuple, &PyTuple_Type,
                          &exclude_tuple))
        return NULL;
    const char **include = to_patterns(include_tuple);
    const char **exclude = include ? to_patterns(exclude_tuple) : NULL;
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
    if (!PyArg_ParseTuple(args, "O&ss", to_state, &state, &name, &to))
        return NULL;
    return none_if(check(dev_state_tie(state, name, to)));
}

static PyObject *py_state_set_metadata(PyObject *Py_UNUSED(self), PyObject *args)
{
    dev_state_t *state;
    const char *key, *value;
    if (!PyArg_ParseTuple(args, "O&ss", to_state, &state, &key, &value))
        return NULL;
    return none_if(check(dev_state_set_metadata(state, key, value)));
}

/* An exception stays set, and so interrupts the next wait. */
static void report_progress(void *function, const dev_progress_t *progress)
{
    if (function == Py_None)
        return;
    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallFunction(function, "KKK", (unsigned long long)progress->bytes,
                                         (unsigned long long)progress->bytes_done,
                                         (unsigned long long)progress->bytes_sent));
    PyGILState_Release(gil);
}

static int to_progress(PyObject *function_or_none, void *out_options)
{
    dev_load_options_t *options = out_options;
    options->progress = report_progress;
    options->context = function_or_none;
    return true;
}

static PyObject *py_module_load(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    dev_state_t *state;
    dev_load_options_t options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O&O&O&O&", to_connection, &connection, to_state, &state, to_dtype,
                          &options.quantize, to_progress, &options))
        return NULL;
    handle_t *module = handle_new(connection, MODULE);
    return handle_if(
        module, module && CALL(connection, dev_module_load(connection->session, state, &options,
                                                           &module->resource->as.module)));
}

static PyObject *py_module_attach(PyObject *Py_UNUSED(self), PyObject *args)
{
    connection_t *connection;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", to_connection, &connection, &name))
        return NULL;
    handle_t *module = handle_new(connection, MODULE);
    return handle_if(module,
                     module && CALL(connection, dev_module_attach(connection->session, name,
                                                                  &module->resource->as.module)));
}

static PyObject *py_module_load_state(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *module;
    dev_state_t *state;
    int strict;
    dev_load_options_t options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O&O&pO&", to_handle, &module, to_state, &state, &strict,
                          to_progress, &options))
        return NULL;
    connection_t *connection = module->connection;
    return none_if(
        CALL(connection, dev_module_load_state(connection->session, module->resource->as.module,
                                               state, strict, &options)));
}

static PyObject *py_module_contents(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *module;
    const dev_contents_t *contents;
    if (!PyArg_ParseTuple(args, "O&", to_handle, &module) || !connection_hold(module->connection))
        return NULL;
    connection_t *connection = module->connection;
    PyObject *result = CALL(connection, dev_module_contents(connection->session,
                                                            module->resource->as.module, &contents))
                           ? from_record(contents, contents_fields)
                           : NULL;
    connection_release(connection);
    return result;
}

static PyObject *py_module_tensor(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *module;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", to_handle, &module, &name))
        return NULL;
    connection_t *connection = module->connection;
    handle_t *tensor = handle_new(connection, TENSOR);
    if (!tensor)
        return NULL;
    tensor->resource->large = true;
    return handle_if(
        tensor, CALL(connection, dev_module_tensor(connection->session, module->resource->as.module,
                                                   name, &tensor->resource->as.tensor)));
}

static PyObject *py_module_save(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *module;
    const char *path;
    PyObject *progress;
    if (!PyArg_ParseTuple(args, "O&yO", to_handle, &module, &path, &progress))
        return NULL;
    dev_fetch_options_t options = {
        .size = sizeof options, .progress = report_progress, .context = progress};
    connection_t *connection = module->connection;
    return none_if(CALL(connection, dev_module_save(connection->session,
                                                    module->resource->as.module, path, &options)));
}

static PyObject *py_module_publish(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *module;
    const char *name;
    int keep;
    if (!PyArg_ParseTuple(args, "O&sp", to_handle, &module, &name, &keep))
        return NULL;
    connection_t *connection = module->connection;
    dev_publish_options_t options = {.size = sizeof options, .keep = keep};
    return none_if(
        CALL(connection,
             dev_module_publish(connection->session, module->resource->as.module, name, &options)));
}

static PyObject *py_module_move_name(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *module;
    const char *name, *from_device;
    int replace;
    if (!PyArg_ParseTuple(args, "O&ssp", to_handle, &module, &name, &from_device, &replace))
        return NULL;
    connection_t *connection = module->connection;
    return none_if(
        CALL(connection, dev_module_move_name(connection->session, module->resource->as.module,
                                              name, from_device, replace)));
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

static PyObject *py_copy_between(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *in, *out;
    if (!PyArg_ParseTuple(args, "O&O&", to_handle, &in, to_handle, &out) ||
        !hold_both(in->connection, out->connection))
        return NULL;
    connection_t *from = in->connection, *to = out->connection;
    bool copied = CALL(from, dev_copy_between(from->session, in->resource->as.tensor,
                                              join(from, to), out->resource->as.tensor));
    release_both(from, to);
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

static PyObject *py_module_move(PyObject *Py_UNUSED(self), PyObject *args)
{
    handle_t *module;
    connection_t *to;
    if (!PyArg_ParseTuple(args, "O&O&", to_handle, &module, to_connection, &to) ||
        !hold_both(module->connection, to))
        return NULL;
    handle_t *moved = handle_new(to, MODULE);
    bool arrived = moved && CALL(module->connection, move(module, moved));
    release_both(module->connection, to);
    return handle_if(moved, arrived);
}

PyMethodDef module_functions[] = {
    FUNCTION(state_create),       FUNCTION(state_open),
    FUNCTION(state_add),          FUNCTION(state_tie),
    FUNCTION(state_set_metadata), FUNCTION(module_load),
    FUNCTION(module_attach),      FUNCTION(module_load_state),
    FUNCTION(module_contents),    FUNCTION(module_tensor),
    FUNCTION(module_save),        FUNCTION(module_publish),
    FUNCTION(copy_between),       FUNCTION(module_move),
    FUNCTION(module_move_name),   {0},
};
