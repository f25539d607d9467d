/* Commands go from a client to its worker, and replies come back. */
#ifndef DEV_PROTO_WIRE_COMMAND_H
#define DEV_PROTO_WIRE_COMMAND_H

#include "proto/ops/op.h"
#include "proto/wire/codec.h"

/* Each op is a command too. Its target is operand 0, and its inputs are all the others. */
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
    DEV_CMD_VIEW_STRIDED,  /* new     base    offset, dtype, rank, dimensions…; data: strides */
    DEV_CMD_OP_SUPPORTED,  /*                 id, code, count of parameters; data: the op */
    DEV_CMD_END,
} dev_command_code_t;

/* The other commands come in families, which lie between the two ranges of ops. */
#define DEV_CODES_END 64

/* The commands that record and replay graphs. Graphs have handles of their own, apart from the
 * tensors'. The data is a list of tensors' handles. */
enum {
    DEV_CMD_GRAPH_BEGIN = 32,
    /*                     target  parameters  data */
    DEV_CMD_GRAPH_END,  /* new     id          the parameters */
    DEV_CMD_GRAPH_RUN,  /* graph               the arguments */
    DEV_CMD_GRAPH_FREE, /* graph */
    DEV_CMD_GRAPH_DROP, /* ends a recording, and makes no graph */
};

#define DEV_MAX_GRAPHS 65535 /* also the highest handle */

/* In the list, each handle is little-endian. */
#define DEV_LISTED_HANDLE_BYTES 4
void dev_handle_list_put(char *list, size_t index, uint32_t handle);
uint32_t dev_handle_list_get(const char *list, size_t index);

/* The commands of modules, which have handles of their own kind. A session has one load at most:
 * begin, describe, offer and write build it apart, and commit makes it real. */
enum {
    /*                          target      input     parameters           data     document */
    DEV_CMD_MODULE_BEGIN = 40, /* new, [the module that is to get its values] */
    DEV_CMD_MODULE_DESCRIBE,   /* load                                       records */
    DEV_CMD_MODULE_OFFER,      /* load                  id                   hashes   flags */
    DEV_CMD_MODULE_WRITE,      /* load                  entry, offset, size */
    DEV_CMD_MODULE_COMMIT,     /* load                  id                            [flags] */
    DEV_CMD_MODULE_FREE,       /* either */
    DEV_CMD_MODULE_TENSOR,     /* new tensor  module    entry */
    DEV_CMD_MODULE_PUBLISH,    /* module                id, keep             name */
    DEV_CMD_MODULE_ATTACH,     /* new                   id                   name     records */
    DEV_CMD_MODULE_SURVEY,     /* load                  id                   sizes    flags */
    DEV_CMD_MODULE_MOVE_NAME,  /* module               id, replace          device and name */
    DEV_CMD_MODULE_STACK,      /* new tensor  module                         entries */
};

#define DEV_MAX_STACKED 4000 /* entries, which are listed as handles are */

/* The commands that move bytes between devices. None names two: one session exports, and gets a
 * ticket with which another imports. A session has one export and one import at most.
 *
 * An import is answered after each part, with a value of 1 while there is more. */
#define DEV_TICKET_BYTES 16

enum {
    DEV_CMD_EXPORT = 56, /* as the next, with a tensor */
    /*                        target      input   parameters  data    document */
    DEV_CMD_EXPORT_MODULE, /*             module  id                  ticket */
    DEV_CMD_IMPORT,        /* tensor              id          ticket */
    DEV_CMD_IMPORT_MODULE, /* new module          id          ticket */
    DEV_CMD_IMPORT_MORE,   /*                     id */
    DEV_CMD_WITHDRAW,      /* ends the export and the import, however far they have come */
};

#define DEV_MAX_PARAMS        DEV_MAX_OP_PARAMS
#define DEV_MAX_COMMAND_BYTES 256               /* packed, without its data */
#define DEV_MAX_COMMAND_DATA  (16 * 1024 - 256) /* what fits in the library's batch */

