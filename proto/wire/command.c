#include "proto/wire/command.h"

#include <inttypes.h>
#include <string.h>

_Static_assert((int)DEV_CMD_END <= DEV_OP_FIRST && (int)DEV_OP_END <= DEV_GRAPH_CODES,
               "a family has outgrown its codes: the next free ones start at DEV_CODES_END");

static const dev_signature_t commands[DEV_CMD_END] = {
    [DEV_CMD_CREATE] = {"create", 0, "iiiiiiiiii", DEV_CARRIES_NOTHING},
    [DEV_CMD_FREE] = {"free", 0, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_VIEW_ROWS] = {"view_rows", 1, "ii", DEV_CARRIES_NOTHING},
    [DEV_CMD_VIEW_SHAPE] = {"view_shape", 1, "iiiiiiiii", DEV_CARRIES_NOTHING},
    [DEV_CMD_VIEW_ELEMENTS] = {"view_elements", 1, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_VIEW_SCALES] = {"view_scales", 1, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_WRITE] = {"write", 0, "ii", DEV_CARRIES_BULK},
    [DEV_CMD_READ] = {"read", 1, "aii", DEV_CARRIES_NOTHING},
    [DEV_CMD_WAIT] = {"wait", 0, "ai", DEV_CARRIES_NOTHING},
    [DEV_CMD_CLOCK] = {"clock", 0, "a", DEV_CARRIES_NOTHING},
    [DEV_CMD_USE_KERNEL] = {"use_kernel", 0, "ai", DEV_CARRIES_NOTHING},
    [DEV_CMD_KEEP_KERNEL] = {"keep_kernel", 0, "a", DEV_CARRIES_NOTHING},
    [DEV_CMD_ADD_KERNELS] = {"add_kernels", 1, "a", DEV_CARRIES_NOTHING},
};

/* The name is NULL for an unknown code. */
static inline dev_signature_t signature_of(uint64_t code)
{
    if (code > 0 && code < DEV_CMD_END)
        return commands[code];
    if (code >= DEV_GRAPH_CODES && code < DEV_CODES_END) {
        const dev_signature_t *row =
            code < DEV_MODULE_CODES      ? &dev_graph_signatures[code - DEV_GRAPH_CODES]
            : code < DEV_PEER_COPY_CODES ? &dev_module_signatures[code - DEV_MODULE_CODES]
                                         : &dev_peer_copy_signatures[code - DEV_PEER_COPY_CODES];
        if (row->name)
            return *row;
    }
    const dev_op_info_t *op = dev_op_info(code);
    dev_signature_t signature = {op ? op->name : NULL, 0, op ? op->params : "",
                                 DEV_CARRIES_NOTHING};
    while (op && signature.inputs < DEV_MAX_INPUTS && op->inputs[signature.inputs])
        signature.inputs++;
    return signature;
}

const char *dev_command_name(uint64_t code)
{
    const char *name = signature_of(code).name;
    return name ? name : "unknown op";
}

uint64_t dev_command_bulk(const dev_command_t *command)
{
    if (command->code >= DEV_OP_FIRST && command->code < DEV_OP_END)
        return 0;
    dev_signature_t signature = signature_of(command->code);
    if (signature.carries != DEV_CARRIES_BULK)
        return 0;
    return (uint64_t)command->params[strlen(signature.params) - 1].integer;
}

void dev_command_pack(const dev_command_t *command, dev_writer_t *writer)
{
    dev_signature_t signature = signature_of(command->code);
    size_t inputs = signature.inputs, params = strlen(signature.params);
    while (inputs && !command->inputs[inputs - 1])
        inputs--;
    while (params && !command->params[params - 1].integer)
        params--;

    msgpack_packer *packer = &writer->packer;
    msgpack_pack_array(packer, command->data_size ? 5 : params ? 4 : 3);
    msgpack_pack_uint64(packer, command->code);
    msgpack_pack_uint64(packer, command->target);
    msgpack_pack_array(packer, inputs);
    for (size_t i = 0; i < inputs; i++)
        msgpack_pack_uint64(packer, command->inputs[i]);
    if (params || command->data_size)
        msgpack_pack_array(packer, params);
    for (size_t i = 0; i < params; i++) {
        if (signature.params[i] == 'r')
            msgpack_pack_double(packer, command->params[i].real);
        else
            msgpack_pack_int64(packer, command->params[i].integer);
    }
    if (command->data_size) {
        msgpack_pack_bin(packer, command->data_size);
        msgpack_pack_bin_body(packer, command->data, command->data_size);
    }
}

