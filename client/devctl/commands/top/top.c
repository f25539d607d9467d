/* devctl top, and devctl end */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/commands/top/screen.h"
#include "proto/base/clock.h"
#include "proto/base/units.h"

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
static json_t *add_rates(json_t *row, const json_t *earlier_rows, const char *key, double seconds)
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
    const json_t *twin = find_twin(earlier_rows, key, row);
    for (size_t r = 0; earlier_rows && r < DEV_COUNT(rates); r++) {
        json_int_t grown = number(row, rates[r].total) - number(twin, rates[r].total);
        double rate = (double)DEV_MAX(grown, 0) / rates[r].unit / seconds;
        json_object_set_new(row, rates[r].rate,
                            json_integer((json_int_t)(DEV_MIN(rate, rates[r].most) + 0.5)));
    }
    return row;
}

static bool is_heavier(const json_t *a, const json_t *b)
{
    static const char *const keys[] = {"busy_percent", "memory_used", "id"};
    size_t i = 0;
    while (i + 1 < DEV_COUNT(keys) && number(a, keys[i]) == number(b, keys[i]))
        i++;
    return number(a, keys[i]) > number(b, keys[i]);
}

/* Takes `row`, and keeps the heaviest first. */
static void insert_sorted(json_t *rows, json_t *row)
{
    size_t low = 0, high = json_array_size(rows);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (is_heavier(row, json_array_get(rows, middle)))
            high = middle;
        else
            low = middle + 1;
    }
    json_array_insert_new(rows, low, row);
}

/* Makes the object that `devctl top --json` prints, the busiest session first. With a NULL
 * `earlier` it has no rates. `device` is a device, a kind, or NULL for all. */
static dev_status_t take_frame(dev_node_t *node, const char *device, const json_t *earlier,
                               json_t **out_frame, dev_error_t *err)
{
    const dev_node_info_t *info;
    const dev_session_info_t *const *listed;
    CTL_TRY(dev_node_info(node, &info), err);
    CTL_TRY(dev_node_sessions(node, &listed), err);
    int64_t now_ns = dev_now_ns();

    double seconds = (double)(now_ns - number(earlier, "clock_ns")) / 1e9;
    const json_t *old_devices = json_object_get(earlier, "devices");
    const json_t *old_sessions = json_object_get(earlier, "sessions");
    json_t *devices = json_array(), *sessions = json_array();
    for (size_t i = 0; i < info->device_count; i++)
        if (dev_device_matches(info->devices[i]->name, device))
            json_array_append_new(
                devices, add_rates(device_json(info->devices[i]), old_devices, "name", seconds));
    for (; *listed; listed++)
        if (dev_device_matches((*listed)->device, device))
            insert_sorted(sessions, add_rates(session_json(*listed), old_sessions, "id", seconds));
    bool found = json_array_size(devices) > 0;
    *out_frame = json_pack("{sI so sb so so}", "clock_ns", (json_int_t)now_ns, "user",
                           ctl_json_text(info->user), "admin", info->admin, "devices", devices,
                           "sessions", sessions);
    if (!*out_frame)
        return dev_out_of_memory(err);
    if (found || !device)
        return DEV_OK;
    json_decref(*out_frame);
    return dev_fail(err, DEV_ERR_NO_DEVICE, "%s has no device %s", dev_node_endpoint(node),
                    ctl_text_quoted(device).text);
}

static void print_frame(FILE *to, const char *endpoint, const json_t *frame)
{
    const json_t *sessions = json_object_get(frame, "sessions");
    bool admin = json_is_true(json_object_get(frame, "admin"));
    const char *user = ctl_row_text(frame, "user");
    fprintf(to, "%s, as %s%s\n\n", dev_text_shown(endpoint).text, dev_text_shown(user).text,
            admin ? "" : ", who sees only their own sessions");
    ctl_table_print(to, device_columns, json_object_get(frame, "devices"));
    fputc('\n', to);
    if (json_array_size(sessions))
        ctl_table_print(to, session_columns, sessions);
    else
        fputs("no sessions\n", to);
}

