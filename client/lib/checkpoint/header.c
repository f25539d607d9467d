/* Reads the header of one safetensors file: a u64 length, then that much JSON. */
#include "client/lib/checkpoint/files.h"
#include "client/lib/checkpoint/json.h"
#include "client/lib/checkpoint/tensor_table.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH_BYTES sizeof(uint64_t)

typedef struct {
    dev_tensor_table_t *table;
    const dev_file_t *file;
    dev_names_t *tensors;
    uint64_t data_at;
    bool has_metadata;
} header_t;

static bool is_unsigned_list(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
    }
    return json_is_array(list);
}

static dev_status_t read_type(const json_t *dtype, dev_file_tensor_t *tensor, dev_error_t *err)
{
    if (!json_is_string(dtype))
        return dev_fail(err, DEV_ERR_FORMAT, "it has no \"dtype\"");
    tensor->type = dev_file_type(json_string_value(dtype));
    if (!tensor->type)
        return dev_fail(err, DEV_ERR_FORMAT, "\"%s\" is not a dtype that libdevclient %s knows",
                        dev_text_shown(json_string_value(dtype)).text, dev_version());
    return DEV_OK;
}

static dev_status_t read_range(const header_t *header, const json_t *offsets,
                               dev_file_tensor_t *tensor, dev_error_t *err)
{
    if (!is_unsigned_list(offsets) || json_array_size(offsets) != 2)
        return dev_fail(err, DEV_ERR_FORMAT, "its \"data_offsets\" are not two whole numbers");
    uint64_t begin = (uint64_t)json_integer_value(json_array_get(offsets, 0));
    uint64_t end = (uint64_t)json_integer_value(json_array_get(offsets, 1)), size;
    DEV_TRY(dev_file_type_bytes(tensor->type, tensor->rank, tensor->shape, &size, err));
    if (end != begin + size) {
        dev_entry_info_t info = {
            .dtype = tensor->type->name, .rank = tensor->rank, .shape = tensor->shape};
        return dev_fail(err, DEV_ERR_FORMAT,
                        "its offsets are %" PRIu64 " to %" PRIu64 ", but %s takes %" PRIu64
                        " bytes",
                        begin, end, dev_entry_info_text(&info).text, size);
    }
    tensor->piece = (dev_extent_t){header->file, header->data_at + begin, size};
    return DEV_OK;
}

static dev_status_t add_tensor(header_t *header, const char *name, const json_t *fields,
                               dev_error_t *err)
{
    dev_tensor_table_t *table = header->table;
    const json_t *shape = json_object_get(fields, "shape");
    size_t rank = json_array_size(shape);
    if (!is_unsigned_list(shape))
        return dev_fail(err, DEV_ERR_FORMAT, "its \"shape\" is not a list of whole numbers");
    if (rank > DEV_MAX_ENTRY_RANK)
        return dev_fail(err, DEV_ERR_FORMAT, "its rank is %zu, and the limit is %d", rank,
                        DEV_MAX_ENTRY_RANK);
    dev_file_tensor_t *tensor =
        dev_arena_allocate(&table->arena, sizeof *tensor + rank * sizeof *tensor->shape);
    const char *copy = dev_arena_string(&table->arena, name);
    if (!tensor || !copy)
        return dev_out_of_memory(err);
    *tensor = (dev_file_tensor_t){.name = copy, .rank = (uint32_t)rank};
    for (size_t i = 0; i < rank; i++)
        tensor->shape[i] = json_integer_value(json_array_get(shape, i));
    DEV_TRY(read_type(json_object_get(fields, "dtype"), tensor, err));
    DEV_TRY(read_range(header, json_object_get(fields, "data_offsets"), tensor, err));
    return dev_names_add(header->tensors, tensor) ? DEV_OK : dev_out_of_memory(err);
}

static dev_status_t read_tensor(header_t *header, dev_json_t *json, const char *name,
                                dev_error_t *err)
{
    if (dev_names_find(header->tensors, name))
        return dev_fail(err, DEV_ERR_FORMAT, "it is listed twice");
    if (header->tensors->count == DEV_MAX_FILE_TENSORS)
        return dev_fail(err, DEV_ERR_FORMAT, "it is one more than the limit of %d",
                        DEV_MAX_FILE_TENSORS);
    json_t *fields;
    DEV_TRY(dev_json_value(json, &fields, err));
    dev_status_t status = add_tensor(header, name, fields, err);
    json_decref(fields);
    return status;
}

static dev_status_t visit_metadata(void *context, dev_json_t *json, const char *key,
                                   dev_error_t *err)
{
    dev_tensor_table_t *table = context;
    json_t *value;
    DEV_TRY(dev_json_value(json, &value, err));
    dev_status_t status =
        json_is_string(value)
            ? dev_tensor_table_note(table, &table->metadata, key, json_string_value(value), err)
            : dev_fail(err, DEV_ERR_FORMAT, "the metadata \"%s\" is not a string",
                       dev_text_shown(key).text);
    json_decref(value);
    return status;
}

