/* Reads the header of one safetensors file: a u64 length, then that much JSON. */
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/checkpoint/tensor_table.h"
#include "proto/base/units.h"

/* ---- The JSON ---- */

/* It is given to jansson one member at a time: as one tree, it would take longer, and over twice
 * the memory. */
#define MAX_VALUE_BYTES (256 << 10)
#define WINDOW_BYTES    (64 << 10)
#define END_OF_TEXT     (-1)

/* All positions count from the start of the file. */
typedef struct {
    const dev_file_t *file;
    uint64_t at, end;
    uint64_t window_at, window_end;
    char window[WINDOW_BYTES];
} stream_t;

/* Called before each member's value, which it reads with read_value() or visit_members(). */
typedef dev_status_t visitor_t(void *context, stream_t *json, const char *key, dev_error_t *err);

/* What jansson has been given of one value. It reads ahead of what it parses. */
typedef struct {
    stream_t *json;
    uint64_t at, end;
    bool ran_out;
    dev_status_t status;
    dev_error_t *err;
} feed_t;

static dev_status_t move_window(stream_t *json, uint64_t at, dev_error_t *err)
{
    if (at >= json->window_at && at < json->window_end)
        return DEV_OK;
    size_t size = DEV_MIN(json->end - at, WINDOW_BYTES);
    json->window_at = json->window_end = at;
    DEV_TRY(dev_file_read(json->file, at, json->window, size, err));
    json->window_end = at + size;
    return DEV_OK;
}

/* Passes over white space, and gives the next character without taking it. */
static dev_status_t peek(stream_t *json, int *out_next, dev_error_t *err)
{
    for (; json->at < json->end; json->at++) {
        DEV_TRY(move_window(json, json->at, err));
        int next = (unsigned char)json->window[json->at - json->window_at];
        if (next != ' ' && next != '\n' && next != '\r' && next != '\t') {
            *out_next = next;
            return DEV_OK;
        }
    }
    *out_next = END_OF_TEXT;
    return DEV_OK;
}

static dev_status_t refuse_next(const stream_t *json, const char *expected, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_FORMAT, "its JSON %s at byte %" PRIu64 ", where %s should be",
                    json->at == json->end ? "ends" : "is not valid", json->at, expected);
}

static dev_status_t expect(stream_t *json, int wanted, const char *name, dev_error_t *err)
{
    int next;
    DEV_TRY(peek(json, &next, err));
    return next == wanted ? DEV_OK : refuse_next(json, name, err);
}

static size_t feed_jansson(void *buffer, size_t capacity, void *context)
{
    feed_t *feed = context;
    stream_t *json = feed->json;
    feed->ran_out = feed->at == feed->end;
    if (feed->ran_out || (feed->status = move_window(json, feed->at, feed->err)) != DEV_OK)
        return 0;
    size_t size = DEV_MIN(capacity, DEV_MIN(feed->end, json->window_end) - feed->at);
    memcpy(buffer, json->window + (feed->at - json->window_at), size);
    feed->at += size;
    return size;
}

static void explain_fault(const feed_t *feed, const json_error_t *error, dev_error_t *err)
{
    const stream_t *json = feed->json;
    uint64_t at = json->at + (uint64_t)error->position;
    if (feed->ran_out && feed->end < json->end)
        dev_error_set(err, DEV_ERR_FORMAT,
                      "the JSON value at byte %" PRIu64 " is longer than the limit of %s", json->at,
                      dev_size_text(MAX_VALUE_BYTES).text);
    else if (json_error_code(error) == json_error_stack_overflow)
        dev_error_set(err, DEV_ERR_FORMAT, "its JSON is nested too deeply at byte %" PRIu64, at);
    else if (json_error_code(error) == json_error_null_character)
        dev_error_set(err, DEV_ERR_FORMAT, "the string at byte %" PRIu64 " holds a NUL", at);
    else
        dev_error_set(err, DEV_ERR_FORMAT, "its JSON %s at byte %" PRIu64 " (%s)",
                      feed->ran_out ? "ends" : "is not valid", at, error->text);
}

