#include "client/devctl/commands/top/frame.h"

#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/output/text.h"
#include "client/devctl/cli/report.h"
#include "proto/base/clock.h"

static const ctl_column_t device_columns[] = {
    {"name", "device", CTL_CELL_TEXT},
    {"state", "state", CTL_CELL_TEXT},
    {"busy_percent", "busy %", CTL_CELL_INTEGER},
    {"memory_used", "used", CTL_CELL_BYTES},
    {"memory_total", "memory", CTL_CELL_BYTES},
    {"ops_s", "ops/s", CTL_CELL_INTEGER},
    {"bytes_written_s", "in/s", CTL_CELL_BYTES},
    {"bytes_read_s", "out/s", CTL_CELL_BYTES},
    {"sessions", "sessions", CTL_CELL_INTEGER},
    {"restarts", "restarts", CTL_CELL_INTEGER},
    {0},
};

static const ctl_column_t session_columns[] = {
    {"id", "session", CTL_CELL_INTEGER},
    {"user", "user", CTL_CELL_TEXT},
    {"device", "device", CTL_CELL_TEXT},
    {"busy_percent", "busy %", CTL_CELL_INTEGER},
    {"memory_used", "memory", CTL_CELL_BYTES},
    {"ops_s", "ops/s", CTL_CELL_INTEGER},
    {"bytes_written_s", "in/s", CTL_CELL_BYTES},
    {"bytes_read_s", "out/s", CTL_CELL_BYTES},
    {"program", "program", CTL_CELL_TEXT},
    {"peer", "from", CTL_CELL_TEXT},
    {"state", "state", CTL_CELL_TEXT},
    {"age_ms", "seconds", CTL_CELL_SECONDS},
    {0},
};

static json_int_t number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static json_t *totals_json(uint64_t ops, uint64_t device_ns, uint64_t written, uint64_t read)
{
    return json_pack("{sI sI sI sI}", "ops", (json_int_t)ops, "device_ns", (json_int_t)device_ns,
                     "bytes_written", (json_int_t)written, "bytes_read", (json_int_t)read);
}

static json_t *device_json(const dev_device_info_t *device)
{
    return ctl_json_merge(
        json_pack("{so so sI sI sI sI}", "name", ctl_json_text(device->name), "state",
                  ctl_json_text(device->state), "memory_used", (json_int_t)device->memory_used,
                  "memory_total", (json_int_t)device->memory_total, "sessions",
                  (json_int_t)device->sessions, "restarts", (json_int_t)device->restarts),
        totals_json(device->ops, device->device_ns, device->bytes_written, device->bytes_read));
}

static json_t *session_json(const dev_session_info_t *session)
{
    return ctl_json_merge(
        json_pack("{sI so so so so so sI sI sI}", "id", (json_int_t)session->id, "user",
                  ctl_json_text(session->user), "device", ctl_json_text(session->device), "program",
                  ctl_json_text(session->program), "peer", ctl_json_text(session->peer), "state",
                  ctl_json_text(session->state), "age_ms", (json_int_t)session->age_ms,
                  "memory_used", (json_int_t)session->memory_used, "handles",
                  (json_int_t)session->handles),
        totals_json(session->ops, session->device_ns, session->bytes_written, session->bytes_read));
}

static const json_t *find_twin(const json_t *rows, const char *key, const json_t *row)
{
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (json_equal(json_object_get(json_array_get(rows, i), key), json_object_get(row, key)))
            return json_array_get(rows, i);
    return NULL;
}

/* A row that is new counts from zero. An op's time is counted when it ends, so a long one can make
 * more than the whole interval. */
