/* devctl top, and devctl end */
#include <inttypes.h>
#include <stdlib.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/commands/top/frame.h"
#include "client/devctl/commands/top/screen.h"
#include "proto/base/clock.h"
#include "proto/base/units.h"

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
    ctl_frame_print(page, endpoint, frame);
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
    ctl_frame_print(stdout, context->target.reached, frame);
    return ctl_report_flush(err);
}

static dev_status_t run_top(ctl_context_t *context, dev_error_t *err)
{
    const ctl_target_t *target = &context->target;
    dev_node_t *node;
    json_t *frame;
    DEV_TRY(ctl_target_node(&context->target, &node, err));
    DEV_TRY(ctl_frame_take(node, target->device, NULL, &frame, err));

    bool live = count == CTL_UNSET && !context->report.json && ctl_screen_possible();
    if (live)
        ctl_screen_open();
    dev_status_t status = live ? draw(target->reached, frame, err) : DEV_OK;
    for (int64_t shown = 0;
         status == DEV_OK && (live || shown < DEV_MAX(count, 1)) && ctl_screen_pause(interval_ns);
         shown++) {
        json_t *next;
        status = ctl_frame_take(node, target->device, frame, &next, err);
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
    dev_node_t *node;
    if (context->word_count != 1)
        return dev_fail(err, DEV_ERR_INVALID, "\"end\" takes one session's number, from \"top\"");
    DEV_TRY(dev_parse_integer("the session", context->words[0], 1, INT64_MAX, &id, err));
    DEV_TRY(ctl_target_node(&context->target, &node, err));
    CTL_TRY(dev_node_end_session(node, (uint64_t)id), err);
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