/* The next value, which the caller releases. With a NULL `out_value` it is passed over. */
static dev_status_t read_value(stream_t *json, json_t **out_value, dev_error_t *err)
{
    int next;
    DEV_TRY(peek(json, &next, err));
    feed_t feed = {.json = json, .at = json->at, .end = json->end, .err = err};
    if (next != '"')
        feed.end = DEV_MIN(json->end, json->at + MAX_VALUE_BYTES);
    json_error_t error;
    json_t *value = json_load_callback(
        feed_jansson, &feed, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES,
        &error);
    if (feed.status != DEV_OK) {
        json_decref(value);
        return feed.status;
    }
    if (!value) {
        explain_fault(&feed, &error, err);
        return DEV_ERR_FORMAT;
    }
    json->at += (uint64_t)error.position;
    if (out_value)
        *out_value = value;
    else
        json_decref(value);
    return DEV_OK;
}

static dev_status_t visit_member(stream_t *json, visitor_t *visit, void *context, dev_error_t *err)
{
    json_t *key;
    DEV_TRY(expect(json, '"', "a name", err));
    DEV_TRY(read_value(json, &key, err));
    dev_status_t status = expect(json, ':', "a colon", err);
    if (status == DEV_OK) {
        json->at++;
        status = visit(context, json, json_string_value(key), err);
    }
    json_decref(key);
    return status;
}

static dev_status_t visit_object(stream_t *json, visitor_t *visit, void *context, dev_error_t *err)
{
    int next;
    DEV_TRY(expect(json, '{', "an object", err));
    json->at++;
    DEV_TRY(peek(json, &next, err));
    for (bool more = next != '}'; more; json->at += more) {
        DEV_TRY(visit_member(json, visit, context, err));
        DEV_TRY(peek(json, &next, err));
        more = next == ',';
    }
    DEV_TRY(expect(json, '}', "a comma or a closing brace", err));
    json->at++;
    return DEV_OK;
}

/* Visits the members of the next value, which is an object or null. */
static dev_status_t visit_members(stream_t *json, visitor_t *visit, void *context, dev_error_t *err)
{
    int next;
    DEV_TRY(peek(json, &next, err));
    return next == 'n' ? read_value(json, NULL, err) : visit_object(json, visit, context, err);
}

/* Visits the members of the object that, but for white space, is the whole of `text`. No value may
 * be longer than MAX_VALUE_BYTES bytes, unless it is a string or is visited in its turn.
 * Messages do not name the file. */
static dev_status_t visit_text(dev_extent_t text, visitor_t *visit, void *context, dev_error_t *err)
{
    stream_t *json = malloc(sizeof *json);
    if (!json)
        return dev_out_of_memory(err);
    json->file = text.file;
    json->at = json->window_at = json->window_end = text.offset;
    json->end = text.offset + text.size;
    dev_status_t status = visit_object(json, visit, context, err);
    if (status == DEV_OK)
        status = expect(json, END_OF_TEXT, "nothing but spaces", err);
    free(json);
    return status;
}

/* ---- The header ---- */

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

static dev_status_t read_tensor(header_t *header, stream_t *json, const char *name,
                                dev_error_t *err)
{
    if (dev_names_find(header->tensors, name))
        return dev_fail(err, DEV_ERR_FORMAT, "it is listed twice");
    if (header->tensors->count == DEV_MAX_FILE_TENSORS)
        return dev_fail(err, DEV_ERR_FORMAT, "it is one more than the limit of %d",
                        DEV_MAX_FILE_TENSORS);
    json_t *fields;
    DEV_TRY(read_value(json, &fields, err));
    dev_status_t status = add_tensor(header, name, fields, err);
    json_decref(fields);
    return status;
}

static dev_status_t visit_metadata(void *context, stream_t *json, const char *key, dev_error_t *err)
{
    dev_tensor_table_t *table = context;
    json_t *value;
    DEV_TRY(read_value(json, &value, err));
    dev_status_t status =
        json_is_string(value)
            ? dev_tensor_table_note(table, &table->metadata, key, json_string_value(value), err)
            : dev_fail(err, DEV_ERR_FORMAT, "the metadata \"%s\" is not a string",
                       dev_text_shown(key).text);
    json_decref(value);
    return status;
}

static dev_status_t visit_header(void *context, stream_t *json, const char *key, dev_error_t *err)
{
    header_t *header = context;
    if (strcmp(key, "__metadata__") != 0)
        return read_tensor(header, json, key, err) == DEV_OK
                   ? DEV_OK
                   : dev_error_prefix(err, "tensor \"%s\": ", dev_text_shown(key).text);
    if (header->has_metadata)
        return dev_fail(err, DEV_ERR_FORMAT, "__metadata__ is listed twice");
    header->has_metadata = true;
    return visit_members(json, visit_metadata, header->table, err);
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
    if (visit_text(text, visit_header, &header, err) != DEV_OK ||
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