static void add_rates(json_t *rows, const json_t *earlier_rows, const char *key, double seconds)
{
    static const struct {
        const char *total, *rate;
        double unit, most;
    } rates[] = {
        {"device_ns", "busy_percent", 1e7, 100},
        {"ops", "ops_s", 1, 1e15},
        {"bytes_written", "bytes_written_s", 1, 1e15},
        {"bytes_read", "bytes_read_s", 1, 1e15},
    };
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        const json_t *twin = find_twin(earlier_rows, key, row);
        for (size_t r = 0; r < DEV_COUNT(rates); r++) {
            json_int_t grown = number(row, rates[r].total) - number(twin, rates[r].total);
            double rate = (double)DEV_MAX(grown, 0) / rates[r].unit / seconds;
            json_object_set_new(row, rates[r].rate,
                                json_integer((json_int_t)(DEV_MIN(rate, rates[r].most) + 0.5)));
        }
    }
}

static int heavier_first(const void *a, const void *b)
{
    static const char *const keys[] = {"busy_percent", "memory_used", "id"};
    for (size_t i = 0; i < DEV_COUNT(keys); i++) {
        json_int_t x = number(*(json_t *const *)a, keys[i]),
                   y = number(*(json_t *const *)b, keys[i]);
        if (x != y)
            return x > y ? -1 : 1;
    }
    return 0;
}

/* Takes `rows`. NULL if the host is out of memory. */
static json_t *sorted(json_t *rows)
{
    size_t count = json_array_size(rows);
    json_t **order = calloc(count + 1, sizeof(json_t *)), *result = order ? json_array() : NULL;
    for (size_t i = 0; result && i < count; i++)
        order[i] = json_array_get(rows, i);
    if (result)
        qsort(order, count, sizeof(json_t *), heavier_first);
    for (size_t i = 0; result && i < count; i++)
        json_array_append(result, order[i]);
    free(order);
    json_decref(rows);
    return result;
}

dev_status_t ctl_frame_take(dev_node_t *node, const char *device, const json_t *earlier,
                            json_t **out_frame, dev_error_t *err)
{
    const dev_node_info_t *info;
    const dev_session_info_t *const *listed;
    CTL_TRY(dev_node_info(node, &info), err);
    CTL_TRY(dev_node_sessions(node, &listed), err);
    int64_t now_ns = dev_now_ns();

    json_t *devices = json_array(), *sessions = json_array();
    for (size_t i = 0; i < info->device_count; i++)
        if (dev_device_matches(info->devices[i]->name, device))
            json_array_append_new(devices, device_json(info->devices[i]));
    for (; *listed; listed++)
        if (dev_device_matches((*listed)->device, device))
            json_array_append_new(sessions, session_json(*listed));
    if (earlier) {
        double seconds = (double)(now_ns - number(earlier, "clock_ns")) / 1e9;
        add_rates(devices, json_object_get(earlier, "devices"), "name", seconds);
        add_rates(sessions, json_object_get(earlier, "sessions"), "id", seconds);
    }
    bool found = json_array_size(devices) > 0;
    *out_frame = json_pack("{sI so sb so so}", "clock_ns", (json_int_t)now_ns, "user",
                           ctl_json_text(info->user), "admin", info->admin, "devices", devices,
                           "sessions", sorted(sessions));
    if (!*out_frame)
        return dev_out_of_memory(err);
    if (found || !device)
        return DEV_OK;
    json_decref(*out_frame);
    return dev_fail(err, DEV_ERR_NO_DEVICE, "%s has no device %s", dev_node_endpoint(node),
                    ctl_text_quoted(device).text);
}

void ctl_frame_print(FILE *to, const char *endpoint, const json_t *frame)
{
    const json_t *sessions = json_object_get(frame, "sessions");
    bool admin = json_is_true(json_object_get(frame, "admin"));
    const char *user = json_string_value(json_object_get(frame, "user"));
    fprintf(to, "%s, as %s%s\n\n", dev_text_printable(endpoint, strlen(endpoint)).text,
            dev_text_printable(user, strlen(user)).text,
            admin ? "" : ", who sees only their own sessions");
    ctl_table_print(to, device_columns, json_object_get(frame, "devices"));
    fputc('\n', to);
    if (json_array_size(sessions))
        ctl_table_print(to, session_columns, sessions);
    else
        fputs("no sessions\n", to);
}
