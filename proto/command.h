/* Commands go from a client to its worker, and replies come back. */
#ifndef DEV_PROTO_COMMAND_H
#define DEV_PROTO_COMMAND_H

#include "proto/codec.h"
#include "proto/op.h"

/* Each op of proto/op.h is a command too, whose target is its output. */
typedef enum {
    /*                        target  input   parameters */
    DEV_CMD_CREATE = 1,    /* new             dtype, rank, dimensions… */
    DEV_CMD_FREE,          /* tensor */
    DEV_CMD_VIEW_ROWS,     /* new     base    first, count */
    DEV_CMD_VIEW_SHAPE,    /* new     base    rank, dimensions… */
    DEV_CMD_VIEW_ELEMENTS, /* new     base */
    DEV_CMD_VIEW_SCALES,   /* new     base */
    DEV_CMD_WRITE,         /* tensor          offset, size */
    DEV_CMD_READ,          /*         tensor  id, offset, size */
    DEV_CMD_WAIT,          /*                 id, keep_errors */
    DEV_CMD_CLOCK,         /*                 id */
    DEV_CMD_USE_KERNEL,    /*                 id, number */
    DEV_CMD_KEEP_KERNEL,   /*                 id */
    DEV_CMD_ADD_KERNELS,   /*         bundle  id */
    DEV_CMD_END,
} dev_command_code_t;

#define DEV_MAX_PARAMS        (2 + DEV_MAX_RANK)
#define DEV_MAX_COMMAND_BYTES 160 /* packed */

/* Handle 0 is "none". Whatever is left out on the wire is 0. */
typedef struct {
    uint64_t code;
    uint64_t target;
    uint64_t inputs[DEV_MAX_INPUTS];
    dev_param_t params[DEV_MAX_PARAMS];
    bool too_new; /* its code, or an input or parameter that it uses, is unknown to this build */
} dev_command_t;

const char *dev_command_name(uint64_t code);
void dev_command_pack(const dev_command_t *command, dev_writer_t *writer);

/* Checks the form alone. The values are the caller's to check. */
dev_status_t dev_command_unpack(const msgpack_object *object, dev_command_t *out_command,
                                dev_error_t *err);

/* A layout's rank and dimensions as parameters, and back. */
void dev_params_put_shape(dev_param_t *params, const dev_layout_t *layout);
dev_status_t dev_params_get_layout(dev_dtype_t dtype, const dev_param_t *params,
                                   dev_layout_t *out_layout, dev_error_t *err);

/* Replies keep the order of their commands. A long read has several.
 *
 *            value                                   text
 *   read     how many of the bulk bytes are its own
 *   clock    device nanoseconds since the last clock  the last kernel in that time
 *   failed   the number of the command at fault      the message */
typedef struct {
    uint64_t id; /* the command's; 0 for a batch that could not be decoded */
    dev_status_t status;
    uint64_t value;
    const char *text;
    size_t text_size;
} dev_reply_t;

#define DEV_MAX_REPLY_BYTES (32 + sizeof(dev_error_t))

void dev_reply_pack(const dev_reply_t *reply, dev_writer_t *writer);

/* The text points into the object's bytes. */
dev_status_t dev_reply_unpack(const msgpack_object *object, dev_reply_t *out_reply,
                              dev_error_t *err);

#endif
