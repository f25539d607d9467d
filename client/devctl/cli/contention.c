#include "client/devctl/cli/contention.h"

#include <inttypes.h>
#include <string.h>

#include "client/devctl/cli/output/sheet.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/cli/target.h"

#define ROUNDING_US 0.01

dev_status_t ctl_contention_watch(ctl_contention_t *contention, dev_node_t *node,
                                  dev_session_t *session, dev_error_t *err)
{
    const dev_node_info_t *info;
    CTL_TRY(dev_node_info(node, &info), err);
    for (size_t i = 0; i < info->device_count; i++) {
        const dev_device_info_t *device = info->devices[i];
        if (strcmp(device->name, dev_session_device(session)->name) == 0) {
            contention->device_ns = device->device_ns;
            contention->other_sessions = DEV_MAX(device->sessions, 1) - 1;
        }
    }
    return ctl_call(dev_timer_start(session, &contention->timer), err);
}

dev_status_t ctl_contention_describe(ctl_contention_t *contention, dev_node_t *node,
                                     dev_session_t *session, json_t *result, dev_error_t *err)
{
    dev_timing_t own = {.size = sizeof own};
    CTL_TRY(dev_timer_stop(session, contention->timer), err);
    CTL_TRY(dev_timer_finish(session, &contention->timer, &own), err);
    ctl_contention_t before = *contention;
    DEV_TRY(ctl_contention_watch(contention, node, session, err));

    uint64_t sessions = DEV_MAX(before.other_sessions, contention->other_sessions);
    double others_us =
        ((double)contention->device_ns - (double)before.device_ns) / 1e3 - own.device_us;
    others_us = others_us > ROUNDING_US ? others_us : 0;
    json_object_set_new(result, "shared", json_boolean(sessions || others_us > 0));
    json_object_set_new(result, "other_sessions", json_integer((json_int_t)sessions));
    json_object_set_new(result, "others_device_us", json_real(others_us));
    if (others_us > 0)
        ctl_row_note(result,
                     ctl_text("shared: others ran for %s", ctl_text_duration(others_us).text).text);
    else if (sessions)
        ctl_row_note(result, ctl_text("shared with %" PRIu64 " other session%s", sessions,
                                      sessions == 1 ? "" : "s")
                                 .text);
    return DEV_OK;
}
