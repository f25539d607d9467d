#include "client/devctl/commands/doctor/findings.h"

#include "client/devctl/job/job.h"
#include "proto/base/units.h"

/* Several tiles of any kernel, with ragged edges, in the type that every device multiplies. */
static const dev_example_size_t size = {72, 136, .depth = 160};

static dev_status_t multiply(const ctl_target_t *node, const char *device,
                             dev_verdict_t *out_verdict, dev_error_t *err)
{
    const dev_operand_t bf16 = {.layout.dtype = DEV_BF16};
    const dev_op_t op = {DEV_OP_MATMUL, .out = bf16, .in = {bf16, bf16}};
    ctl_target_t target = *node; /* for a session of its own */
    target.device = device;
    ctl_job_t job;
    dev_status_t status = ctl_job_open(&job, &target, &op, size, 0, err);
    if (status == DEV_OK)
        status = ctl_job_poison(&job, err);
    if (status == DEV_OK)
        status = ctl_remote_queue(job.session, &job.op, &job.tensors, err);
    if (status == DEV_OK)
        status = ctl_job_verify(&job, out_verdict, err);
    ctl_job_close(&job);
    dev_session_close(&target.session);
    return status;
}

static const char *remedy_for(dev_status_t status)
{
    switch (status) {
    case DEV_ERR_TIMEOUT:
        return "the device is busy or hung: see its sessions in 'devctl info'; devd replaces a "
               "hung worker after its --op-timeout";
    case DEV_ERR_NO_MEMORY:
    case DEV_ERR_LIMIT:
        return "see what holds the device in 'devctl info'";
    default:
        return "read devd's log and the node's dmesg";
    }
}

static void check_device(findings_t *findings, const ctl_target_t *target,
                         const dev_device_info_t *device)
{
    dev_error_t err;
    dev_verdict_t verdict;
    ctl_progress("multiplying on %s", device->name);
    dev_status_t status = multiply(target, device->name, &verdict, &err);
    bool verified = status == DEV_OK && verdict.passed;
    finding_t entry = {"device", device->name, verified ? FINDING_OK : FINDING_FAILED, NULL,
                       json_pack("{so sI so sb}", "state", ctl_json_text(device->state), "restarts",
                                 (json_int_t)device->restarts, "last_fault",
                                 ctl_json_text(device->last_fault), "verified", verified)};
    if (status != DEV_OK) {
        entry.remedy = remedy_for(status);
        findings_add(findings, entry, "no matmul: %s", err.message);
    } else if (!verified) {
        dev_text_t remedy = ctl_text("trust no result from it; 'devctl -d %s test' shows which ops "
                                     "and types are wrong",
                                     device->name);
        entry.remedy = remedy.text;
        findings_add(findings, entry, "a matmul is WRONG: %s", verdict.text.text);
    } else {
        findings_add(findings, entry, "ready, and a matmul is right (%s, %s)", device->description,
                     dev_size_text(device->memory_total).text);
    }
    if (*device->last_fault)
        findings_aside(findings, "last fault", "%s (%s so far)", device->last_fault,
                       ctl_text_count(device->restarts, "restart").text);
}

/* In the node's own list, only a bundle that devd cannot read is off. */
static void check_bundles(findings_t *findings, dev_node_t *node)
{
    const dev_kernel_info_t *const *kernels;
    if (dev_node_kernels(node, NULL, &kernels) != DEV_OK)
        return;
    for (; *kernels; kernels++) {
        finding_t entry = {"kernels", (*kernels)->origin, FINDING_WARNING, (*kernels)->why_off,
                           NULL};
        if (*entry.remedy)
            findings_add(findings, entry, "devd ignores this kernel bundle");
    }
}

void doctor_check_devices(findings_t *findings, ctl_target_t *target)
{
    dev_error_t err;
    const dev_node_info_t *info;
    finding_t failure = {"devices", "devices", FINDING_FAILED, NULL, NULL};
    ctl_report_say(findings->report, "The devices that it serves");
    if (ctl_target_info(target, &info, &err) != DEV_OK) {
        failure.remedy = target->local ? "read its log, above" : "read devd's log";
        findings_add(findings, failure, "%s", err.message);
        return;
    }
    size_t checked = 0;
    for (size_t i = 0; i < info->device_count; i++) {
        if (dev_device_matches(info->devices[i]->name, target->device)) {
            check_device(findings, target, info->devices[i]);
            checked++;
        }
    }
    failure.remedy = "'devctl info' lists those that it has; devd's --device chooses them";
    if (checked == 0)
        findings_add(findings, failure, "the daemon serves no device %s",
                     target->device ? ctl_text_quoted(target->device).text : "at all");
    check_bundles(findings, target->node);
}
