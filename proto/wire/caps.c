#include "proto/wire/caps.h"

dev_caps_t dev_caps_all(void)
{
    dev_caps_t caps = {.ops = DEV_ALL_OPS};
    for (int a = 1; a < DEV_DTYPE_END; a++)
        for (int b = 1; b < DEV_DTYPE_END; b++)
            caps.matmul[a][b] = dev_matmul_defined((dev_dtype_t)a, (dev_dtype_t)b);
    return caps;
}

__attribute__((noinline)) static dev_status_t refuse_op(const dev_caps_t *caps, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_UNSUPPORTED, "this device lacks that op; it has %s",
                    dev_op_set_names(caps->ops, ", ").text);
}

static dev_status_t refuse_types(const dev_caps_t *caps, dev_dtype_t a, dev_dtype_t b,
                                 dev_error_t *err)
{
    dev_error_set(err, DEV_ERR_UNSUPPORTED, "this device lacks %s × %s; it has", dev_dtype_name(a),
                  dev_dtype_name(b));
    const char *separator = " ";
    for (int i = 1; i < DEV_DTYPE_END; i++) {
        for (int j = 1; j < DEV_DTYPE_END; j++) {
            if (!caps->matmul[i][j])
                continue;
            dev_error_append(err, "%s%s × %s", separator, dev_dtype_name((dev_dtype_t)i),
                             dev_dtype_name((dev_dtype_t)j));
            separator = ", ";
        }
    }
    return DEV_ERR_UNSUPPORTED;
}

dev_status_t dev_caps_check(const dev_caps_t *caps, const dev_op_t *op, dev_error_t *err)
{
    if (!(caps->ops & DEV_OP_BIT(op->code)))
        return refuse_op(caps, err);
    if (!dev_op_def(op->code)->is_matmul)
        return DEV_OK;
    dev_dtype_t a = op->in[DEV_IN_A].layout.dtype, b = op->in[DEV_IN_B].layout.dtype;
    return caps->matmul[DEV_FAMILY(a)][DEV_FAMILY(b)] ? DEV_OK : refuse_types(caps, a, b, err);
}

/* A set goes as an array of its members' numbers. */
static void pack_set(const bool *members, size_t size, dev_writer_t *writer)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += members[i];
    msgpack_pack_array(&writer->packer, count);
    for (size_t i = 0; i < size; i++)
        if (members[i])
            msgpack_pack_uint64(&writer->packer, i);
}

static void unpack_set(const msgpack_object *array, size_t first, size_t size, bool *out_members)
{
    if (!array || array->type != MSGPACK_OBJECT_ARRAY)
        return;
    for (uint32_t i = 0; i < array->via.array.size; i++) {
        uint64_t member;
        if (dev_object_unsigned(&array->via.array.ptr[i], &member) && member >= first &&
            member < size)
            out_members[member] = true;
    }
}

void dev_caps_pack(const dev_caps_t *caps, dev_writer_t *writer)
{
    msgpack_pack_map(&writer->packer, 2);
    dev_writer_string(writer, "ops");
    bool codes[DEV_OP_CODES_END] = {false};
    DEV_FOR_EACH_OP (def)
        codes[def->code] = caps->ops & DEV_OP_BIT(def->code);
    pack_set(codes, DEV_OP_CODES_END, writer);
    dev_writer_string(writer, "matmul");
    msgpack_pack_array(&writer->packer, DEV_DTYPE_END);
    for (int a = 0; a < DEV_DTYPE_END; a++)
        pack_set(caps->matmul[a], DEV_DTYPE_END, writer);
}

dev_caps_t dev_caps_unpack(const msgpack_object *map)
{
    dev_caps_t caps = {.ops = 0};
    bool codes[DEV_OP_CODES_END] = {false};
    unpack_set(dev_map_find(map, "ops", MSGPACK_OBJECT_ARRAY), 1, DEV_OP_CODES_END, codes);
    DEV_FOR_EACH_OP (def)
        caps.ops |= codes[def->code] ? DEV_OP_BIT(def->code) : 0;
    msgpack_object_array rows = dev_map_array(map, "matmul");
    for (uint32_t a = 1; a < DEV_MIN(rows.size, DEV_DTYPE_END); a++)
        unpack_set(&rows.ptr[a], 1, DEV_DTYPE_END, caps.matmul[a]);
    return caps;
}
