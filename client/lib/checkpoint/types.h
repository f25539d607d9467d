/* The element types of safetensors. */
#ifndef DEV_CLIENT_CHECKPOINT_TYPES_H
#define DEV_CLIENT_CHECKPOINT_TYPES_H

#include "proto/base/error.h"

typedef struct {
    const char *stored; /* in a file: "I8" */
    const char *name;   /* in a state: "int8" */
    unsigned bits;
} dev_file_type_t;

/* Both give NULL if there is none. The second also knows `stored` in lower case. */
const dev_file_type_t *dev_file_type(const char *stored);
const dev_file_type_t *dev_file_type_named(const char *name);

/* Fails if the shape is negative or too large, or its elements end inside a byte. */
dev_status_t dev_file_type_bytes(const dev_file_type_t *type, uint32_t rank, const int64_t *shape,
                                 uint64_t *out_bytes, dev_error_t *err);

#endif
