/* A call for each op. All of them check and queue in the same way. */
#include "client/lib/session/graph.h"
#include "client/lib/session/queue/queue.h"

typedef struct {
    dev_opcode_t code;
    dev_tensor_t out, in[DEV_MAX_INPUTS];
    dev_param_t params[DEV_MAX_OP_PARAMS];
} request_t;

/* A request that has passed the worker's own checks. */
typedef struct {
    dev_command_t command;
    dev_op_t op;
    const dev_view_t *out, *inputs[DEV_MAX_INPUTS];
} checked_t;

static dev_status_t check(dev_session_t *session, const request_t *request, checked_t *checked,
                          dev_error_t *err)
{
    const dev_op_info_t *info = dev_op_info(request->code);
    dev_command_t *command = &checked->command;
    dev_command_clear(command);
    command->code = request->code;
    command->target = dev_handle_slot(request->out.id);
    for (unsigned i = 0; i < DEV_MAX_INPUTS; i++) {
        uint64_t id = request->in[i].id;
        checked->inputs[i] = NULL;
        if (!info->inputs[i] || (!id && info->optional_inputs >> i & 1))
            continue;
        if (!(checked->inputs[i] = dev_handles_find(&session->tensors, id, info->inputs[i], err)))
            return DEV_ERR_HANDLE;
        command->inputs[i] = dev_handle_slot(id);
    }
    if (!(checked->out = dev_handles_find(&session->tensors, request->out.id, "out", err)))
        return DEV_ERR_HANDLE;
    for (int i = 0; i < DEV_MAX_OP_PARAMS; i++)
        command->params[i] = request->params[i];
    return dev_views_make_op(command, checked->out, checked->inputs, &session->caps, &checked->op,
                             err);
}

/* An op that is recorded goes to the worker like any other. */
static dev_status_t queue(dev_session_t *session, const checked_t *checked, dev_error_t *err)
{
    dev_outline_t *outline = dev_graphs_recording(session);
    if (outline)
        DEV_TRY(dev_outline_reserve(outline, err));
    DEV_TRY(dev_queue_command(session, &checked->command, err));
    if (outline)
        dev_outline_add(outline, checked->op.code, checked->out, checked->inputs);
    return DEV_OK;
}

static dev_status_t submit(dev_session_t *session, const request_t *request)
{
    dev_error_t *err = dev_call_error();
    checked_t checked;
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = check(session, request, &checked, err);
    if (status == DEV_OK)
        status = queue(session, &checked, err);
    return dev_session_leave(session, dev_session_blame(request->code, status));
}

dev_status_t dev_copy(dev_session_t *session, dev_tensor_t in, dev_tensor_t out)
{
    return submit(session, &(request_t){.code = DEV_OP_COPY, .out = out, .in = {in}});
}

dev_status_t dev_fill(dev_session_t *session, double value, dev_tensor_t out)
{
    return submit(session,
                  &(request_t){.code = DEV_OP_FILL, .out = out, .params = {{.real = value}}});
}

dev_status_t dev_cast(dev_session_t *session, dev_tensor_t in, dev_tensor_t out)
{
    return submit(session, &(request_t){.code = DEV_OP_CAST, .out = out, .in = {in}});
}

static dev_status_t add_matmul_options(request_t *request, const dev_matmul_options_t *options)
{
    dev_matmul_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    request->in[DEV_IN_BIAS] = given.bias;
    request->params[0].integer = given.transpose_a;
    request->params[1].integer = given.transpose_b;
    return DEV_OK;
}

dev_status_t dev_matmul(dev_session_t *session, dev_tensor_t a, dev_tensor_t b, dev_tensor_t out,
                        const dev_matmul_options_t *options)
{
    request_t request = {.code = DEV_OP_MATMUL, .out = out, .in = {a, b}};
    DEV_TRY(add_matmul_options(&request, options));
    return submit(session, &request);
}

