/* devclient._native: libdevclient's calls on Python's limited API.
 *
 * It adds only what Python cannot do safely above it: who may use a connection when, and freeing
 * from the garbage collector. Host memory is passed by address, since the buffer protocol joins the
 * limited API only in 3.11; the Python side keeps its owner alive. _native.pyi has the signatures.
 *
 * Every function here needs the GIL, and one that returns false or NULL has set an exception. */
#ifndef DEV_PYTHON_NATIVE_H
#define DEV_PYTHON_NATIVE_H

#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include <pthread.h>

#include "devclient.h"

/* What is built with any Python's headers must run on 3.10. From 3.12 these macros return their
 * object without a reference, which crashes 3.10 and 3.11. A format with "#" must not be used
 * either: it needs PY_SSIZE_T_CLEAN up to 3.12, which the headers of 3.13 ignore. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#undef Py_RETURN_RICHCOMPARE

/* ---- module.c -------------------------------------------------------------------------------- */

/* Both raise one of devclient.errors, and return false. The first only unless `status` is DEV_OK.
 */
bool check(dev_status_t status);
bool fail(const char *status_name, const char *message);

PyObject *none_if(bool succeeded);

/* Converters for "O&". */
int to_address(PyObject *integer, void *out_pointer);
int to_dtype(PyObject *name_or_none, void *out_dtype);
int to_shape(PyObject *tuple, void *out_layout); /* sets its rank and shape */

PyObject *from_shape(uint32_t rank, const int64_t *shape);

/* Takes both, either of which may be NULL, and returns the list. */
PyObject *append(PyObject *list, PyObject *item);

/* ---- connection.c ---------------------------------------------------------------------------- */

typedef enum { TENSOR, GRAPH, MODULE, READ } kind_t;

/* Something that a session must free in the end. */
typedef struct resource {
    struct resource *next;
    kind_t kind;
    union {
        uint64_t id;
        dev_tensor_t tensor;
        dev_graph_t graph;
        dev_module_t module;
        dev_read_t read;
    } as;
    bool freed;         /* the id stays, so that the library refuses it by name */
    bool large;         /* worth a message of its own to free */
    PyObject *borrowed; /* owns memory that the library may touch until then; or NULL */
} resource_t;

/* A session or a node. One thread holds it at a time, and may do so repeatedly. */
typedef struct {
    PyObject base;
    dev_session_t *session;
    dev_node_t *node;
    unsigned process;

    pthread_mutex_t lock;
    unsigned long holder;
    unsigned holds;
    PyThreadState *caller; /* set while the holder is inside the library, without the GIL */

    _Atomic bool closing;
    bool collecting;
    resource_t *garbage;

    /* A list of the owners of what queued writes have borrowed, or NULL. The cycle collector cannot
     * see it, and so cannot free them before the session. */
    PyObject *borrowed;
} connection_t;

extern PyType_Spec connection_spec;
extern PyTypeObject *connection_type;
void connection_watch_forks(void);

/* Waits for its turn. Fails on a signal, and on a connection that is closed or the parent's. */
bool connection_hold(connection_t *connection);

/* Each release frees the garbage. The last closes the connection, if that was asked meanwhile. */
void connection_release(connection_t *connection);

/* The steps of ASK(): holds it and gives up the GIL; takes the GIL back, and raises if the call
 * failed; releases it, and returns `result`. */
bool connection_enter(connection_t *connection);
bool connection_resume(connection_t *connection, dev_status_t status);
PyObject *connection_leave(connection_t *connection, PyObject *result);

/* Makes a call of the library's, and if that succeeds evaluates `result`. What the library answers
 * lasts until its next call, so nobody can use the connection in between. */
#define ASK(connection, call, result)                                                              \
    (connection_enter(connection)                                                                  \
         ? connection_leave(connection, connection_resume(connection, call) ? (result) : NULL)     \
         : NULL)

/* Whether the call succeeded. */
#define CALL(connection, call) (ASK(connection, call, Py_None) != NULL)

/* Takes the resource over, and frees it now or when the holder lets go. Never waits for a turn. */
void connection_discard(connection_t *connection, resource_t *resource);

/* ---- handle.c -------------------------------------------------------------------------------- */

typedef struct {
    PyObject base;
    connection_t *connection;
    resource_t *resource;
} handle_t;

extern PyType_Spec handle_spec;
extern PyTypeObject *handle_type;
int to_handle(PyObject *object, void *out_handle);

/* As CALL(), for a function that takes a session, and then the handle's `tensor`, `graph` or so. */
#define CALL_ON(handle, kind, function, ...)                                                       \
    CALL((handle)->connection,                                                                     \
         function((handle)->connection->session, (handle)->resource->as.kind, __VA_ARGS__))

/* A handle is made before the call that fills it in, so that no failure can strand a resource. */
handle_t *handle_new(connection_t *connection, kind_t kind);
PyObject *handle_if(handle_t *handle, bool succeeded);

/* Needs no GIL. */
dev_status_t resource_free(dev_session_t *session, resource_t *resource);

/* ---- tensor.c -------------------------------------------------------------------------------- */

/* Needs no GIL. */
dev_status_t tensor_create(dev_session_t *session, const dev_layout_t *layout,
                           resource_t *resource);

/* ---- records.c: the library's info structs, as the classes of those names in _info.py -------- */

PyObject *from_record(const char *type_name, const void *record);

/* Takes an array of pointers, which ends at `most` or at a NULL. */
PyObject *from_records(const char *type_name, const void *records, size_t most);

/* ---- The module's functions and its types' methods, by file ---------------------------------- */

extern PyMethodDef connection_functions[], node_functions[], state_functions[], tensor_functions[],
    op_functions[], array_functions[], type_functions[];
extern PyMethodDef node_methods[], session_methods[], session_module_methods[],
    session_tensor_methods[], session_op_methods[];                     /* of a connection */
extern PyMethodDef graph_methods[], tensor_methods[], module_methods[]; /* of a handle */

#define METHOD(name, flags)                                                                        \
    {                                                                                              \
        .ml_name = #name, .ml_meth = (PyCFunction)(void (*)(void))py_##name, .ml_flags = (flags)   \
    }
#define FUNCTION(name) METHOD(name, METH_VARARGS)

#endif
