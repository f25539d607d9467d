/* A call for each op. All of them check and queue in the same way. */
#include "client/lib/queue.h"

typedef struct {
    dev_opcode_t code;
    dev_tensor_t out, in[DEV_MAX_INPUTS];
    dev_param_t params[DEV_MAX_OP_PARAMS];
} request_t;

/* Makes the command of a request, and runs the worker's own checks on it. */
static dev_status_t check(dev_session_t *session, const request_t *request,
                          dev_command_t *out_command, dev_op_t *out_op, dev_error_t *err)
{
    const dev_op_info_t *info = dev_op_info(request->code);
    const dev_view_t *inputs[DEV_MAX_INPUTS] = {NULL};
    *out_command =
        (dev_command_t){.code = request->code, .target = dev_handle_slot(request->out.id)};
    for (unsigned i = 0; i < DEV_MAX_INPUTS && info->inputs[i]; i++) {
        uint64_t id = request->in[i].id;
        if (!id && info->optional_inputs >> i & 1)
            continue;
        if (!(inputs[i] = dev_handles_find(&session->tensors, id, info->inputs[i], err)))
            return DEV_ERR_HANDLE;
        out_command->inputs[i] = dev_handle_slot(id);
    }
    const dev_view_t *out = dev_handles_find(&session->tensors, request->out.id, "out", err);
    if (!out)
        return DEV_ERR_HANDLE;
    for (int i = 0; i < DEV_MAX_OP_PARAMS; i++)
        out_command->params[i] = request->params[i];
    return dev_views_make_op(out_command, out, inputs, &session->caps, out_op, err);
}

static dev_status_t submit(dev_session_t *session, const request_t *request)
{
    dev_error_t *err = dev_call_error();
    dev_command_t command;
    dev_op_t op;
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = check(session, request, &command, &op, err);
    if (status == DEV_OK)
        status = dev_queue_command(session, &command, err);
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
    dev_command_t command;
    dev_op_t op;
    DEV_TRY(check(session, request, &command, &op, err));
    DEV_TRY(dev_counts_check(counts, op.args.matmul.m, err));
    DEV_TRY(dev_tensors_write(session, request->in[DEV_IN_COUNTS], 0, counts->data,
                              dev_layout_data_bytes(&counts->layout), true, err));
    return dev_queue_command(session, &command, err);
}

/* The counts travel in a tensor that lives for this one op, so devices know only one form. */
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
            ? dev_fail(err, DEV_ERR_LIMIT, "%zu groups are more than the limit of %d", group_count,
                       DEV_MAX_GROUPS)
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
    DEV_TRY(dev_call_options(options, &given, sizeof given));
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
