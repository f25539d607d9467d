#include "proto/wire/command.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

_Static_assert((int)DEV_CMD_END <= DEV_OP_COPY, "the core commands have outgrown their codes");

typedef enum {
    DEV_CARRIES_NOTHING,
    DEV_CARRIES_DATA, /* a fifth element, in the body */
    DEV_CARRIES_BULK, /* as many of its message's bulk bytes as its last parameter says */
} dev_carries_t;

/* The name is NULL for a code that is not in use. */
typedef struct {
    const char *name;
    size_t inputs;
    const char *params; /* a letter for each: i, an integer; a, the id that the answer will bear */
    dev_carries_t carries;
} dev_signature_t;

static const dev_signature_t commands[DEV_CODES_END] = {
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
    [DEV_CMD_VIEW_STRIDED] = {"view_strided", 1, "iiiiiiiiiii", DEV_CARRIES_DATA},
    [DEV_CMD_OP_SUPPORTED] = {"op_supported", 0, "aii", DEV_CARRIES_DATA},

    [DEV_CMD_GRAPH_BEGIN] = {"graph_begin", 0, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_GRAPH_END] = {"graph_end", 0, "a", DEV_CARRIES_DATA},
    [DEV_CMD_GRAPH_RUN] = {"graph_run", 0, "", DEV_CARRIES_DATA},
    [DEV_CMD_GRAPH_FREE] = {"graph_free", 0, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_GRAPH_DROP] = {"graph_drop", 0, "", DEV_CARRIES_NOTHING},

    [DEV_CMD_MODULE_BEGIN] = {"module_begin", 1, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_MODULE_DESCRIBE] = {"module_describe", 0, "", DEV_CARRIES_DATA},
    [DEV_CMD_MODULE_OFFER] = {"module_offer", 0, "a", DEV_CARRIES_DATA},
    [DEV_CMD_MODULE_SURVEY] = {"module_survey", 0, "a", DEV_CARRIES_DATA},
    [DEV_CMD_MODULE_WRITE] = {"module_write", 0, "iii", DEV_CARRIES_BULK},
    [DEV_CMD_MODULE_COMMIT] = {"module_commit", 0, "a", DEV_CARRIES_NOTHING},
    [DEV_CMD_MODULE_FREE] = {"module_free", 0, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_MODULE_TENSOR] = {"module_tensor", 1, "i", DEV_CARRIES_NOTHING},
    [DEV_CMD_MODULE_PUBLISH] = {"module_publish", 0, "ai", DEV_CARRIES_DATA},
    [DEV_CMD_MODULE_ATTACH] = {"module_attach", 0, "a", DEV_CARRIES_DATA},
    [DEV_CMD_MODULE_MOVE_NAME] = {"module_move_name", 0, "ai", DEV_CARRIES_DATA},
    [DEV_CMD_MODULE_STACK] = {"module_stack", 1, "", DEV_CARRIES_DATA},

    [DEV_CMD_EXPORT] = {"export", 1, "a", DEV_CARRIES_NOTHING},
    [DEV_CMD_EXPORT_MODULE] = {"export_module", 1, "a", DEV_CARRIES_NOTHING},
    [DEV_CMD_IMPORT] = {"import", 0, "a", DEV_CARRIES_DATA},
    [DEV_CMD_IMPORT_MODULE] = {"import_module", 0, "a", DEV_CARRIES_DATA},
    [DEV_CMD_IMPORT_MORE] = {"import_more", 0, "a", DEV_CARRIES_NOTHING},
    [DEV_CMD_WITHDRAW] = {"withdraw", 0, "", DEV_CARRIES_NOTHING},
};

/* The name is NULL for an unknown code. An op has an i for each parameter, real or not. */
static inline dev_signature_t signature_of(uint64_t code)
{
    static const char integers[DEV_MAX_OP_PARAMS + 1] = "iiiiiiiiiiii";
    const dev_op_def_t *op = dev_op_def(code);
    if (op)
        return (dev_signature_t){op->name, op->operand_count - 1,
                                 &integers[DEV_MAX_OP_PARAMS - op->param_count],
                                 DEV_CARRIES_NOTHING};
    if (code < DEV_CODES_END && commands[code].name)
        return commands[code];
    return (dev_signature_t){NULL, 0, "", DEV_CARRIES_NOTHING};
}

/* For a parameter that the command has. */
static inline bool is_real(uint64_t code, size_t param)
{
    const dev_op_def_t *op = dev_op_def(code);
    return op && op->params[param].kind == DEV_PARAM_REAL;
}

const char *dev_command_name(uint64_t code)
{
    const char *name = signature_of(code).name;
    return name ? name : "unknown op";
}

uint64_t dev_command_bulk(const dev_command_t *command)
{
    if (dev_op_def(command->code))
        return 0;
    dev_signature_t signature = signature_of(command->code);
    if (signature.carries != DEV_CARRIES_BULK)
        return 0;
    return (uint64_t)command->params[strlen(signature.params) - 1].integer;
}

/* MessagePack's shortest form of it. Returns the end. */
static inline uint8_t *put_number(uint8_t *at, uint64_t number)
{
    int order = (number > UINT8_MAX) + (number > UINT16_MAX) + (number > UINT32_MAX);
    if (number >= 0x80) {
        *at++ = (uint8_t)(0xCC + order);
        for (int shift = (8 << order) - 8; shift > 0; shift -= 8)
            *at++ = (uint8_t)(number >> shift);
    }
    *at++ = (uint8_t)number;
    return at;
}

_Static_assert(DEV_MAX_INPUTS < 16, "the list of inputs is a fixarray");

