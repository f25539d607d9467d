/* Runs a case that is one op. Besides the result, it checks that the op wrote all of its outputs
 * and nothing else. */
#include <stdio.h>
#include <string.h>

#include "client/devctl/cli/output/text.h"
#include "client/devctl/conformance/steps.h"

#define POISON     0xFF /* NaN as a float or as a scale, and out of range as an index */
#define GUARD_ROWS 16   /* enough to keep a view aligned for vector code */

/* Each operand is a view of a base, whose other bytes are poison. */
typedef struct {
    const dev_op_def_t *def;
    dev_op_t before, after; /* the views of the bases' host sides, and of `found` */
    ctl_tensors_t tensors;
    ctl_mirror_t bases[DEV_MAX_OPERANDS];
    dev_operand_t found[DEV_MAX_OPERANDS]; /* what the bases hold after the op */
} operands_t;

static dev_operand_t view_from_row(dev_operand_t view, const dev_operand_t *base, int64_t row)
{
    dev_dtype_t dtype = base->layout.dtype;
    int64_t columns = dev_layout_columns(&base->layout);
    view.data = (char *)base->data + row * dev_row_bytes(dtype, columns);
    if (base->scales)
        view.scales = (char *)base->scales + row * dev_row_scale_bytes(dtype, columns);
    return view;
}

/* All the bytes that a strided operand spans are one row of its base. */
static dev_status_t place(ctl_test_t *test, operands_t *operands, unsigned i, int64_t guard,
                          dev_error_t *err)
{
    const dev_operand_t *operand = &test->entry->op.operands[i];
    const dev_layout_t *layout = &operand->layout;
    dev_tensor_t rows_only, *tensor = &operands->tensors.operands[i];
    ctl_mirror_t *base = &operands->bases[i];
    dev_layout_t storage = dev_operand_storage(operand);
    int64_t rows = dev_layout_rows(&storage), columns = dev_layout_columns(&storage);
    bool whole = !guard && !operand->strided;
    DEV_TRY(ctl_test_zeros(
        test, whole ? *layout : ctl_matrix(layout->dtype, rows + 2 * guard, columns), base, err));
    DEV_TRY(ctl_test_host(test, base->host.layout, &operands->found[i], err));
    operands->before.operands[i] = view_from_row(*operand, &base->host, guard);
    operands->after.operands[i] = view_from_row(*operand, &operands->found[i], guard);
    *tensor = base->tensor;
    if (whole)
        return DEV_OK;
    CTL_TRY(dev_tensor_view_rows(test->session, base->tensor, guard, rows, &rows_only), err);
    dev_status_t status = ctl_call(
        operand->strided
            ? dev_tensor_view_strided(test->session, rows_only, layout, operand->strides, 0, tensor)
            : dev_tensor_view_shape(test->session, rows_only, layout->rank, layout->shape, tensor),
        err);
    dev_tensor_free(test->session, &rows_only);
    return status;
}

static dev_status_t place_all(ctl_test_t *test, operands_t *operands, dev_error_t *err)
{
    dev_setup_t setup = test->entry->form.setup;
    unsigned alias = operands->def->operands[0].may_alias;
    FOR_EACH_OPERAND (i, &test->entry->op) {
        bool guarded = dev_role_writes(operands->def->operands[i].role) && setup != DEV_SETUP_WHOLE;
        DEV_TRY(place(test, operands, i, setup == DEV_SETUP_VIEWS ? 1 : guarded * GUARD_ROWS, err));
    }
    if (setup == DEV_SETUP_IN_PLACE) {
        operands->tensors.out = operands->tensors.operands[alias];
        operands->before.out = operands->before.operands[alias];
        operands->after.out = operands->after.operands[alias];
    }
    return DEV_OK;
}

/* Gives the bases new values, and poisons the outputs. */
static dev_status_t draw(ctl_test_t *test, const operands_t *operands, dev_error_t *err)
{
    const ctl_test_case_t *entry = test->entry;
    dev_op_t example = entry->op;
    dev_status_t status = dev_example_fill_with(&example, entry->form.values, entry->form.indices,
                                                dev_random_next(&test->random), err);
    FOR_EACH_OPERAND (i, &entry->op) {
        const dev_operand_t *base = &operands->bases[i].host;
        memset(base->data, POISON, dev_layout_bytes(&base->layout));
        if (status == DEV_OK && operands->def->operands[i].role != DEV_ROLE_WRITTEN)
            dev_operand_copy(&example.operands[i], &operands->before.operands[i]);
    }
    dev_example_free(&example);
    return status;
}

