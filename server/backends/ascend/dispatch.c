/* Picks a route for each op, and remembers how each has done on this device. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/backends/ascend/route.h"
#include "server/backends/common/crash_guard.h"
#include "server/backends/common/known_answer.h"
#include "server/log.h"

static const route_t *const routes[DEV_MAX_OPS] = {ASCEND_OPS(ROUTES_ENTRY)};

/* What one known-answer check stands for. It has no size, and no integer or real parameter, so a
 * device meets only so many. */
typedef struct {
    uint8_t code, dtypes[DEV_MAX_OPERANDS], choices[DEV_MAX_OP_PARAMS];
    bool strided, batched, has_no_terms;
} op_kind_t;

/* How a route did in its check. */
typedef struct route_record {
    struct route_record *next;
    const route_t *route;
    op_kind_t kind;
    const char *kernel;
    dev_error_t result;
    bool warned;
} record_t;

static bool fits(const route_t *route, const dev_op_t *op)
{
    dev_error_t ignored;
    return backend_refuse_types(op, &ignored) == DEV_OK && (!route->fits || route->fits(route, op));
}

/* The first from `route` on that fits and is installed, or NULL. */
static const route_t *find_route(const route_t *route, const dev_op_t *op)
{
    for (; route && route->run; route++)
        if (acl.launch[route->main] && fits(route, op))
            return route;
    return NULL;
}

dev_status_t dispatch_fits(const backend_device_t *base, const dev_op_t *op, dev_error_t *err)
{
    (void)base;
    const route_t *route = routes[DEV_OP_INDEX(op->code)];
    DEV_TRY(backend_refuse_types(op, err));
    DEV_TRY(backend_refuse_scales(op, false, err));
    if (find_route(route, op))
        return DEV_OK;
    dev_error_set(err, DEV_ERR_UNSUPPORTED, "install a newer %s: this node lacks", acl.package);
    int missing = 0;
    for (; route && route->run; route++)
        if (fits(route, op))
            dev_error_append(err, "%s %s", missing++ ? " and" : "", acl_operator_name(route->main));
    if (missing)
        return DEV_ERR_UNSUPPORTED;
    DEV_TRY(backend_require_dense(op, err));
    return dev_fail(err, DEV_ERR_UNSUPPORTED, "no route on an %s runs this %s into %s", acl.soc,
                    dev_op_def(op->code)->name, dev_layout_text(&op->out.layout).text);
}

/* ---- The list of kernels ---- */

/* The route's entry, which is added if it is new. */
static backend_kernel_t *kernel_of(npu_t *npu, const route_t *route)
{
    backend_kernel_t *kernel = npu->kernels, *end = kernel + npu->ring.base.kernel_count;
    *end = (backend_kernel_t){.origin = "vendor"};
    snprintf(end->arch, sizeof end->arch, "%s", acl.soc);
    snprintf(end->name, sizeof end->name, "%s%s%s%s", acl.is_custom[route->main] ? "custom " : "",
             acl_operator_name(route->main), route->remark ? ", " : "",
             route->remark ? route->remark : "");
    while (strcmp(kernel->name, end->name) != 0)
        kernel++;
    npu->ring.base.kernel_count += kernel == end;
    assert(npu->ring.base.kernel_count < BACKEND_MAX_KERNELS);
    return kernel;
}

/* Sizes that every route takes if it takes any. */
static dev_example_size_t example_size(const dev_op_t *op, bool has_no_terms)
{
    /* K has an odd number of MX blocks, and is short enough for a 16-bit sum to fail. */
    return dev_op_def(op->code)->is_matmul
               ? (dev_example_size_t){18, 24, has_no_terms ? 0 : 96, 0, false}
               : (dev_example_size_t){18, 128, 2, 0, false};
}