/* The handles go to the packer in one piece, since it takes some 50 instructions for each. */
void dev_command_pack(const dev_command_t *command, dev_writer_t *writer)
{
    dev_signature_t signature = signature_of(command->code);
    size_t inputs = signature.inputs, params = strlen(signature.params);
    while (inputs && !command->inputs[inputs - 1])
        inputs--;
    while (params && !command->params[params - 1].integer)
        params--;

    msgpack_packer *packer = &writer->packer;
    uint8_t head[2 + 9 * (2 + DEV_MAX_INPUTS)], *at = head;
    *at++ = command->data_size ? 0x95 : params ? 0x94 : 0x93;
    at = put_number(put_number(at, command->code), command->target);
    *at++ = (uint8_t)(0x90 | inputs);
    for (size_t i = 0; i < inputs; i++)
        at = put_number(at, command->inputs[i]);
    msgpack_pack_bin_body(packer, head, (size_t)(at - head));
    if (params || command->data_size)
        msgpack_pack_array(packer, params);
    for (size_t i = 0; i < params; i++) {
        if (is_real(command->code, i))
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
        bool real = is_real(command->code, i);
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
    msgpack_object_str bytes;
    if (!dev_object_bytes(data, &bytes))
        return dev_fail(err, DEV_ERR_PROTOCOL, "the data of %s is neither a bin nor a str",
                        dev_command_name(command->code));
    command->data = bytes.ptr;
    command->data_size = bytes.size;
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
        if (is_real(command->code, i))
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

dev_status_t dev_params_get_layout(int64_t dtype, const dev_param_t *params,
                                   dev_layout_t *out_layout, dev_error_t *err)
{
    DEV_TRY(dev_dtype_check(dtype, err));
    int64_t rank = params[0].integer;
    if (rank < 0 || rank > DEV_MAX_RANK)
        return dev_fail(err, DEV_ERR_SHAPE, "the rank is %" PRId64 ", but must be from 0 to %d",
                        rank, DEV_MAX_RANK);
    *out_layout = (dev_layout_t){.dtype = (dev_dtype_t)dtype, .rank = (uint32_t)rank};
    for (int64_t i = 0; i < rank; i++)
        out_layout->shape[i] = params[1 + i].integer;
    return dev_layout_check(out_layout, err);
}

size_t dev_op_put_words(const dev_op_t *op, dev_param_t out_words[DEV_OP_WORDS])
{
    const dev_op_def_t *def = dev_op_def(op->code);
    dev_param_t *word = out_words + def->param_count;
    memcpy(out_words, op->params, def->param_count * sizeof *word);
    for (const dev_operand_t *each = op->operands; each < op->operands + def->operand_count;
         each++) {
        if (!((word++)->integer = each->layout.dtype))
            continue;
        dev_params_put_shape(word, &each->layout);
        word += 1 + each->layout.rank;
        for (uint32_t i = 0; i < each->layout.rank; i++)
            (word++)->integer = dev_operand_stride(each, i);
    }
    return (size_t)(word - out_words) * sizeof *word;
}

static dev_status_t refuse_too_new(dev_error_t *err)
{
    return dev_fail(
        err, DEV_ERR_UNSUPPORTED,
        "devd %s does not know that op, or an operand or a parameter that it was given: "
        "upgrade the daemon",
        dev_version());
}

dev_status_t dev_op_get_words(const dev_command_t *command, dev_op_t *out_op, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def((uint64_t)command->params[1].integer);
    uint64_t param_count = (uint64_t)command->params[2].integer;
    dev_param_t words[DEV_OP_WORDS] = {{0}};
    if (!def || param_count > DEV_MAX_OP_PARAMS || command->data_size > sizeof words)
        return refuse_too_new(err);
    memcpy(words, command->data, command->data_size);
    *out_op = (dev_op_t){.code = def->code};
    memcpy(out_op->params, words, param_count * sizeof *words);
    const dev_param_t *word = words + param_count;
    bool too_new = false;
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++) {
        dev_operand_t *operand = &out_op->operands[i];
        int64_t dtype = (word++)->integer, strides[DEV_MAX_RANK];
        if (!dtype)
            continue;
        DEV_TRY(dev_params_get_layout(dtype, word, &operand->layout, err));
        word += 1 + operand->layout.rank;
        memcpy(strides, word, operand->layout.rank * sizeof *word);
        word += operand->layout.rank;
        DEV_TRY(dev_operand_set_strides(operand, strides, err));
        too_new |= i >= def->operand_count;
    }
    for (unsigned i = def->param_count; i < param_count; i++)
        too_new |= words[i].integer != 0;
    return too_new ? refuse_too_new(err) : DEV_OK;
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
    msgpack_object_str text;
    const msgpack_object *fields = object->via.array.ptr;
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size < 4 ||
        !dev_object_unsigned(&fields[0], &out_reply->id) ||
        !dev_object_unsigned(&fields[1], &status) || status > UINT16_MAX ||
        !dev_object_unsigned(&fields[2], &out_reply->value) ||
        fields[3].type != MSGPACK_OBJECT_STR || !dev_object_bytes(&fields[3], &text))
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "a reply must be an array [id, status, value, text]");
    out_reply->status = (dev_status_t)status;
    out_reply->text = text.ptr;
    out_reply->text_size = text.size;
    out_reply->more = object->via.array.size > 4 && dev_object_unsigned(&fields[4], &more) && more;
    return DEV_OK;
}

void dev_handle_list_put(char *list, size_t index, uint32_t handle)
{
    handle = htole32(handle);
    memcpy(list + index * sizeof handle, &handle, sizeof handle);
}

uint32_t dev_handle_list_get(const char *list, size_t index)
{
    uint32_t handle;
    memcpy(&handle, list + index * sizeof handle, sizeof handle);
    return le32toh(handle);
}