static int64_t count = CTL_UNSET, interval_ns = DEV_S;

static const ctl_option_t options[] = {
    {"--interval", "SECONDS", "Between two views (default 1)", .duration_ns = &interval_ns},
    {"--count", "N", "Print that many views and exit (default 1, unless on a terminal)",
     .integer = &count, .least = 1, .most = INT32_MAX},
    {0},
};

static dev_status_t draw(const char *endpoint, const json_t *frame, dev_error_t *err)
{
    char *text = NULL;
    size_t size;
    FILE *page = open_memstream(&text, &size);
    if (!page)
        return dev_out_of_memory(err);
    print_frame(page, endpoint, frame);
    fclose(page);
    ctl_screen_show(text, "q leaves; \"devctl end SESSION\" stops a session");
    free(text);
    return DEV_OK;
}

static dev_status_t print(ctl_context_t *context, json_t *frame, bool first, dev_error_t *err)
{
    if (context->report.json)
        return ctl_report_add(&context->report, NULL, json_incref(frame), err);
    if (!first)
        putchar('\n');
    print_frame(stdout, context->target.reached, frame);
    return ctl_report_flush(err);
}

static dev_status_t run_top(ctl_context_t *context, dev_error_t *err)
{
    const ctl_target_t *target = &context->target;
    json_t *frame;
    DEV_TRY(ctl_target_node(&context->target, err));
    DEV_TRY(take_frame(target->node, target->device, NULL, &frame, err));

    bool live = count == CTL_UNSET && !context->report.json && ctl_screen_possible();
    if (live)
        ctl_screen_open();
    dev_status_t status = live ? draw(target->reached, frame, err) : DEV_OK;
    for (int64_t shown = 0;
         status == DEV_OK && (live || shown < DEV_MAX(count, 1)) && ctl_screen_pause(interval_ns);
         shown++) {
        json_t *next;
        status = take_frame(target->node, target->device, frame, &next, err);
        if (status != DEV_OK)
            break;
        json_decref(frame);
        frame = next;
        status = live ? draw(target->reached, frame, err) : print(context, frame, !shown, err);
    }
    if (live)
        ctl_screen_close();
    json_decref(frame);
    return status;
}

const ctl_command_t ctl_top_command = {
    .name = "top",
    .summary = "Watch the devices, and who is using them",
    .details = "Sessions come busiest first. An admin sees them all, and a user their own. The\n"
               "memory of published modules belongs to no session: see \"devctl module list\".\n",
    .examples = "devctl -e node7 top\n"
                "devctl top --json --count 60 > a-minute.jsonl\n",
    .options = options,
    .run = run_top,
};

static dev_status_t run_end(ctl_context_t *context, dev_error_t *err)
{
    int64_t id;
    if (context->word_count != 1)
        return dev_fail(err, DEV_ERR_INVALID, "\"end\" takes one session's number, from \"top\"");
    DEV_TRY(dev_parse_integer("the session", context->words[0], 1, INT64_MAX, &id, err));
    DEV_TRY(ctl_target_node(&context->target, err));
    CTL_TRY(dev_node_end_session(context->target.node, (uint64_t)id), err);
    ctl_report_say(&context->report, "session %" PRId64 " has ended", id);
    return ctl_report_add(&context->report, NULL, json_pack("{sI}", "id", (json_int_t)id), err);
}

const ctl_command_t ctl_end_command = {
    .name = "end",
    .arguments = "SESSION",
    .summary = "End a session that \"top\" lists",
    .details = "Its queued work is dropped and its memory freed, and its client is told who\n"
               "ended it. Only an admin may end another user's.\n",
    .examples = "devctl -e node7 end 42\n",
    .run = run_end,
};