static dev_status_t send_base(ctl_test_t *test, const ctl_mirror_t *base, bool by_copy,
                              dev_error_t *err)
{
    ctl_mirror_t staged = *base;
    if (by_copy)
        DEV_TRY(ctl_test_zeros(test, base->host.layout, &staged, err));
    DEV_TRY(ctl_remote_write(test->session, staged.tensor, &base->host, err));
    return by_copy ? ctl_call(dev_copy(test->session, staged.tensor, base->tensor), err) : DEV_OK;
}

static dev_status_t queue(ctl_test_t *test, const operands_t *operands, dev_error_t *err)
{
    const dev_op_t *op = &operands->before;
    const dev_tensor_t *in = operands->tensors.in;
    if (test->entry->form.setup != DEV_SETUP_HOST_COUNTS)
        return ctl_remote_queue(test->session, op, &operands->tensors, err);
    dev_matmul_options_t options = {sizeof options, false, op->args.matmul.transpose_b,
                                    in[DEV_IN_BIAS]};
    return ctl_call(dev_grouped_matmul_host(
                        test->session, in[DEV_IN_A], in[DEV_IN_B], op->in[DEV_IN_COUNTS].data,
                        (size_t)op->args.matmul.batch, operands->tensors.out, &options),
                    err);
}

static dev_status_t read_bases(ctl_test_t *test, const operands_t *operands, dev_error_t *err)
{
    FOR_EACH_OPERAND (i, &operands->before)
        DEV_TRY(
            ctl_remote_read(test->session, operands->bases[i].tensor, &operands->found[i], err));
    return DEV_OK;
}

/* With no `kernel` the device chooses one, and the timer is there to learn its name. */
static dev_status_t run_and_verify(ctl_test_t *test, const operands_t *operands, const char *kernel,
                                   dev_error_t *err)
{
    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};
    CTL_TRY(dev_timer_start(test->session, &timer), err);
    DEV_TRY(queue(test, operands, err));
    CTL_TRY(dev_timer_stop(test->session, timer), err);
    DEV_TRY(read_bases(test, operands, err));
    CTL_TRY(dev_timer_finish(test->session, &timer, &timing), err);
    ctl_result_add_kernel(test->result, kernel ? kernel : timing.kernel);
    DEV_TRY(ctl_test_compare(test, &operands->before, &operands->after, err));
    FOR_EACH_OPERAND (i, &operands->before) /* so that only stray writes remain */
        if (dev_role_writes(operands->def->operands[i].role))
            dev_operand_copy(&operands->before.operands[i], &operands->after.operands[i]);
    return DEV_OK;
}

/* Counts on the host are refused at the call. Otherwise the outputs get the error, and are then
 * rewritten, so that their bases can be read. */
static dev_status_t run_and_expect_error(ctl_test_t *test, const operands_t *operands,
                                         dev_error_t *err)
{
    const ctl_test_case_t *entry = test->entry;
    if (entry->refusal || entry->form.setup == DEV_SETUP_HOST_COUNTS) {
        DEV_TRY(ctl_expect_status(queue(test, operands, err),
                                  entry->refusal ? entry->refusal : DEV_ERR_RANGE, "the call",
                                  err));
        return read_bases(test, operands, err);
    }
    DEV_TRY(queue(test, operands, err));
    FOR_EACH_OPERAND (i, &entry->op) {
        dev_tensor_t tensor = operands->tensors.operands[i];
        dev_operand_t output;
        if (operands->def->operands[i].role != DEV_ROLE_WRITTEN)
            continue;
        DEV_TRY(ctl_test_host(test, entry->op.operands[i].layout, &output, err));
        DEV_TRY(ctl_expect_status(ctl_remote_read(test->session, tensor, &output, err),
                                  DEV_ERR_RANGE, "reading the result of a bad count or index",
                                  err));
        memset(output.data, POISON, dev_layout_bytes(&output.layout));
        DEV_TRY(ctl_remote_write(test->session, tensor, &output, err));
    }
    return read_bases(test, operands, err);
}