static void list_routes(npu_t *npu, const dev_op_def_t *def)
{
    const route_t *first = routes[DEV_OP_INDEX(def->code)];
    dev_variants_t variants = {.code = def->code};
    for (unsigned i = 0; i < def->operand_count; i++)
        variants.dtypes[i] = def->operands[i].optional; /* left out, since no route needs one */
    uint64_t listed = 0;
    dev_error_t ignored;
    for (dev_op_t variant = {0}; first && dev_variants_next(&variants, &variant);) {
        for (int has_no_terms = 0; has_no_terms <= def->is_matmul; has_no_terms++) {
            dev_op_t op = variant;
            if (dev_example_shape(&op, example_size(&op, has_no_terms), &ignored) != DEV_OK)
                continue;
            for (unsigned i = 0; first[i].run; i++)
                listed |= (uint64_t)fits(&first[i], &op) << i;
        }
    }
    for (; listed; listed &= listed - 1) {
        const route_t *route = &first[__builtin_ctzll(listed)];
        backend_kernel_t *kernel = kernel_of(npu, route);
        kernel->ops |= DEV_OP_BIT(def->code);
        if (!acl.launch[route->main])
            snprintf(kernel->why_off, sizeof kernel->why_off, "this node's %s lacks it",
                     acl.package);
    }
}

void dispatch_open(npu_t *npu)
{
    DEV_FOR_EACH_OP (def)
        list_routes(npu, def);
}

/* ---- Running a route ---- */

static void forget_weights_in(npu_t *npu, const dev_operand_t *operand)
{
    if (!operand->layout.dtype)
        return;
    weights_forget(npu, operand->data, dev_operand_data_bytes(operand));
    weights_forget(npu, operand->scales, dev_layout_scale_bytes(&operand->layout));
}

static dev_status_t queue(npu_t *npu, const dev_op_t *op, const dev_op_t *host, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    DEV_FOR_EACH_WRITTEN (i, def, dev_op_inputs_end(def))
        forget_weights_in(npu, &op->operands[i]);
    npu->error.status = DEV_OK;
    npu->op = op;
    npu->host = host;
    npu->route->run(npu, op);
    scratch_end_op(npu);
    if (npu_failed(npu))
        *err = npu->error;
    /* ACL allocates for itself too, and cannot ask for what the pools have cached. */
    if (npu->error.status == DEV_ERR_NO_MEMORY)
        npu_memory_relieve(npu);
    return npu->error.status;
}

/* ---- The known-answer check ---- */

static bool serves_example(void *context, const dev_op_t *op)
{
    return fits(((const npu_t *)context)->route, op);
}

static dev_status_t run_example(void *context, const dev_op_t *op, const dev_op_t *host,
                                dev_error_t *err)
{
    npu_t *npu = context;
    dev_status_t status = queue(npu, op, host, err);
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++)
        forget_weights_in(npu, &op->operands[i]);
    if (status != DEV_ERR_DEVICE_LOST)
        DEV_TRY(npu_drain(npu, err));
    return status;
}

static op_kind_t kind_of(const dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    op_kind_t kind = {(uint8_t)op->code, .strided = !dev_op_is_dense(op)};
    for (unsigned i = 0; i < def->operand_count; i++)
        kind.dtypes[i] = (uint8_t)op->operands[i].layout.dtype;
    for (unsigned i = 0; i < def->param_count; i++)
        if (def->params[i].kind >= DEV_PARAM_FLAG)
            kind.choices[i] = (uint8_t)op->params[i].integer;
    kind.batched = def->is_matmul && (op->args.matmul.batched_a || op->args.matmul.batched_b);
    kind.has_no_terms = def->is_matmul && op->args.matmul.k == 0;
    return kind;
}

/* A route that has another behind it is held to more: it must keep subnormals, and it stays off if
 * it ends the worker. Earlier work finishes first, so that its faults are not blamed on the route.
 */
static dev_status_t check_route(npu_t *npu, const record_t *record, const dev_op_t *op,
                                dev_error_t *err)
{
    const op_kind_t *kind = &record->kind;
    bool has_fallback = find_route(record->route + 1, op);
    known_answer_t check = {&npu->ring.base,
                            npu,
                            serves_example,
                            run_example,
                            .subnormals =
                                has_fallback ? KEEPS_CONVERTED_SUBNORMALS : KEEPS_NO_SUBNORMALS,
                            .sizes = {example_size(op, kind->has_no_terms)},
                            .size_count = 1};
    check.sizes[0].batch = kind->batched ? 3 : 0;
    check.sizes[0].strided = kind->strided;
    dev_variants_t claimed = {.code = op->code};
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++)
        claimed.dtypes[i] = DEV_TYPE(kind->dtypes[i]);
    for (unsigned i = 0; i < DEV_MAX_OP_PARAMS; i++)
        claimed.params[i] = UINT64_C(1) << kind->choices[i];
    if (record->route->approximate && op->out.layout.dtype == DEV_F32)
        claimed.dtypes[0] = DEV_TYPE(DEV_BF16);

    DEV_TRY(npu_drain(npu, err));
    if (has_fallback && !crash_guard_begin(record->kernel, kind, sizeof *kind))
        return dev_fail(err, DEV_ERR_SYSTEM, CRASH_GUARD_CRASHED);
    known_answer_t again = check;
    dev_status_t status = known_answer_check(&check, &claimed, err);
    if (status == DEV_ERR_NO_MEMORY) {
        npu_memory_relieve(npu);
        status = known_answer_check(&again, &claimed, err);
    }
    if (has_fallback && status != DEV_ERR_DEVICE_LOST)
        crash_guard_end();
    return status;
}