/* Handle 0 is "none". Whatever is left out on the wire is 0. */
typedef struct {
    uint64_t code;
    uint64_t target;
    uint64_t inputs[DEV_MAX_INPUTS];
    dev_param_t params[DEV_MAX_PARAMS];
    const char *data; /* borrowed: once unpacked, it points into the batch. No NUL ends it */
    size_t data_size;
    bool too_new; /* its code, or an input or parameter that it uses, is unknown to this build */
} dev_command_t;

/* Several times as fast as an initialiser, for which gcc on x86 starts a string instruction. */
static inline void dev_command_clear(dev_command_t *command)
{
    static const dev_command_t blank = {.data = ""};
    *command = blank;
}

/* The handle of an op's operand of that number. */
static inline uint64_t dev_command_operand(const dev_command_t *command, unsigned number)
{
    return number ? command->inputs[number - 1] : command->target;
}

/* The most that it takes once packed. */
static inline size_t dev_command_bytes(const dev_command_t *command)
{
    return DEV_MAX_COMMAND_BYTES + command->data_size;
}

/* How many of its message's bulk bytes it claims. */
uint64_t dev_command_bulk(const dev_command_t *command);

const char *dev_command_name(uint64_t code);
void dev_command_pack(const dev_command_t *command, dev_writer_t *writer);

/* Checks the form alone. The values are the caller's to check. */
dev_status_t dev_command_unpack(const msgpack_object *object, dev_command_t *out_command,
                                dev_error_t *err);

/* dev_reader_next() and dev_command_unpack() in one. A command of small integers alone, as most
 * are, is decoded without building its object, in a sixth of the instructions. */
dev_status_t dev_command_read(dev_reader_t *reader, dev_command_t *out_command, dev_error_t *err);

/* Only for a known command of small integers. Returns its bytes, or 0 for anything else. */
size_t dev_command_read_plain(const char *bytes, size_t size, dev_command_t *out_command);

/* A layout's rank and dimensions as parameters, and back. */
void dev_params_put_shape(dev_param_t *params, const dev_layout_t *layout);
dev_status_t dev_params_get_layout(int64_t dtype, const dev_param_t *params,
                                   dev_layout_t *out_layout, dev_error_t *err);

/* The data of op_supported, in 64-bit words: the parameters, and then for each operand its type,
 * or 0 and no more if it is absent; its rank; its dimensions; and its strides. The first returns
 * the bytes. The second checks the layouts and the strides, and makes no other check of the op. */
#define DEV_OP_WORDS (DEV_MAX_OP_PARAMS + DEV_MAX_OPERANDS * (2 + 2 * DEV_MAX_RANK))
size_t dev_op_put_words(const dev_op_t *op, dev_param_t out_words[DEV_OP_WORDS]);
dev_status_t dev_op_get_words(const dev_command_t *command, dev_op_t *out_op, dev_error_t *err);

/* Replies keep the order of their commands. A long read has several, and a document comes as
 * chunks, which have `more` set, before the reply itself.
 *
 *            value                                   text
 *   chunk    how many of the bulk bytes are its own
 *   read     how many of the bulk bytes are its own
 *   clock    device nanoseconds since the last clock  the last kernel in that time
 *   failed   the number of the command at fault      the message */
typedef struct {
    uint64_t id; /* the command's; 0 for a batch that could not be decoded */
    dev_status_t status;
    uint64_t value;
    const char *text;
    size_t text_size;
    bool more;
} dev_reply_t;

#define DEV_MAX_REPLY_BYTES (32 + sizeof(dev_error_t))

void dev_reply_pack(const dev_reply_t *reply, dev_writer_t *writer);

/* The text points into the object's bytes. */
dev_status_t dev_reply_unpack(const msgpack_object *object, dev_reply_t *out_reply,
                              dev_error_t *err);

#endif
