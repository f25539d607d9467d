/* The library's info structs, as dicts. */
#include "client/python/native/native.h"

#include <stddef.h>

/* clang-format off */
#define FIELD(type, name, kind) {#name, kind, offsetof(type, name), 0, NULL}
#define LIST(type, name, count, fields) \
    {#name, RECORDS, offsetof(type, name), offsetof(type, count), fields}
/* clang-format on */

const field_t device_fields[] = {
    FIELD(dev_device_info_t, name, TEXT),           FIELD(dev_device_info_t, state, TEXT),
    FIELD(dev_device_info_t, description, TEXT),    FIELD(dev_device_info_t, arch, TEXT),
    FIELD(dev_device_info_t, last_fault, TEXT),     FIELD(dev_device_info_t, memory_used, NUMBER),
    FIELD(dev_device_info_t, memory_total, NUMBER), FIELD(dev_device_info_t, threads, NUMBER),
    FIELD(dev_device_info_t, sessions, NUMBER),     FIELD(dev_device_info_t, worker_pid, NUMBER),
    FIELD(dev_device_info_t, restarts, NUMBER),     FIELD(dev_device_info_t, ops, NUMBER),
    FIELD(dev_device_info_t, device_ns, NUMBER),    FIELD(dev_device_info_t, bytes_written, NUMBER),
    FIELD(dev_device_info_t, bytes_read, NUMBER),   {0},
};

const field_t node_fields[] = {
    FIELD(dev_node_info_t, version, TEXT),
    FIELD(dev_node_info_t, sessions, NUMBER),
    LIST(dev_node_info_t, devices, device_count, device_fields),
    FIELD(dev_node_info_t, user, TEXT),
    FIELD(dev_node_info_t, admin, FLAG),
    FIELD(dev_node_info_t, shared_memory, FLAG),
    {0},
};

static const field_t path_fields[] = {
    FIELD(dev_path_info_t, path, TEXT),
    FIELD(dev_path_info_t, state, TEXT),
    FIELD(dev_path_info_t, detail, TEXT),
    {0},
};

static const field_t warning_fields[] = {
    FIELD(dev_warning_info_t, cause, TEXT),
    FIELD(dev_warning_info_t, remedy, TEXT),
    {0},
};

static const field_t backend_fields[] = {
    FIELD(dev_backend_info_t, kind, TEXT),
    FIELD(dev_backend_info_t, state, TEXT),
    FIELD(dev_backend_info_t, cause, TEXT),
    FIELD(dev_backend_info_t, remedy, TEXT),
    FIELD(dev_backend_info_t, device_count, NUMBER),
    LIST(dev_backend_info_t, libraries, library_count, path_fields),
    LIST(dev_backend_info_t, device_files, device_file_count, path_fields),
    LIST(dev_backend_info_t, warnings, warning_count, warning_fields),
    {0},
};

const field_t diagnosis_fields[] = {
    LIST(dev_diagnosis_t, backends, backend_count, backend_fields),
    {0},
};

const field_t session_fields[] = {
    FIELD(dev_session_info_t, id, NUMBER),         FIELD(dev_session_info_t, user, TEXT),
    FIELD(dev_session_info_t, device, TEXT),       FIELD(dev_session_info_t, peer, TEXT),
    FIELD(dev_session_info_t, program, TEXT),      FIELD(dev_session_info_t, state, TEXT),
    FIELD(dev_session_info_t, age_ms, NUMBER),     FIELD(dev_session_info_t, memory_used, NUMBER),
    FIELD(dev_session_info_t, handles, NUMBER),    FIELD(dev_session_info_t, ops, NUMBER),
    FIELD(dev_session_info_t, device_ns, NUMBER),  FIELD(dev_session_info_t, bytes_written, NUMBER),
    FIELD(dev_session_info_t, bytes_read, NUMBER), {0},
};

const field_t module_fields[] = {
    FIELD(dev_module_info_t, name, TEXT),
    FIELD(dev_module_info_t, device, TEXT),
    FIELD(dev_module_info_t, owner, TEXT),
    FIELD(dev_module_info_t, state, TEXT),
    FIELD(dev_module_info_t, durability, TEXT),
    FIELD(dev_module_info_t, detail, TEXT),
    FIELD(dev_module_info_t, tensors, NUMBER),
    FIELD(dev_module_info_t, bytes, NUMBER),
    FIELD(dev_module_info_t, sessions, NUMBER),
    FIELD(dev_module_info_t, users, TEXT),
    {0},
};

const field_t kernel_fields[] = {
    FIELD(dev_kernel_info_t, backend, TEXT),  FIELD(dev_kernel_info_t, arch, TEXT),
    FIELD(dev_kernel_info_t, name, TEXT),     FIELD(dev_kernel_info_t, ops, TEXT),
    FIELD(dev_kernel_info_t, origin, TEXT),   FIELD(dev_kernel_info_t, why_off, TEXT),
    FIELD(dev_kernel_info_t, number, NUMBER), {0},
};

const field_t stats_fields[] = {
    FIELD(dev_session_stats_t, shared_memory, FLAG),
    FIELD(dev_session_stats_t, round_trips, NUMBER),
    FIELD(dev_session_stats_t, commands, NUMBER),
    FIELD(dev_session_stats_t, bytes_written, NUMBER),
    FIELD(dev_session_stats_t, bytes_read, NUMBER),
    {0},
};

static const field_t entry_fields[] = {
    FIELD(dev_entry_info_t, name, TEXT),    FIELD(dev_entry_info_t, dtype, TEXT),
    FIELD(dev_entry_info_t, shape, SHAPE),  FIELD(dev_entry_info_t, bytes, NUMBER),
    FIELD(dev_entry_info_t, tied_to, TEXT), {0},
};

static const field_t metadata_fields[] = {
    FIELD(dev_metadata_t, key, TEXT),
    FIELD(dev_metadata_t, value, TEXT),
    {0},
};

const field_t contents_fields[] = {
    FIELD(dev_contents_t, bytes, NUMBER),
    LIST(dev_contents_t, entries, entry_count, entry_fields),
    LIST(dev_contents_t, metadata, metadata_count, metadata_fields),
    {0},
};

/* NOLINTBEGIN(misc-no-recursion): only as deep as the tables above */

static PyObject *from_list(const void *const *records, size_t count, const field_t *fields)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        list = append(list, from_record(records[i], fields));
    return list;
}

