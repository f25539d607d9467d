/* A session, the tensors made on it, and the first failure. CALL() skips all that follows a
 * failure, so code that queues ops needs no checks between them. */
#ifndef SCOPE_H
#define SCOPE_H

#include "decoder.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define LAYOUT(type, ...)                                                                          \
    ((dev_layout_t){type, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define OPTIONS(op, ...)                                                                           \
    (&(dev_##op##_options_t){.size = sizeof(dev_##op##_options_t), __VA_ARGS__})

#define NO_TENSOR ((dev_tensor_t){0})

/* Set the session, and zero the rest. */
typedef struct {
    dev_session_t *session;
    dev_status_t status;   /* zero it to go on after a failure */
    dev_tensor_t *tensors; /* a stack */
    size_t count, capacity;
} scope_t;

/* Unless something has failed already, these make a call of the library, or fail with a status and
 * a message. Each gives the scope's status. */
#define CALL(scope, call) ((scope)->status ? (scope)->status : scope_note(scope, call))
#define FAIL(scope, ...)                                                                           \
    ((scope)->status = (scope)->status ? (scope)->status : decoder_fail(__VA_ARGS__))

dev_status_t scope_note(scope_t *scope, dev_status_t status);

/* The scope owns these. After a failure they give NO_TENSOR. */
dev_tensor_t scope_create(scope_t *scope, dev_layout_t layout);
dev_tensor_t scope_view_rows(scope_t *scope, dev_tensor_t of, int64_t first, int64_t count);
dev_tensor_t scope_view_shape(scope_t *scope, dev_tensor_t of, dev_layout_t layout);

/* `first` and `strides` count elements. NULL strides are dense. */
dev_tensor_t scope_view(scope_t *scope, dev_tensor_t of, int64_t first, dev_layout_t layout,
                        const int64_t *strides);

/* All zeros after a failure. */
dev_layout_t scope_layout(scope_t *scope, dev_tensor_t of);

/* Frees the tensors made since `count` was `mark`, except `kept`. Within a graph they then become
 * temporaries, which share their memory. */
void scope_release(scope_t *scope, size_t mark, dev_tensor_t kept);

/* Frees them all. */
void scope_close(scope_t *scope);

/* Zeroed memory on the host, which the caller frees. NULL after a failure. */
void *scope_calloc(scope_t *scope, int64_t count, size_t size);

static inline bool is_float(dev_dtype_t dtype)
{
    return dtype == DEV_F32 || dtype == DEV_F16 || dtype == DEV_BF16;
}

static inline bool is_quantized(dev_dtype_t dtype)
{
    return dev_dtype_quantization(dtype).element;
}

/* The bytes that end a matrix of an ordered type, and say where each column is stored. */
static inline size_t places_bytes(dev_dtype_t dtype, int64_t columns)
{
    return dev_dtype_quantization(dtype).ordered ? (size_t)columns * sizeof(uint32_t) : 0;
}

#endif
