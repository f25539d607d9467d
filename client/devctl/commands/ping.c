/* devctl ping */
#include <inttypes.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/job/samples.h"

#define MAX_COUNT 10000

static int64_t count = 5;

static const ctl_option_t options[] = {
    {"--count", "N", "Round trips to make (default 5)", .integer = &count, .least = 1,
     .most = MAX_COUNT},
    {0},
};

static const ctl_column_t columns[] = {
    {"ping_us", "median", CTL_CELL_DURATION},
    {"ping_min_us", "least", CTL_CELL_DURATION},
    {"ping_max_us", "most", CTL_CELL_DURATION},
    {0},
};

static const ctl_sheet_t sheet = {columns, .whole_node = true};

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    DEV_TRY(ctl_target_node(&context->target, err));
    double samples[MAX_COUNT];
    for (int64_t i = 0; i < count; i++) {
        int64_t start_ns = dev_now_ns();
        CTL_TRY(dev_node_ping(context->target.node), err);
        samples[i] = ctl_us_since(start_ns);
    }
    ctl_spread_t us = ctl_samples_spread(samples, (size_t)count);
    ctl_report_say(&context->report, "%s answers in %s (median of %" PRId64 ", from %s to %s)",
                   context->target.reached, ctl_text_duration(us.median).text, count,
                   ctl_text_duration(us.least).text, ctl_text_duration(us.most).text);
    return ctl_report_add(&context->report, NULL,
                          json_pack("{sI sf sf sf}", "count", (json_int_t)count, "ping_us",
                                    us.median, "ping_min_us", us.least, "ping_max_us", us.most),
                          err);
}

const ctl_command_t ctl_ping_command = {
    .name = "ping",
    .summary = "Check that the daemon answers, and how soon",
    .examples = "devctl -e node7 ping\n"
                "devctl ping --timeout 1 --count 1     a health check: exits 0 or 1\n",
    .options = options,
    .sheet = &sheet,
    .run = run,
};