static PyObject *from_field(const void *record, const field_t *field)
{
    const void *at = (const char *)record + field->offset;
    switch (field->kind) {
    case TEXT: {
        const char *text = *(const char *const *)at;
        return PyUnicode_DecodeUTF8(text, text ? (Py_ssize_t)strlen(text) : 0, "replace");
    }
    case NUMBER:
        return PyLong_FromUnsignedLongLong(*(const uint64_t *)at);
    case FLAG:
        return PyBool_FromLong(*(const bool *)at);
    case SHAPE: {
        const dev_entry_info_t *entry = record;
        return from_shape(entry->rank, entry->shape);
    }
    default: {
        const size_t *count = (const void *)((const char *)record + field->count_offset);
        return from_list(*(const void *const *const *)at, *count, field->fields);
    }
    }
}

PyObject *from_record(const void *record, const field_t *fields)
{
    PyObject *dict = PyDict_New();
    for (const field_t *field = fields; dict && field->name; field++) {
        PyObject *value = from_field(record, field);
        if (!value || PyDict_SetItemString(dict, field->name, value) != 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

/* NOLINTEND(misc-no-recursion) */

PyObject *from_records(const void *null_terminated, const field_t *fields)
{
    const void *const *records = null_terminated;
    size_t count = 0;
    while (records[count])
        count++;
    return from_list(records, count, fields);
}
