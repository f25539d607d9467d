/* Opening a connection, taking turns on it, and closing it. The GIL guards every field but
 * `closing`; the mutex is only what other threads wait on. */
#include "client/python/native/native.h"

#define TURN_SLICE_NS 50000000 /* between looks for a signal */
#define SECOND_NS     1000000000

PyTypeObject *connection_type;
static unsigned forks;

static void count_fork(void)
{
    forks++;
}

void connection_watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

static bool held_by_this_thread(const connection_t *connection)
{
    return connection->holds && connection->holder == PyThread_get_thread_ident();
}

static bool take_turn(connection_t *connection, bool wait)
{
    int busy = pthread_mutex_trylock(&connection->lock);
    while (busy && wait && PyErr_CheckSignals() == 0) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + TURN_SLICE_NS) / SECOND_NS;
        until.tv_nsec = (until.tv_nsec + TURN_SLICE_NS) % SECOND_NS;
        PyThreadState *thread = PyEval_SaveThread();
        busy = pthread_mutex_timedlock(&connection->lock, &until);
        PyEval_RestoreThread(thread);
    }
    if (busy)
        return false;
    connection->holder = PyThread_get_thread_ident();
    connection->holds = 1;
    return true;
}

static bool fail_as_closed(void)
{
    return fail("closed", "the connection is closed, and all that it held on the device is gone");
}

bool connection_hold(connection_t *connection)
{
    if (connection->process != forks)
        return fail(dev_status_name(DEV_ERR_FORKED),
                    "this connection belongs to the parent process: open another after fork()");
    if (!held_by_this_thread(connection)) {
        if (!take_turn(connection, true))
            return false;
    } else if (connection->caller) {
        return fail(dev_status_name(DEV_ERR_INVALID),
                    "this thread is in the middle of another call on the connection: a signal "
                    "handler or a progress function may close it, but not use it");
    } else {
        connection->holds++;
    }
    if (!connection->closing)
        return true;
    connection_release(connection);
    return fail_as_closed();
}

static void drop_first_garbage(connection_t *connection)
{
    resource_t *resource = connection->garbage;
    connection->garbage = resource->next;
    Py_XDECREF(resource->borrowed);
    PyMem_Free(resource);
}

/* Nobody asked for this work, so it gives up rather than wait for a backlog, until the next time.
 * Other threads add to the list whenever this one is without the GIL. */
static void collect(connection_t *connection)
{
    connection->collecting = true;
    for (bool stuck = false; connection->garbage && !stuck;) {
        resource_t *resource = connection->garbage;
        connection->garbage = resource->next;
        connection->caller = PyEval_SaveThread();
        dev_status_t status = resource_free(connection->session, resource);
        if (status == DEV_OK && resource->large)
            dev_session_flush(connection->session);
        PyEval_RestoreThread(connection->caller);
        connection->caller = NULL;

        stuck = status == DEV_ERR_INTERRUPTED || status == DEV_ERR_TIMEOUT;
        resource->next = connection->garbage;
        connection->garbage = resource;
        if (!stuck)
            drop_first_garbage(connection);
    }
    connection->collecting = false;
}

static void shut(connection_t *connection)
{
    if (connection->session || connection->node) {
        PyThreadState *thread = PyEval_SaveThread();
        dev_session_close(&connection->session);
        dev_node_close(&connection->node);
        PyEval_RestoreThread(thread);
    }
    while (connection->garbage)
        drop_first_garbage(connection);
    Py_CLEAR(connection->borrowed);
}

void connection_release(connection_t *connection)
{
    if (!connection->caller && connection->garbage && !connection->closing)
        collect(connection);
    if (connection->holds == 1 && connection->closing)
        shut(connection);
    if (--connection->holds == 0)
        pthread_mutex_unlock(&connection->lock);
}

bool connection_enter(connection_t *connection)
{
    if (!connection_hold(connection))
        return false;
    connection->caller = PyEval_SaveThread();
    return true;
}

