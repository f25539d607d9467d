/* Running and asking about any op. */
#include "client/lib/session/queue/queue.h"

/* An op that has passed the worker's own checks. */
typedef struct {
    dev_command_t command;
    const dev_view_t *views[DEV_MAX_OPERANDS];
    dev_op_t op;
} checked_t;

static inline dev_status_t check_counts(const dev_op_def_t *def, const void *operands, size_t count,
                                        const dev_param_t *params, size_t param_count,
                                        dev_error_t *err)
{
    if (!def || (count && !operands) || (param_count && !params))
        return dev_fail(err, DEV_ERR_INVALID, "the op, or an array that has a count, is NULL");
    if (count <= def->operand_count && param_count <= def->param_count)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID,
                    "%s has %u operands and %u parameters, but was given %zu and %zu", def->name,
                    def->operand_count, def->param_count, count, param_count);
}

static dev_status_t check(dev_session_t *session, const dev_op_def_t *def,
                          const dev_tensor_t *operands, size_t count, checked_t *checked,
                          dev_error_t *err)
{
    dev_command_t *command = &checked->command;
    for (unsigned i = 0; i < def->operand_count; i++) {
        uint64_t id = i < count ? operands[i].id : 0;
        checked->views[i] = NULL;
        if (!id && def->operands[i].optional)
            continue;
        if (!(checked->views[i] =
                  dev_handles_find(&session->tensors, id, def->operands[i].name, err)))
            return DEV_ERR_HANDLE;
        if (i)
            command->inputs[i - 1] = dev_handle_slot(id);
        else
            command->target = dev_handle_slot(id);
    }
    command->code = def->code;
    DEV_TRY(dev_views_make_op(def, checked->views, command->params, &checked->op, err));
    return dev_caps_check(&session->caps, &checked->op, err);
}

/* An op that is recorded goes to the worker like any other. */
static dev_status_t queue(dev_session_t *session, const checked_t *checked, dev_error_t *err)
{
    dev_outline_t *outline = dev_graphs_recording(session);
    if (outline)
        DEV_TRY(dev_outline_add(outline, &checked->op, checked->views, err));
    dev_status_t status = dev_queue_command(session, &checked->command, err);
    if (outline && status != DEV_OK)
        dev_outline_remove_last(outline);
    return status;
}

static dev_status_t submit(dev_session_t *session, const dev_op_def_t *def,
                           const dev_tensor_t *operands, size_t count, const dev_param_t *params,
                           size_t param_count)
{
    dev_error_t *err = dev_call_error();
    checked_t checked;
    dev_command_clear(&checked.command);
    for (size_t i = 0; i < param_count; i++)
        checked.command.params[i] = params[i];
    DEV_TRY(dev_session_enter(session));
    if (session->op_hook && !session->in_op_hook) {
        dev_session_leave(session, DEV_OK);
        session->in_op_hook = true;
        dev_status_t status =
            session->op_hook(session->op_hook_context, def, operands, count, params, param_count);
        session->in_op_hook = false;
        return status;
    }
    dev_status_t status = check(session, def, operands, count, &checked, err);
    if (status == DEV_OK)
        status = queue(session, &checked, err);
    return dev_session_leave(session, dev_session_blame(def->code, status));
}

dev_status_t dev_op_find(const char *name, const dev_op_def_t **out_op)
{
    DEV_TRY(dev_call_require(name));
    DEV_TRY(dev_call_require(out_op));
    const dev_op_def_t *def = dev_op_named(name);
    if (!def)
        return dev_fail(dev_call_error(), DEV_ERR_NOT_FOUND, "\"%s\" is no op; there are %s",
                        dev_text_printable(name, strlen(name)).text,
                        dev_op_set_names(DEV_ALL_OPS, ", ").text);
    *out_op = def;
    return DEV_OK;
}

dev_status_t dev_op_run(dev_session_t *session, const dev_op_def_t *op,
                        const dev_tensor_t *operands, size_t count, const dev_param_t *params,
                        size_t param_count)
{
    DEV_TRY(check_counts(op, operands, count, params, param_count, dev_call_error()));
    return submit(session, op, operands, count, params, param_count);
}

dev_status_t dev_session_set_op_hook(dev_session_t *session, dev_op_hook_t *hook, void *context)
{
    DEV_TRY(dev_session_enter_even_if_lost(session, __func__));
    session->op_hook = hook;
    session->op_hook_context = context;
    return dev_session_leave(session, DEV_OK);
}

