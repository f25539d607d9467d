/* devctl doctor: the daemon, then its node, then its devices. */
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/commands/doctor/findings.h"
#include "client/devctl/job/samples.h"
#include "proto/transport/endpoint.h"
#include "proto/wire/wire.h"

#define PINGS 9

static findings_t findings;
static dev_endpoint_text_t asked; /* the report refers to it if nothing answers there */

static const ctl_option_t options[] = {
    {"--verbose", NULL, "List every path tried and every device file", .flag = &findings.verbose,
     .alias = "-v"},
    {0},
};

static bool is_this_host(const dev_endpoint_t *endpoint)
{
    return endpoint->ipc || strncmp(endpoint->name, "127.", strlen("127.")) == 0 ||
           strcmp(endpoint->name, "localhost") == 0 || strcmp(endpoint->name, "::1") == 0;
}

static const char *advice_for(const dev_endpoint_t *endpoint, const dev_error_t *failure)
{
    if (failure->status != DEV_ERR_UNREACHABLE) /* a fault with keys says what to do */
        return NULL;
    if (strstr(failure->message, "something listens"))
        return "check the port; a devd that is still loading a vendor's runtime answers only "
               "afterwards, so see its log";
    if (is_this_host(endpoint))
        return "run 'devd' on this host, or name its node with -e HOST or DEVD_ENDPOINT; "
               "'devctl --local doctor' checks this host without a daemon";
    return "check the host's name, the port and any firewall; devd listens only on loopback unless "
           "given --listen; 'devctl --local doctor' on that node shows whether it can start";
}

/* Fails only for bad usage. The target has a node afterwards if the daemon answered. */
static dev_status_t check_reachable(ctl_target_t *target, dev_error_t *err)
{
    finding_t entry = {"reachable", "reachable", FINDING_FAILED, NULL, NULL};
    const char *variable = getenv("DEVD_ENDPOINT"), *text = target->endpoint;
    bool inherited = !text && variable && *variable;
    dev_endpoint_t endpoint = {.ipc = true}; /* as a private daemon's is */
    if (target->local) {
        ctl_report_say(findings.report, "A private daemon");
    } else {
        text = text ? text : inherited ? variable : DEV_DEFAULT_ENDPOINT;
        const char *rest = text;
        DEV_TRY(dev_endpoint_parse_next(&rest, &endpoint, err));
        asked = dev_endpoint_text(&endpoint);
        ctl_report_say(findings.report, "The daemon at %s%s%s", asked.text,
                       rest ? " or another listed" : "", inherited ? " (from DEVD_ENDPOINT)" : "");
        ctl_progress("connecting");
    }

    dev_error_t failure;
    dev_connect_options_t connect;
    if (ctl_target_options(target, &connect, &failure) != DEV_OK ||
        ctl_call(dev_node_open(&connect, &target->node), &failure) != DEV_OK) {
        target->reached = target->local ? NULL : asked.text;
        if (failure.status == DEV_ERR_DENIED)
            entry = (finding_t){"admitted", "admitted", FINDING_FAILED, NULL, NULL};
        entry.remedy = target->local ? NULL : advice_for(&endpoint, &failure);
        findings_add(&findings, entry, "%s", failure.message);
        return DEV_OK;
    }
    target->reached = dev_node_endpoint(target->node);
    entry.outcome = FINDING_OK;
    findings_add(&findings, entry, "%s answers",
                 !strcmp(target->reached, asked.text) || target->local ? "it" : target->reached);
    return DEV_OK;
}

/* Returns the node's description, or NULL. */
static const dev_node_info_t *check_version(dev_node_t *node)
{
    finding_t entry = {"version", "version", FINDING_FAILED, NULL, NULL};
    const dev_node_info_t *info;
    if (dev_node_info(node, &info) != DEV_OK) {
        findings_add(&findings, entry, "%s", dev_last_error());
        return NULL;
    }
    bool same = strcmp(info->version, dev_version()) == 0;
    entry.outcome = same ? FINDING_OK : FINDING_WARNING;
    entry.remedy = same ? NULL : "upgrade the older of the two if anything is refused";
    entry.facts = json_pack("{so}", "version", ctl_json_text(info->version));
    findings_add(&findings, entry, "devd %s, devctl %s", info->version, dev_version());
    return info;
}

