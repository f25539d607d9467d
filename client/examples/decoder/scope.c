#include "scope.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local char message[1024];

const char *decoder_last_error(void)
{
    return message;
}

dev_status_t decoder_fail(dev_status_t status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

dev_status_t scope_note(scope_t *scope, dev_status_t status)
{
    return status ? FAIL(scope, status, "%s", dev_last_error()) : scope->status;
}

void *scope_calloc(scope_t *scope, int64_t count, size_t size)
{
    void *memory = scope->status ? NULL : calloc((size_t)MAX(count, 1), size);
    if (!memory)
        FAIL(scope, DEV_ERR_NO_MEMORY, "this host lacks the memory for the model's tables");
    return memory;
}

static dev_tensor_t own(scope_t *scope, dev_tensor_t tensor)
{
    if (tensor.id && scope->count == scope->capacity) {
        size_t capacity = 2 * scope->capacity + 64;
        dev_tensor_t *tensors = realloc(scope->tensors, capacity * sizeof *tensors);
        if (tensors) {
            scope->tensors = tensors;
            scope->capacity = capacity;
        } else {
            FAIL(scope, DEV_ERR_NO_MEMORY, "this host lacks the memory for the model's handles");
            dev_tensor_free(scope->session, &tensor);
        }
    }
    if (tensor.id)
        scope->tensors[scope->count++] = tensor;
    return tensor;
}

dev_tensor_t scope_create(scope_t *scope, dev_layout_t layout)
{
    dev_tensor_t tensor = {0};
    CALL(scope, dev_tensor_create(scope->session, &layout, &tensor));
    return own(scope, tensor);
}

dev_tensor_t scope_view_rows(scope_t *scope, dev_tensor_t of, int64_t first, int64_t count)
{
    dev_tensor_t view = {0};
    CALL(scope, dev_tensor_view_rows(scope->session, of, first, count, &view));
    return own(scope, view);
}

dev_tensor_t scope_view_shape(scope_t *scope, dev_tensor_t of, dev_layout_t layout)
{
    dev_tensor_t view = {0};
    CALL(scope, dev_tensor_view_shape(scope->session, of, layout.rank, layout.shape, &view));
    return own(scope, view);
}

dev_tensor_t scope_view(scope_t *scope, dev_tensor_t of, int64_t first, dev_layout_t layout,
                        const int64_t *strides)
{
    dev_tensor_t view = {0};
    size_t offset = dev_layout_bytes(&LAYOUT(layout.dtype, 1)) * (size_t)first;
    CALL(scope, dev_tensor_view_strided(scope->session, of, &layout, strides, offset, &view));
    return own(scope, view);
}

dev_layout_t scope_layout(scope_t *scope, dev_tensor_t of)
{
    dev_layout_t layout = {0};
    CALL(scope, dev_tensor_layout(scope->session, of, &layout));
    return layout;
}

void scope_release(scope_t *scope, size_t mark, dev_tensor_t kept)
{
    bool found = false;
    while (scope->count > mark) {
        dev_tensor_t tensor = scope->tensors[--scope->count];
        if (tensor.id == kept.id)
            found = true;
        else
            dev_tensor_free(scope->session, &tensor);
    }
    if (found)
        scope->tensors[scope->count++] = kept;
}

void scope_close(scope_t *scope)
{
    scope_release(scope, 0, NO_TENSOR);
    free(scope->tensors);
    *scope = (scope_t){0};
}
