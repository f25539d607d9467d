#include "server/backends/ascend/dispatch.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/backends/ascend/known_answer.h"
#include "server/backends/ascend/memory.h"
#include "server/backends/ascend/range.h"
#include "server/backends/common/crash_guard.h"
#include "server/log.h"

/* How a route did with one combination of types and parameters. */
typedef struct route_record {
    struct route_record *next;
    const route_t *route;
    uint64_t key;
    char kernel[64];
    dev_error_t verdict;
    bool warned;
} record_t;

static const route_t *const routes[DEV_MAX_OPS] = {
    [DEV_OP_INDEX(DEV_OP_COPY)] = copy_routes,
    [DEV_OP_INDEX(DEV_OP_FILL)] = fill_routes,
    [DEV_OP_INDEX(DEV_OP_CAST)] = cast_routes,
    [DEV_OP_INDEX(DEV_OP_MATMUL)] = matmul_routes,
    [DEV_OP_INDEX(DEV_OP_GROUPED_MATMUL)] = matmul_routes,
    [DEV_OP_INDEX(DEV_OP_QUANTIZE)] = quantize_routes,
    [DEV_OP_INDEX(DEV_OP_DEQUANTIZE)] = dequantize_routes,
    [DEV_OP_INDEX(DEV_OP_ACTIVATE)] = activate_routes,
    [DEV_OP_INDEX(DEV_OP_GATHER_ROWS)] = gather_routes,
    [DEV_OP_INDEX(DEV_OP_SUM_ROWS)] = sum_routes,
};

static bool fits(const npu_t *npu, const route_t *route, const dev_op_t *op)
{
    return !route->fits || route->fits(npu, route, op);
}

/* The first from `route` on that fits and is installed, or NULL. */
static const route_t *find_route(const npu_t *npu, const route_t *route, const dev_op_t *op)
{
    for (; route->run; route++)
        if (npu->acl->launch[route->main] && fits(npu, route, op))
            return route;
    return NULL;
}

dev_caps_t dispatch_caps(const npu_t *npu)
{
    dev_caps_t caps = dev_caps_all();
    caps.ops = 0;
    DEV_FOR_EACH_OP (def)
        for (const route_t *route = routes[DEV_OP_INDEX(def->code)]; route && route->run; route++)
            caps.ops |= npu->acl->launch[route->main] ? DEV_OP_BIT(def->code) : 0;
    dev_op_t op = {.code = DEV_OP_MATMUL, .args.matmul = {1, 64, 64, 64, .transpose_b = true}};
    op.out.layout.dtype = DEV_F32;
    for (int a = 1; a < DEV_DTYPE_END; a++)
        for (int b = 1; b < DEV_DTYPE_END; b++) {
            op.in[DEV_IN_A].layout.dtype = (dev_dtype_t)a;
            op.in[DEV_IN_B].layout.dtype = (dev_dtype_t)b;
            caps.matmul[a][b] = caps.matmul[a][b] && find_route(npu, matmul_routes, &op);
        }
    return caps;
}

/* These say nothing of the route. */
static bool is_circumstance(dev_status_t status)
{
    return status == DEV_ERR_NO_MEMORY || status == DEV_ERR_DEVICE_LOST;
}

/* The list keeps the latest first, since a model repeats a few kinds of op. */
static record_t *unlink_record(npu_t *npu, const route_t *route, uint64_t key)
{
    for (record_t **link = &npu->records; *link; link = &(*link)->next) {
        record_t *record = *link;
        if (record->route == route && record->key == key) {
            *link = record->next;
            return record;
        }
    }
    return NULL;
}

/* A route that brings the worker down stays off, unless the op has no other. Earlier work ends
 * first, so that its faults are not blamed on the route. */
static dev_status_t try_route(npu_t *npu, const record_t *record, const dev_op_t *op,
                              dev_error_t *err)
{
    bool has_fallback = find_route(npu, record->route + 1, op);
    DEV_TRY(npu_drain(npu, err));
    if (has_fallback && !crash_guard_begin(record->kernel, &record->key, sizeof record->key))
        return dev_fail(err, DEV_ERR_SYSTEM, CRASH_GUARD_CRASHED);
    dev_status_t status = route_trial(npu, record->route, op, has_fallback, err);
    if (has_fallback && status != DEV_ERR_DEVICE_LOST)
        crash_guard_end();
    return status;
}

