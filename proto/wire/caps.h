/* What a device can do. The client learns it at hello, and refuses the rest before it is queued. */
#ifndef DEV_PROTO_WIRE_CAPS_H
#define DEV_PROTO_WIRE_CAPS_H

#include "proto/ops/op.h"
#include "proto/wire/codec.h"

typedef struct {
    dev_op_set_t ops;
    bool matmul[DEV_DTYPE_END][DEV_DTYPE_END]; /* by the families of a and b; grouped too */
} dev_caps_t;

/* Every op, and every pair of types that matmul is defined for. */
dev_caps_t dev_caps_all(void);

/* Refuses a checked op that is not in `caps`, and lists what is. */
dev_status_t dev_caps_check(const dev_caps_t *caps, const dev_op_t *op, dev_error_t *err);

void dev_caps_pack(const dev_caps_t *caps, dev_writer_t *writer);

/* Leaves out whatever this build does not know. */
dev_caps_t dev_caps_unpack(const msgpack_object *map);

#endif
