#include "client/lib/checkpoint/json.h"

#include "proto/base/units.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WINDOW_BYTES (64 << 10)
#define END_OF_TEXT  (-1)

/* All positions count from the start of the file. */
struct dev_json {
    const dev_file_t *file;
    uint64_t at, end;
    uint64_t window_at, window_end;
    char window[WINDOW_BYTES];
};

/* What jansson has been given of one value. It reads ahead of what it parses. */
typedef struct {
    dev_json_t *json;
    uint64_t at, end;
    bool ran_out;
    dev_status_t status;
    dev_error_t *err;
} feed_t;

static dev_status_t move_window(dev_json_t *json, uint64_t at, dev_error_t *err)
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
static dev_status_t peek(dev_json_t *json, int *out_next, dev_error_t *err)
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

static dev_status_t refuse_next(const dev_json_t *json, const char *expected, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_FORMAT, "its JSON %s at byte %" PRIu64 ", where %s should be",
                    json->at == json->end ? "ends" : "is not valid", json->at, expected);
}

static dev_status_t expect(dev_json_t *json, int wanted, const char *name, dev_error_t *err)
{
    int next;
    DEV_TRY(peek(json, &next, err));
    return next == wanted ? DEV_OK : refuse_next(json, name, err);
}

static size_t feed_jansson(void *buffer, size_t capacity, void *context)
{
    feed_t *feed = context;
    dev_json_t *json = feed->json;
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
    const dev_json_t *json = feed->json;
    uint64_t at = json->at + (uint64_t)error->position;
    if (feed->ran_out && feed->end < json->end)
        dev_error_set(err, DEV_ERR_FORMAT,
                      "the JSON value at byte %" PRIu64 " is longer than the limit of %s", json->at,
                      dev_size_text(DEV_MAX_JSON_VALUE).text);
    else if (json_error_code(error) == json_error_stack_overflow)
        dev_error_set(err, DEV_ERR_FORMAT, "its JSON is nested too deeply at byte %" PRIu64, at);
    else if (json_error_code(error) == json_error_null_character)
        dev_error_set(err, DEV_ERR_FORMAT, "the string at byte %" PRIu64 " holds a NUL", at);
    else
        dev_error_set(err, DEV_ERR_FORMAT, "its JSON %s at byte %" PRIu64 " (%s)",
                      feed->ran_out ? "ends" : "is not valid", at, error->text);
}

dev_status_t dev_json_value(dev_json_t *json, json_t **out_value, dev_error_t *err)
{
    int next;
    DEV_TRY(peek(json, &next, err));
    feed_t feed = {.json = json, .at = json->at, .end = json->end, .err = err};
    if (next != '"')
        feed.end = DEV_MIN(json->end, json->at + DEV_MAX_JSON_VALUE);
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

static dev_status_t visit_member(dev_json_t *json, dev_member_visitor_t *visit, void *context,
                                 dev_error_t *err)
{
    json_t *key;
    DEV_TRY(expect(json, '"', "a name", err));
    DEV_TRY(dev_json_value(json, &key, err));
    dev_status_t status = expect(json, ':', "a colon", err);
    if (status == DEV_OK) {
        json->at++;
        status = visit(context, json, json_string_value(key), err);
    }
    json_decref(key);
    return status;
}

static dev_status_t visit_object(dev_json_t *json, dev_member_visitor_t *visit, void *context,
                                 dev_error_t *err)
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

dev_status_t dev_json_members(dev_json_t *json, dev_member_visitor_t *visit, void *context,
                              dev_error_t *err)
{
    int next;
    DEV_TRY(peek(json, &next, err));
    return next == 'n' ? dev_json_value(json, NULL, err) : visit_object(json, visit, context, err);
}

dev_status_t dev_json_visit(dev_extent_t text, dev_member_visitor_t *visit, void *context,
                            dev_error_t *err)
{
    dev_json_t *json = malloc(sizeof *json);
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