static dev_status_t run_once(ctl_test_t *test, const operands_t *operands, const char *kernel,
                             bool by_copy, dev_error_t *err)
{
    const ctl_test_case_t *entry = test->entry;
    DEV_TRY(draw(test, operands, err));
    FOR_EACH_OPERAND (i, &entry->op)
        DEV_TRY(send_base(test, &operands->bases[i], by_copy, err));
    DEV_TRY(entry->refusal || entry->form.indices >= DEV_INDICES_NEGATIVE
                ? run_and_expect_error(test, operands, err)
                : run_and_verify(test, operands, kernel, err));
    FOR_EACH_OPERAND (i, &entry->op) {
        const dev_operand_info_t *info = &operands->def->operands[i];
        const dev_operand_t *base = &operands->bases[i].host;
        dev_text_t what =
            ctl_text("it %s \"%s\"",
                     dev_role_writes(info->role) ? "wrote where it must not, in or around"
                                                 : "changed its input",
                     info->name);
        DEV_TRY(ctl_expect_bytes(operands->found[i].data, base->data,
                                 dev_layout_bytes(&base->layout), what.text, err));
    }
    return DEV_OK;
}

/* A kernel that is off, or that cannot run the op, refuses it. */
static dev_status_t run_on_kernels(ctl_test_t *test, const operands_t *operands, dev_node_t *node,
                                   dev_error_t *err)
{
    const dev_kernel_info_t *const *kernels;
    CTL_TRY(dev_node_kernels(node, dev_session_device(test->session)->name, &kernels), err);
    for (; *kernels; kernels++) {
        if (!ctl_names_have((*kernels)->ops, operands->def->name))
            continue;
        dev_status_t status =
            ctl_call(dev_session_use_kernel(test->session, (*kernels)->number), err);
        if (status == DEV_OK)
            status = run_once(test, operands, (*kernels)->name, false, err);
        if (status == DEV_ERR_UNSUPPORTED)
            dev_session_wait(test->session); /* takes the error, if it is the session's */
        else if (status != DEV_OK)
            return dev_error_prefix(err, "on the kernel %s: ", (*kernels)->name);
    }
    return ctl_call(dev_session_use_kernel(test->session, 0), err);
}

static dev_status_t run_case(ctl_test_t *test, operands_t *operands, dev_error_t *err)
{
    dev_setup_t setup = test->entry->form.setup;
    DEV_TRY(place_all(test, operands, err));
    if (setup == DEV_SETUP_EVERY_KERNEL) {
        dev_node_t *node = NULL;
        CTL_TRY(dev_node_open(test->options, &node), err);
        dev_status_t status = run_on_kernels(test, operands, node, err);
        dev_node_close(&node);
        if (status != DEV_OK || *test->result->kernel)
            return status;
    }
    DEV_TRY(run_once(test, operands, NULL, false, err));
    if ((setup != DEV_SETUP_REWRITTEN && setup != DEV_SETUP_RECOPIED) ||
        run_once(test, operands, NULL, setup == DEV_SETUP_RECOPIED, err) == DEV_OK)
        return DEV_OK;
    return dev_error_prefix(err, "after its inputs changed: ");
}

dev_status_t ctl_test_op(ctl_test_t *test, dev_error_t *err)
{
    const dev_op_t *op = &test->entry->op;
    operands_t operands = {dev_op_def(op->code), .before = *op, .after = *op};
    dev_status_t status = run_case(test, &operands, err);
    FOR_EACH_OPERAND (i, op) /* the views; a base is freed with the case */
        if (status == DEV_OK && operands.tensors.operands[i].id != operands.bases[i].tensor.id)
            dev_tensor_free(test->session, &operands.tensors.operands[i]);
    return status;
}

static void add_case(void *suite, const dev_case_t *found)
{
    ctl_suite_add(suite, (ctl_test_case_t){.op = found->op, .form = *found->form},
                  found->types.text, found->variant.text);
}

void ctl_add_op_cases(ctl_suite_t *suite)
{
    DEV_FOR_EACH_OP (def)
        dev_cases_visit(def, add_case, suite);
}
