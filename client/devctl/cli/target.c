#include "client/devctl/cli/target.h"

#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/local.h"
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

dev_status_t ctl_target_node(ctl_target_t *target, dev_node_t **out_node, dev_error_t *err)
{
    if (!target->node) {
        dev_connect_options_t options;
        DEV_TRY(ctl_target_options(target, &options, err));
        DEV_TRY(check_connection(target, dev_node_open(&options, &target->node), err));
        target->reached = dev_node_endpoint(target->node);
    }
    *out_node = target->node;
    return DEV_OK;
}

dev_status_t ctl_target_session(ctl_target_t *target, dev_session_t **out_session, dev_error_t *err)
{
    if (!target->session) {
        dev_connect_options_t options;
        DEV_TRY(ctl_target_options(target, &options, err));
        DEV_TRY(check_connection(target, dev_session_open(&options, &target->session), err));
        target->reached = dev_session_endpoint(target->session);
        dev_node_t *node;
        if (target->watches_contention) {
            DEV_TRY(ctl_target_node(target, &node, err));
            DEV_TRY(ctl_contention_watch(&target->contention, node, target->session, err));
        }
    }
    *out_session = target->session;
    return DEV_OK;
}

dev_status_t ctl_target_close(ctl_target_t *target, dev_error_t *err)
{
    target->reached = NULL;
    dev_session_close(&target->session);
    dev_node_close(&target->node);
    return target->local && !target->one_of_many ? ctl_local_stop(err) : DEV_OK;
}