/* Runs the trial if there has been none. */
static dev_status_t find_record(npu_t *npu, const route_t *route, const dev_op_t *op,
                                record_t **out_record, dev_error_t *err)
{
    record_t *record = unlink_record(npu, route, route_trial_key(op));
    if (!record) {
        record_t fresh = {.route = route, .key = route_trial_key(op)};
        snprintf(fresh.kernel, sizeof fresh.kernel, "%s%s%s%s",
                 npu->acl->is_custom[route->main] ? "custom " : "", acl_operator_name(route->main),
                 route->remark ? ", " : "", route->remark ? route->remark : "");
        dev_status_t status = try_route(npu, &fresh, op, err);
        if (is_circumstance(status))
            return status;
        if (status != DEV_OK)
            fresh.verdict = *err;
        if (!(record = malloc(sizeof *record)))
            return dev_out_of_memory(err);
        *record = fresh;
    }
    record->next = npu->records;
    *out_record = npu->records = record;
    return DEV_OK;
}

static dev_status_t refuse(const npu_t *npu, const dev_op_t *op, dev_error_t *err)
{
    dev_error_set(err, DEV_ERR_UNSUPPORTED, "install a newer %s: this node lacks",
                  npu->acl->package);
    const char *separator = " ";
    for (const route_t *route = routes[DEV_OP_INDEX(op->code)]; route->run; route++)
        if (fits(npu, route, op)) {
            dev_error_append(err, "%s%s", separator, acl_operator_name(route->main));
            separator = " and ";
        }
    return DEV_ERR_UNSUPPORTED;
}

dev_status_t dispatch_fits(const npu_t *npu, const dev_op_t *op, dev_error_t *err)
{
    return find_route(npu, routes[DEV_OP_INDEX(op->code)], op) ? DEV_OK : refuse(npu, op, err);
}

/* A route that fails gives way to the next, unless it may have done a part of an update.
 * But whoever installs a kernel of their own wants to hear that it is wrong. */
dev_status_t dispatch_job(npu_t *npu, backend_job_t *job, const dev_operand_t *counts,
                          gpu_event_t start, dev_error_t *err)
{
    const dev_op_t *op = &job->op;
    const route_t *route = find_route(npu, routes[DEV_OP_INDEX(op->code)], op);
    if (!route)
        return refuse(npu, op, err);
    for (;;) {
        record_t *record;
        DEV_TRY(find_record(npu, route, op, &record, err));
        DEV_TRY(gpu_memory_prepare(npu->tensors, op, err)); /* uploads are not the op's time */
        DEV_TRY(npu_record(npu, start, err));
        job->kernel = record->kernel;
        dev_status_t status = record->verdict.status;
        if (status != DEV_OK)
            *err = record->verdict;
        else if ((status = route_queue(npu, route, op, counts, err)) == DEV_OK)
            return DEV_OK;

        if (status == DEV_ERR_RANGE) { /* of these values, and no fault of the route's */
            if ((route = find_route(npu, route + 1, op)))
                continue;
            job->kernel = "reference";
            return multiply_on_host(npu, op, err);
        }
        dev_error_prefix(err, "%s: ", record->kernel);
        bool is_final = npu->acl->is_custom[route->main] && status != DEV_ERR_UNSUPPORTED;
        is_final |= record->verdict.status == DEV_OK && dev_op_is_update(dev_op_def(op->code));
        if (is_final || is_circumstance(status) || !(route = find_route(npu, route + 1, op)))
            return status;
        if (!record->warned)
            log_line(LOG_WARNING, "%s takes a slower route than %s", dev_op_def(op->code)->name,
                     err->message);
        record->warned = true;
    }
}

void dispatch_close(npu_t *npu)
{
    while (npu->records) {
        record_t *record = npu->records;
        npu->records = record->next;
        free(record);
    }
}