static dev_status_t visit_header(void *context, dev_json_t *json, const char *key, dev_error_t *err)
{
    header_t *header = context;
    if (strcmp(key, "__metadata__") != 0)
        return read_tensor(header, json, key, err) == DEV_OK
                   ? DEV_OK
                   : dev_error_prefix(err, "tensor \"%s\": ", dev_text_shown(key).text);
    if (header->has_metadata)
        return dev_fail(err, DEV_ERR_FORMAT, "__metadata__ is listed twice");
    header->has_metadata = true;
    return dev_json_members(json, visit_metadata, header->table, err);
}

static int by_place(const void *left, const void *right)
{
    const dev_file_tensor_t *a = *(void *const *)left, *b = *(void *const *)right;
    if (a->piece.offset != b->piece.offset)
        return a->piece.offset < b->piece.offset ? -1 : 1;
    if (a->piece.size != b->piece.size)
        return a->piece.size < b->piece.size ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* Each tensor must start where the one before it ends. Gives the end of the last. */
static dev_status_t check_tiling(const header_t *header, uint64_t *out_end, dev_error_t *err)
{
    dev_names_t *tensors = header->tensors;
    if (tensors->count > 0)
        qsort(tensors->items, tensors->count, sizeof *tensors->items, by_place);
    uint64_t size = (uint64_t)header->file->opened.st_size, end = header->data_at;
    const char *previous = "";
    for (size_t i = 0; i < tensors->count; i++) {
        const dev_file_tensor_t *tensor = tensors->items[i];
        uint64_t begin = tensor->piece.offset, base = header->data_at;
        if (begin < end)
            return dev_fail(err, DEV_ERR_FORMAT,
                            "tensors overlap: \"%s\" starts at offset %" PRIu64
                            ", and \"%s\" ends at %" PRIu64,
                            dev_text_shown(tensor->name).text, begin - base,
                            dev_text_shown(previous).text, end - base);
        if (begin > end && begin + tensor->piece.size > size)
            return dev_fail(err, DEV_ERR_FORMAT,
                            "tensor \"%s\" is out of range: its offsets are %" PRIu64 " to %" PRIu64
                            ", and the data ends at %" PRIu64,
                            dev_text_shown(tensor->name).text, begin - base,
                            begin + tensor->piece.size - base, size - base);
        if (begin > end)
            return dev_fail(err, DEV_ERR_FORMAT,
                            "there is a gap from offset %" PRIu64 " to %" PRIu64
                            ", where tensor \"%s\" starts",
                            end - base, begin - base, dev_text_shown(tensor->name).text);
        end += tensor->piece.size;
        previous = tensor->name;
    }
    *out_end = end;
    return DEV_OK;
}

static dev_status_t refuse_truncated(const dev_file_t *file, const char *what, uint64_t needed,
                                     dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_FORMAT,
                    "%s is truncated: it has %jd bytes, and %s at byte %" PRIu64
                    "; download or copy it again",
                    file->shown, (intmax_t)file->opened.st_size, what, needed);
}

static dev_status_t read_length(const dev_file_t *file, uint64_t *out_length, dev_error_t *err)
{
    char start[LENGTH_BYTES + 1] = {0};
    uint64_t size = (uint64_t)file->opened.st_size, length;
    DEV_TRY(dev_file_read(file, 0, start, DEV_MIN(size, sizeof start), err));
    memcpy(&length, start, sizeof length);
    length = le64toh(length);
    bool like_json = start[LENGTH_BYTES] && strchr("{ \t\r\n", start[LENGTH_BYTES]);
    if (!like_json || length > DEV_MAX_JSON_BYTES)
        DEV_TRY(dev_refuse_wrong_format(file, err));
    if (size < LENGTH_BYTES)
        return refuse_truncated(file, "its header would start", LENGTH_BYTES, err);
    if (length > DEV_MAX_JSON_BYTES && start[LENGTH_BYTES] == '{')
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s claims a header of %" PRIu64 " bytes, and the limit is %d: download it "
                        "again, or have its maker save it in shards",
                        file->shown, length, DEV_MAX_JSON_BYTES);
    if (length > DEV_MAX_JSON_BYTES || (!like_json && size > LENGTH_BYTES))
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s is not a safetensors file, which starts with a length and a JSON "
                        "header: give a .safetensors file, its index or its folder",
                        file->shown);
    if (length > size - LENGTH_BYTES)
        return refuse_truncated(file, "its header ends", LENGTH_BYTES + length, err);
    *out_length = length;
    return DEV_OK;
}

dev_status_t dev_tensor_table_read_header(dev_tensor_table_t *table, const dev_file_t *file,
                                          dev_names_t *out_tensors, dev_error_t *err)
{
    uint64_t length, end, size = (uint64_t)file->opened.st_size;
    DEV_TRY(read_length(file, &length, err));
    header_t header = {
        .table = table, .file = file, .tensors = out_tensors, .data_at = LENGTH_BYTES + length};
    dev_extent_t text = {file, LENGTH_BYTES, length};
    if (dev_json_visit(text, visit_header, &header, err) != DEV_OK ||
        check_tiling(&header, &end, err) != DEV_OK)
        return dev_file_damaged(file, err);
    if (end > size)
        return refuse_truncated(file, "its tensors' offsets end out of range,", end, err);
    if (end < size) {
        dev_error_set(err, DEV_ERR_FORMAT, "it has %" PRIu64 " bytes after its last tensor",
                      size - end);
        return dev_file_damaged(file, err);
    }
    return DEV_OK;
}
