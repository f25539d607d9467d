#include "client/devctl/cli/target.h"

#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/output/sheet.h"
#include "client/devctl/cli/output/text.h"
#include "proto/base/clock.h"
#include "proto/transport/key.h"

#define DEFAULT_TIMEOUT_NS (120 * DEV_S)

/* Once one of several endpoints is reached, only its own key goes with it. */
static const char *server_key_of(const ctl_target_t *target)
{
    static char picked[PATH_MAX];
    const char *keys = target->server_key ? target->server_key : getenv("DEVD_SERVER_KEY");
    const char *endpoints = target->endpoint ? target->endpoint : getenv("DEVD_ENDPOINT");
    return target->reached && dev_key_list_pick(keys, endpoints, target->reached, picked)
               ? picked
               : target->server_key;
}

#define ROUNDING_US 0.01

/* The session has no work queued. */
static dev_status_t watch_contention(ctl_target_t *target, dev_error_t *err)
{
    const dev_node_info_t *info;
    DEV_TRY(ctl_target_info(target, &info, err));
    for (size_t i = 0; i < info->device_count; i++) {
        const dev_device_info_t *device = info->devices[i];
        if (strcmp(device->name, dev_session_device(target->session)->name) == 0) {
            target->contention.device_ns = device->device_ns;
            target->contention.other_sessions = DEV_MAX(device->sessions, 1) - 1;
        }
    }
    return ctl_call(dev_timer_start(target->session, &target->contention.timer), err);
}

dev_status_t ctl_target_note_contention(ctl_target_t *target, json_t *result, dev_error_t *err)
{
    dev_timing_t own = {.size = sizeof own};
    CTL_TRY(dev_timer_stop(target->session, target->contention.timer), err);
    CTL_TRY(dev_timer_finish(target->session, &target->contention.timer, &own), err);
    uint64_t sessions = target->contention.other_sessions, before_ns = target->contention.device_ns;
    DEV_TRY(watch_contention(target, err));

    sessions = DEV_MAX(sessions, target->contention.other_sessions);
    double others_us =
        ((double)target->contention.device_ns - (double)before_ns) / 1e3 - own.device_us;
    others_us = others_us > ROUNDING_US ? others_us : 0;
    json_object_set_new(result, "shared", json_boolean(sessions || others_us > 0));
    json_object_set_new(result, "other_sessions", json_integer((json_int_t)sessions));
    json_object_set_new(result, "others_device_us", json_real(others_us));
    if (others_us > 0)
        ctl_row_note(result,
                     ctl_text("shared: others ran for %s", ctl_text_duration(others_us).text).text);
    else if (sessions)
        ctl_row_note(
            result,
            ctl_text("shared with %s", ctl_text_count(sessions, "other session").text).text);
    return DEV_OK;
}

dev_status_t ctl_target_options(ctl_target_t *target, dev_connect_options_t *out_options,
                                dev_error_t *err)
{
    int64_t timeout_ns = target->timeout_ns ? target->timeout_ns : DEFAULT_TIMEOUT_NS;
    if (target->local && !target->endpoint)
        DEV_TRY(ctl_local_start(target->device, timeout_ns, &target->endpoint, err));
    /* Of several endpoints, the one that was reached. A private daemon may have been replaced. */
    const char *endpoint = target->reached && !target->local ? target->reached : target->endpoint;
    *out_options = (dev_connect_options_t){
        .size = sizeof *out_options,
        .timeout_ms = (uint32_t)(timeout_ns / DEV_MS),
        .endpoint = endpoint,
        .device = target->device,
        .key = target->key,
        .server_key = server_key_of(target),
    };
    return DEV_OK;
}

static dev_status_t check_connection(const ctl_target_t *target, dev_status_t status,
                                     dev_error_t *err)
{
    if (ctl_call(status, err) == DEV_ERR_UNREACHABLE && !target->local && !target->one_of_many)
        dev_error_append(err, "; to try devctl without a daemon, add --local");
    return status;
}

dev_status_t ctl_target_node(ctl_target_t *target, dev_error_t *err)
{
    if (target->node)
        return DEV_OK;
    dev_connect_options_t options;
    DEV_TRY(ctl_target_options(target, &options, err));
    DEV_TRY(check_connection(target, dev_node_open(&options, &target->node), err));
    target->reached = dev_node_endpoint(target->node);
    return DEV_OK;
}

dev_status_t ctl_target_info(ctl_target_t *target, const dev_node_info_t **out_info,
                             dev_error_t *err)
{
    DEV_TRY(ctl_target_node(target, err));
    return ctl_call(dev_node_info(target->node, out_info), err);
}

dev_status_t ctl_target_kernels(ctl_target_t *target, const char *device,
                                const dev_kernel_info_t *const **out_kernels, dev_error_t *err)
{
    DEV_TRY(ctl_target_node(target, err));
    return ctl_call(dev_node_kernels(target->node, device, out_kernels), err);
}

dev_status_t ctl_target_session(ctl_target_t *target, dev_error_t *err)
{
    if (target->session)
        return DEV_OK;
    dev_connect_options_t options;
    DEV_TRY(ctl_target_options(target, &options, err));
    DEV_TRY(check_connection(target, dev_session_open(&options, &target->session), err));
    target->reached = dev_session_endpoint(target->session);
    return target->watches_contention ? watch_contention(target, err) : DEV_OK;
}

dev_status_t ctl_target_close(ctl_target_t *target, dev_error_t *err)
{
    target->reached = NULL;
    dev_session_close(&target->session);
    dev_node_close(&target->node);
    return target->local && !target->one_of_many ? ctl_local_stop(err) : DEV_OK;
}