/* To ignore an input or a parameter that is in use would give a wrong result in silence. */
static bool any_in_use(const msgpack_object_array *list, size_t from)
{
    for (size_t i = from; i < list->size; i++) {
        int64_t value;
        if (!dev_object_integer(&list->ptr[i], &value) || value != 0)
            return true;
    }
    return false;
}

static dev_status_t unpack_lists(const msgpack_object_array *inputs,
                                 const msgpack_object_array *params, dev_command_t *command,
                                 dev_error_t *err)
{
    dev_signature_t signature = signature_of(command->code);
    size_t param_count = strlen(signature.params);
    for (size_t i = 0; i < DEV_MIN(inputs->size, signature.inputs); i++)
        if (!dev_object_unsigned(&inputs->ptr[i], &command->inputs[i]))
            return dev_fail(err, DEV_ERR_PROTOCOL, "input %zu of %s is not a handle", i,
                            signature.name);
    for (size_t i = 0; i < DEV_MIN(params->size, param_count); i++) {
        bool real = signature.params[i] == 'r';
        if (real ? !dev_object_real(&params->ptr[i], &command->params[i].real)
                 : !dev_object_integer(&params->ptr[i], &command->params[i].integer))
            return dev_fail(err, DEV_ERR_PROTOCOL, "parameter %zu of %s is not %s", i,
                            signature.name, real ? "a number" : "a signed 64-bit integer");
        if (signature.params[i] == 'a' && command->params[i].integer < 0)
            return dev_fail(err, DEV_ERR_PROTOCOL, "the id of %s is negative", signature.name);
    }
    command->too_new =
        !signature.name || any_in_use(inputs, signature.inputs) || any_in_use(params, param_count);
    return DEV_OK;
}

static dev_status_t unpack_data(const msgpack_object *data, dev_command_t *command,
                                dev_error_t *err)
{
    bool text = data->type == MSGPACK_OBJECT_STR;
    if (!text && data->type != MSGPACK_OBJECT_BIN)
        return dev_fail(err, DEV_ERR_PROTOCOL, "the data of %s is neither a bin nor a str",
                        dev_command_name(command->code));
    command->data = text ? data->via.str.ptr : data->via.bin.ptr;
    command->data_size = text ? data->via.str.size : data->via.bin.size;
    return DEV_OK;
}

dev_status_t dev_command_unpack(const msgpack_object *object, dev_command_t *out_command,
                                dev_error_t *err)
{
    static const msgpack_object_array none = {0, NULL};
    const msgpack_object_array *fields =
        object->type == MSGPACK_OBJECT_ARRAY ? &object->via.array : &none;
    dev_command_clear(out_command);
    if (fields->size < 2 || !dev_object_unsigned(&fields->ptr[0], &out_command->code) ||
        !dev_object_unsigned(&fields->ptr[1], &out_command->target) ||
        (fields->size > 2 && fields->ptr[2].type != MSGPACK_OBJECT_ARRAY) ||
        (fields->size > 3 && fields->ptr[3].type != MSGPACK_OBJECT_ARRAY))
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "a command must be an array [code, target, [inputs], [parameters]]");
    if (fields->size > 4 && signature_of(out_command->code).carries == DEV_CARRIES_DATA)
        DEV_TRY(unpack_data(&fields->ptr[4], out_command, err));
    return unpack_lists(fields->size > 2 ? &fields->ptr[2].via.array : &none,
                        fields->size > 3 ? &fields->ptr[3].via.array : &none, out_command, err);
}

/* ---- The common form, straight from the bytes ---- */

/* An integer from 0 to UINT32_MAX, with five bytes left to read. */
static inline bool take_number(const uint8_t **at, uint64_t *out_number)
{
    const uint8_t *bytes = *at;
    size_t size = 1;
    if (bytes[0] < 0x80) {
        *out_number = bytes[0];
    } else if (bytes[0] == 0xCC) {
        *out_number = bytes[size++];
    } else if (bytes[0] == 0xCD) {
        *out_number = (uint64_t)bytes[1] << 8 | bytes[2];
        size = 3;
    } else if (bytes[0] == 0xCE) {
        *out_number = (uint64_t)bytes[1] << 24 | (uint64_t)bytes[2] << 16 |
                      (uint64_t)bytes[3] << 8 | bytes[4];
        size = 5;
    } else {
        return false;
    }
    *at += size;
    return true;
}

/* The length of a short array, or a number above 15 for anything else. */
static inline size_t take_length(const uint8_t **at)
{
    return *(*at)++ ^ 0x90U;
}