static void check_admitted(ctl_target_t *target, const dev_node_info_t *info)
{
    dev_error_t err;
    dev_connect_options_t connect;
    dev_session_t *session = NULL;
    dev_status_t status = ctl_target_options(target, &connect, &err);
    connect.device = NULL;
    if (status == DEV_OK)
        status = ctl_call(dev_session_open(&connect, &session), &err);
    dev_session_close(&session);

    /* Only a client that was let in hears about a device, whose own check comes later. */
    bool admitted = status == DEV_OK || status == DEV_ERR_DEVICE_LOST;
    finding_t entry = {"admitted", "admitted", admitted ? FINDING_OK : FINDING_FAILED, NULL, NULL};
    if (admitted && *info->user)
        findings_add(&findings, entry, "this client may open sessions, as %s%s", info->user,
                     info->admin ? ", an admin" : "");
    else
        findings_add(&findings, entry, "%s",
                     admitted ? "this client may open sessions" : err.message);
}

static void check_round_trip(dev_node_t *node)
{
    finding_t entry = {"round_trip", "round trip", FINDING_FAILED, NULL, NULL};
    double samples[PINGS];
    for (size_t i = 0; i < PINGS; i++) {
        int64_t start_ns = dev_now_ns();
        if (dev_node_ping(node) != DEV_OK) {
            findings_add(&findings, entry, "%s", dev_last_error());
            return;
        }
        samples[i] = ctl_us_since(start_ns);
    }
    double us = ctl_samples_spread(samples, PINGS).median;
    entry.outcome = FINDING_OK;
    entry.facts = json_pack("{sf}", "ping_us", us);
    findings_add(&findings, entry, "%s", ctl_text_duration(us).text);
}

/* A private daemon first serves only the CPU, with which it starts whatever is wrong with the node.
 * It is replaced by one that serves the accelerators once they are known to be there. */
static dev_status_t replace_private_daemon(ctl_target_t *target, doctor_census_t census,
                                           dev_error_t *err)
{
    if (target->device || census.ready) {
        DEV_TRY(ctl_target_close(target, err));
        target->endpoint = NULL;
    } else if (census.broken) {
        findings_add(&findings, (finding_t){"start", "devd", FINDING_NOTE, NULL, NULL},
                     "starts here only if given --device cpu:0, until what failed is mended");
    }
    return DEV_OK;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    ctl_target_t *target = &context->target;
    const char *wanted = target->device;
    findings.report = &context->report;

    target->device = target->local ? "cpu:0" : wanted;
    DEV_TRY(check_reachable(target, err));
    target->device = wanted;
    const dev_node_info_t *info = target->node ? check_version(target->node) : NULL;
    if (!info)
        return findings_finish(&findings, err);
    check_admitted(target, info);
    check_round_trip(target->node);

    doctor_census_t census = doctor_check_backends(&findings, target, target->local ? NULL : info);
    if (target->local && census.lacking)
        return findings_finish(&findings, err);
    if (target->local)
        DEV_TRY(replace_private_daemon(target, census, err));
    doctor_check_devices(&findings, target);
    return findings_finish(&findings, err);
}

const ctl_command_t ctl_doctor_command = {
    .name = "doctor",
    .summary = "Find out why it does not work",
    .details = "Checks the daemon, each vendor's libraries and device files on its node, and a\n"
               "matmul on each device, and says what to do about each fault. With -d, only that\n"
               "device or kind counts. Exits 1 if a check failed.\n",
    .examples = "devctl -e node7 doctor\n"
                "devctl --local doctor                 this host, even if devd will not start\n"
                "devctl --local -d ascend doctor -v    every path tried for one kind\n",
    .options = options,
    .run = run,
};