/* These failures are not the route's fault. */
static bool is_device_failure(dev_status_t status)
{
    return status == DEV_ERR_NO_MEMORY || status == DEV_ERR_DEVICE_LOST;
}

/* Runs the check if there has been none. The latest record comes first, since a model repeats a few
 * kinds of op. */
static dev_status_t find_record(npu_t *npu, const route_t *route, const dev_op_t *op,
                                record_t **out_record, dev_error_t *err)
{
    op_kind_t kind = kind_of(op);
    record_t **link = &npu->records, *record;
    while ((record = *link) &&
           (record->route != route || memcmp(&record->kind, &kind, sizeof kind) != 0))
        link = &record->next;
    if (record) {
        *link = record->next;
    } else {
        record_t fresh = {.route = route, .kind = kind, .kernel = kernel_of(npu, route)->name};
        dev_status_t status = check_route(npu, &fresh, op, err);
        if (is_device_failure(status))
            return status;
        if (status != DEV_OK)
            fresh.result = *err;
        if (!(record = malloc(sizeof *record)))
            return dev_out_of_memory(err);
        *record = fresh;
    }
    record->next = npu->records;
    *out_record = npu->records = record;
    return DEV_OK;
}

/* ---- Jobs ---- */

/* The route of the kernel that the job wants, if that can run it. */
static const route_t *wanted_route(npu_t *npu, const backend_job_t *job)
{
    const route_t *route = job->kernel_wanted ? routes[DEV_OP_INDEX(job->op.code)] : NULL;
    while ((route = find_route(route, &job->op)) &&
           kernel_of(npu, route) != &npu->kernels[job->kernel_wanted - 1])
        route++;
    return route;
}

/* A route that fails gives way to the next, unless it may have done a part of an update.
 * But whoever installs a kernel of their own wants to hear that it is wrong. */
dev_status_t dispatch_job(npu_t *npu, backend_job_t *job, const dev_op_t *host, gpu_event_t start,
                          dev_error_t *err)
{
    const dev_op_t *op = &job->op;
    const dev_op_def_t *def = dev_op_def(op->code);
    const route_t *route = wanted_route(npu, job), *rest = routes[DEV_OP_INDEX(op->code)];
    if (!route && job->insist)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "the kernel in use cannot run this %s into %s",
                        def->name, dev_layout_text(&op->out.layout).text);
    if (!route && !(route = rest = find_route(rest, op)))
        return dispatch_fits(&npu->ring.base, op, err);
    for (;;) {
        record_t *record;
        npu->route = route;
        DEV_TRY(find_record(npu, route, op, &record, err));
        DEV_TRY(gpu_memory_prepare(&npu->ring.base, op, err)); /* uploads are not the op's time */
        DEV_TRY(gpu_record(&npu->runtime, start, err));
        job->kernel = record->kernel;
        dev_status_t status = record->result.status;
        if (status != DEV_OK)
            *err = record->result;
        else if ((status = queue(npu, op, host, err)) == DEV_OK)
            return DEV_OK;

        dev_error_prefix(err, "%s: ", record->kernel);
        bool of_the_values = status == DEV_ERR_RANGE; /* which a wider type may hold */
        bool is_final =
            job->insist || is_device_failure(status) ||
            (record->result.status == DEV_OK && dev_op_is_update(def)) ||
            (acl.is_custom[route->main] && status != DEV_ERR_UNSUPPORTED && !of_the_values);
        if (is_final || !(route = rest = find_route(rest + (route == rest), op)))
            return err->status = of_the_values ? DEV_ERR_UNSUPPORTED : status;
        if (!record->warned && !of_the_values)
            log_line(LOG_WARNING, "%s takes a slower route than %s", def->name, err->message);
        record->warned |= !of_the_values;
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