/* Reads at most PLAIN_BYTES. Returns the command's end, or NULL if it has any other form. */
#define PLAIN_BYTES (3 + 5 * (2 + DEV_MAX_INPUTS + DEV_MAX_PARAMS))
static const uint8_t *take_plain(const uint8_t *at, dev_command_t *command)
{
    size_t fields = take_length(&at);
    dev_command_clear(command);
    if (fields < 3 || fields > 4 || !take_number(&at, &command->code) ||
        !take_number(&at, &command->target))
        return NULL;
    dev_signature_t signature = signature_of(command->code);
    size_t inputs = take_length(&at);
    if (!signature.name || inputs > signature.inputs)
        return NULL;
    for (size_t i = 0; i < inputs; i++)
        if (!take_number(&at, &command->inputs[i]))
            return NULL;
    size_t params = fields == 4 ? take_length(&at) : 0;
    for (size_t i = 0; i < params; i++) {
        uint64_t number;
        if (!signature.params[i] || !take_number(&at, &number))
            return NULL;
        if (signature.params[i] == 'r')
            command->params[i].real = (double)number;
        else
            command->params[i].integer = (int64_t)number;
    }
    return at;
}

size_t dev_command_read_plain(const char *bytes, size_t size, dev_command_t *out_command)
{
    const uint8_t *start = (const uint8_t *)bytes;
    uint8_t padded[PLAIN_BYTES];
    if (size < sizeof padded) {
        memset(padded, 0, sizeof padded);
        start = memcpy(padded, start, size);
    }
    const uint8_t *end = take_plain(start, out_command);
    return end && (size_t)(end - start) <= size ? (size_t)(end - start) : 0;
}

dev_status_t dev_command_read(dev_reader_t *reader, dev_command_t *out_command, dev_error_t *err)
{
    size_t size = dev_command_read_plain(reader->data + reader->offset,
                                         reader->size - reader->offset, out_command);
    reader->offset += size;
    if (size)
        return DEV_OK;
    msgpack_object object;
    DEV_TRY(dev_reader_next(reader, &object, err));
    return dev_command_unpack(&object, out_command, err);
}

void dev_params_put_shape(dev_param_t *params, const dev_layout_t *layout)
{
    params[0].integer = layout->rank;
    for (uint32_t i = 0; i < layout->rank && i < DEV_MAX_RANK; i++)
        params[1 + i].integer = layout->shape[i];
}

dev_status_t dev_params_get_layout(dev_dtype_t dtype, const dev_param_t *params,
                                   dev_layout_t *out_layout, dev_error_t *err)
{
    int64_t rank = params[0].integer;
    if (rank < 0 || rank > DEV_MAX_RANK)
        return dev_fail(err, DEV_ERR_SHAPE, "the rank is %" PRId64 ", but must be from 0 to %d",
                        rank, DEV_MAX_RANK);
    *out_layout = (dev_layout_t){.dtype = dtype, .rank = (uint32_t)rank};
    for (int64_t i = 0; i < rank; i++)
        out_layout->shape[i] = params[1 + i].integer;
    return dev_layout_check(out_layout, err);
}

void dev_reply_pack(const dev_reply_t *reply, dev_writer_t *writer)
{
    msgpack_packer *packer = &writer->packer;
    msgpack_pack_array(packer, reply->more ? 5 : 4);
    msgpack_pack_uint64(packer, reply->id);
    msgpack_pack_uint64(packer, reply->status);
    msgpack_pack_uint64(packer, reply->value);
    msgpack_pack_str(packer, reply->text_size);
    if (reply->text_size)
        msgpack_pack_str_body(packer, reply->text, reply->text_size);
    if (reply->more)
        msgpack_pack_uint64(packer, 1);
}

dev_status_t dev_reply_unpack(const msgpack_object *object, dev_reply_t *out_reply,
                              dev_error_t *err)
{
    uint64_t status, more;
    const msgpack_object *fields = object->via.array.ptr;
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size < 4 ||
        !dev_object_unsigned(&fields[0], &out_reply->id) ||
        !dev_object_unsigned(&fields[1], &status) || status > UINT16_MAX ||
        !dev_object_unsigned(&fields[2], &out_reply->value) || fields[3].type != MSGPACK_OBJECT_STR)
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "a reply must be an array [id, status, value, text]");
    out_reply->status = (dev_status_t)status;
    out_reply->text = fields[3].via.str.ptr;
    out_reply->text_size = fields[3].via.str.size;
    out_reply->more = object->via.array.size > 4 && dev_object_unsigned(&fields[4], &more) && more;
    return DEV_OK;
}