bool connection_resume(connection_t *connection, dev_status_t status)
{
    PyEval_RestoreThread(connection->caller);
    /* A signal handler's or a progress function's exception comes before the library's. */
    return !PyErr_Occurred() &&
           (status == DEV_ERR_INTERRUPTED && connection->closing ? fail_as_closed()
                                                                 : check(status));
}

PyObject *connection_leave(connection_t *connection, PyObject *result)
{
    connection->caller = NULL;
    connection_release(connection);
    return result;
}

void connection_discard(connection_t *connection, resource_t *resource)
{
    resource->next = connection->garbage;
    connection->garbage = resource;
    if (connection->process != forks || resource->freed || !resource->as.id)
        drop_first_garbage(connection);
    else if (!connection->holds && take_turn(connection, false))
        connection_release(connection);
}

/* Runs Python's signal handlers in the middle of a wait. */
static bool interrupted(void *context)
{
    connection_t *connection = context;
    if (connection->closing || connection->collecting)
        return true;
    PyGILState_STATE gil = PyGILState_Ensure();
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() != 0;
    PyGILState_Release(gil);
    return raised || connection->closing;
}

static PyObject *py_connect(PyObject *Py_UNUSED(self), PyObject *args)
{
    dev_connect_options_t options = {.size = sizeof options, .interrupted = interrupted};
    int as_node, shared_memory;
    if (!PyArg_ParseTuple(args, "pzzzzzIp", &as_node, &options.endpoint, &options.device,
                          &options.module, &options.key, &options.server_key, &options.timeout_ms,
                          &shared_memory))
        return NULL;
    connection_t *connection = (connection_t *)PyType_GenericAlloc(connection_type, 0);
    if (!connection)
        return NULL;
    connection->process = forks;
    pthread_mutex_init(&connection->lock, NULL);
    options.context = connection;
    options.no_shared_memory = !shared_memory;
    if (!CALL(connection, as_node ? dev_node_open(&options, &connection->node)
                                  : dev_session_open(&options, &connection->session)))
        Py_CLEAR(connection);
    return (PyObject *)connection;
}

static PyObject *py_close(connection_t *self, PyObject *Py_UNUSED(args))
{
    self->closing = true;
    if (self->process != forks || held_by_this_thread(self))
        return none_if(true);
    if (!take_turn(self, true))
        return NULL;
    connection_release(self);
    return none_if(true);
}

static PyObject *py_closed(connection_t *self, PyObject *Py_UNUSED(args))
{
    return PyBool_FromLong(self->closing);
}

static PyObject *py_endpoint(connection_t *self, PyObject *Py_UNUSED(args))
{
    return ASK(self, DEV_OK,
               PyUnicode_DecodeFSDefault(self->node ? dev_node_endpoint(self->node)
                                                    : dev_session_endpoint(self->session)));
}

static PyObject *py___enter__(connection_t *self, PyObject *Py_UNUSED(args))
{
    return none_if(connection_hold(self));
}

static PyObject *py___exit__(connection_t *self, PyObject *Py_UNUSED(args))
{
    if (self->process == forks && held_by_this_thread(self))
        connection_release(self);
    return none_if(true);
}

static void connection_dealloc(PyObject *self)
{
    connection_t *connection = (connection_t *)self;
    PyTypeObject *type = Py_TYPE(self);
    if (connection->process == forks)
        shut(connection);
    Py_XDECREF(connection->borrowed);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    FUNCTION(close),     FUNCTION(closed),   FUNCTION(endpoint),
    FUNCTION(__enter__), FUNCTION(__exit__), {0},
};

PyType_Spec connection_spec = {
    .name = "devclient._native.Connection",
    .basicsize = sizeof(connection_t),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, __extension__(void *) connection_dealloc},
                             {Py_tp_methods, methods},
                             {0}},
};

PyMethodDef connection_functions[] = {FUNCTION(connect), {0}};