dev_status_t dev_grouped_matmul(dev_session_t *session, dev_tensor_t a, dev_tensor_t b,
                                dev_tensor_t counts, dev_tensor_t out,
                                const dev_matmul_options_t *options)
{
    request_t request = {
        .code = DEV_OP_GROUPED_MATMUL, .out = out, .in = {a, b, [DEV_IN_COUNTS] = counts}};
    DEV_TRY(add_matmul_options(&request, options));
    return submit(session, &request);
}

static dev_status_t queue_with_counts(dev_session_t *session, const request_t *request,
                                      const dev_operand_t *counts, dev_error_t *err)
{
    checked_t checked;
    DEV_TRY(check(session, request, &checked, err));
    DEV_TRY(dev_counts_check(counts, checked.op.args.matmul.m, err));
    DEV_TRY(dev_tensors_write(session, request->in[DEV_IN_COUNTS], 0, counts->data,
                              dev_layout_data_bytes(&counts->layout), true, err));
    return queue(session, &checked, err);
}

/* The counts travel in a tensor that lives for this one op, so devices know only one form. A
 * graph keeps that tensor, and so the counts. */
dev_status_t dev_grouped_matmul_host(dev_session_t *session, dev_tensor_t a, dev_tensor_t b,
                                     const int64_t *counts, size_t group_count, dev_tensor_t out,
                                     const dev_matmul_options_t *options)
{
    dev_error_t *err = dev_call_error(), ignored;
    request_t request = {.code = DEV_OP_GROUPED_MATMUL, .out = out, .in = {a, b}};
    dev_operand_t host = {{DEV_INT64, 1, {(int64_t)group_count}}, (void *)counts, NULL};
    if (group_count)
        DEV_TRY(dev_call_require(counts));
    DEV_TRY(add_matmul_options(&request, options));
    DEV_TRY(dev_session_enter(session));
    dev_status_t status =
        group_count > DEV_MAX_GROUPS
            ? dev_fail(err, DEV_ERR_LIMIT, "%zu groups are more than the limit of %d: split the op",
                       group_count, DEV_MAX_GROUPS)
            : dev_tensors_create(session, &host.layout, &request.in[DEV_IN_COUNTS], err);
    if (status == DEV_OK) {
        status = queue_with_counts(session, &request, &host, err);
        dev_tensors_free(session, &request.in[DEV_IN_COUNTS], &ignored);
    }
    return dev_session_leave(session, dev_session_blame(request.code, status));
}

dev_status_t dev_quantize(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                          const dev_quantize_options_t *options)
{
    dev_quantize_options_t given;
    DEV_TRY(dev_call_options(options, &given, offsetof(dev_quantize_options_t, reserved)));
    return submit(
        session,
        &(request_t){DEV_OP_QUANTIZE, out, {in}, {{given.scale_rounding}, {given.per_tensor}}});
}

dev_status_t dev_dequantize(dev_session_t *session, dev_tensor_t in, dev_tensor_t out)
{
    return submit(session, &(request_t){.code = DEV_OP_DEQUANTIZE, .out = out, .in = {in}});
}

dev_status_t dev_activate(dev_session_t *session, dev_activation_t function, dev_tensor_t in,
                          dev_tensor_t out, const dev_activate_options_t *options)
{
    dev_activate_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    request_t request = {
        .code = DEV_OP_ACTIVATE,
        .out = out,
        .in = {in},
        .params = {{function}, {given.gate}, {.real = given.alpha}, {.real = given.limit}},
    };
    return submit(session, &request);
}

dev_status_t dev_gather_rows(dev_session_t *session, dev_tensor_t in, dev_tensor_t indices,
                             dev_tensor_t out)
{
    return submit(session,
                  &(request_t){.code = DEV_OP_GATHER_ROWS, .out = out, .in = {in, indices}});
}

dev_status_t dev_sum_rows(dev_session_t *session, dev_tensor_t in, dev_tensor_t indices,
                          dev_tensor_t weights, dev_tensor_t out)
{
    return submit(session,
                  &(request_t){.code = DEV_OP_SUM_ROWS, .out = out, .in = {in, indices, weights}});
}