/* An output may have a shape and no type yet. */
static dev_status_t make_op(const dev_op_def_t *def, const dev_layout_t *layouts,
                            const int64_t *const *strides, size_t count, const dev_param_t *params,
                            size_t param_count, dev_op_t *out_op, dev_error_t *err)
{
    DEV_TRY(check_counts(def, layouts, count, params, param_count, err));
    *out_op = (dev_op_t){.code = def->code};
    for (size_t i = 0; i < param_count; i++)
        out_op->params[i] = params[i];
    for (size_t i = 0; i < count; i++) {
        bool is_output = def->operands[i].role == DEV_ROLE_WRITTEN;
        bool is_bare = !layouts[i].dtype ||
                       (is_output && !layouts[i].rank && dev_dtype_name(layouts[i].dtype));
        dev_layout_t layout = is_bare ? dev_layout_as(DEV_F32, &layouts[i]) : layouts[i];
        if (!layouts[i].dtype && !is_output)
            continue;
        out_op->operands[i].layout = layouts[i];
        if (dev_layout_check(&layout, err) != DEV_OK ||
            (layouts[i].dtype && strides &&
             dev_operand_set_strides(&out_op->operands[i], strides[i], err) != DEV_OK))
            return dev_error_prefix(err, "%s: %s: ", def->name, def->operands[i].name);
    }
    return DEV_OK;
}

dev_status_t dev_op_infer(const dev_op_def_t *op, dev_layout_t *layouts, size_t count,
                          const dev_param_t *params, size_t param_count)
{
    dev_error_t *err = dev_call_error();
    dev_op_t made;
    DEV_TRY(make_op(op, layouts, NULL, count, params, param_count, &made, err));
    DEV_TRY(dev_session_blame(op->code, dev_op_complete(&made, err)));
    for (size_t i = 0; i < count; i++)
        if (op->operands[i].role == DEV_ROLE_WRITTEN)
            layouts[i] = made.operands[i].layout;
    return DEV_OK;
}

bool dev_session_has_op(const dev_session_t *session, const dev_op_def_t *op)
{
    return session && op && session->caps.ops & DEV_OP_BIT(op->code);
}

dev_status_t dev_ops_ask_supported(dev_session_t *session, const dev_op_t *op, dev_error_t *err)
{
    dev_param_t words[DEV_OP_WORDS];
    DEV_TRY(dev_session_blame(op->code, dev_caps_check(&session->caps, op, err)));
    if (!session->has_op_supported)
        return dev_fail(err, DEV_ERR_UNSUPPORTED,
                        "this daemon cannot say which ops its device runs: upgrade it");
    dev_command_t command = {.code = DEV_CMD_OP_SUPPORTED,
                             .params = {{0}, {op->code}, {dev_op_def(op->code)->param_count}},
                             .data = (const char *)words,
                             .data_size = dev_op_put_words(op, words)};
    return dev_queue_ask(session, command, NULL, err);
}

dev_status_t dev_op_supported(dev_session_t *session, const dev_op_def_t *op,
                              const dev_layout_t *layouts, const int64_t *const *strides,
                              size_t count, const dev_param_t *params, size_t param_count)
{
    dev_error_t *err = dev_call_error();
    dev_op_t made;
    DEV_TRY(make_op(op, layouts, strides, count, params, param_count, &made, err));
    DEV_TRY(dev_session_blame(op->code, dev_op_check(&made, err)));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, dev_ops_ask_supported(session, &made, err));
}

/* ---- Counts on the host ---- */

static dev_status_t queue_with_counts(dev_session_t *session, const dev_tensor_t *operands,
                                      size_t count, const dev_matmul_options_t *given,
                                      const dev_operand_t *counts, dev_error_t *err)
{
    checked_t checked;
    checked.command = (dev_command_t){.params = {{given->transpose_a}, {given->transpose_b}}};
    DEV_TRY(check(session, &dev_op_grouped_matmul, operands, count, &checked, err));
    DEV_TRY(dev_counts_check(counts, checked.op.args.matmul.m, err));
    DEV_TRY(dev_tensors_write(session, operands[1 + DEV_IN_COUNTS], 0, counts->data,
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
    dev_matmul_options_t given;
    dev_tensor_t tensor;
    dev_operand_t host = {{DEV_INT64, 1, {(int64_t)group_count}}, .data = (void *)counts};
    if (group_count)
        DEV_TRY(dev_call_require(counts));
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    DEV_TRY(dev_session_enter(session));
    dev_status_t status =
        group_count > DEV_MAX_GROUPS
            ? dev_fail(err, DEV_ERR_LIMIT, "%zu groups are more than the limit of %d: split the op",
                       group_count, DEV_MAX_GROUPS)
            : dev_tensors_create(session, &host.layout, &tensor, err);
    if (status == DEV_OK) {
        const dev_tensor_t operands[] = {out, a, b, given.bias, tensor};
        status = queue_with_counts(session, operands, DEV_COUNT(operands), &given, &host, err);
        dev_tensors_free(session, &tensor, &ignored);
    }
    return dev_session_leave(session, dev_session_blame(DEV_OP_GROUPED_MATMUL, status));
}
