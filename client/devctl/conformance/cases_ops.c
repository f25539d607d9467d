/* Runs a case that is one op. Besides the result, it checks that the op wrote all of its outputs
 * and nothing else. */
#include <string.h>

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
    view.data = dev_operand_rows(base, row, 0).data;
    view.scales = dev_operand_rows(base, row, 0).scales;
    return view;
}

/* All the bytes that a strided operand spans are one row of its base. */
static void place(ctl_test_t *test, operands_t *operands, unsigned i, int64_t guard)
{
    const dev_operand_t *operand = &test->entry->op.operands[i];
    const dev_layout_t *layout = &operand->layout, storage = dev_operand_storage(operand);
    int64_t rows = dev_layout_rows(&storage), columns = dev_layout_columns(&storage);
    bool whole = !guard && !operand->strided;
    ctl_mirror_t base = operands->bases[i] = ctl_test_zeros(
        test, whole ? *layout : ctl_matrix(layout->dtype, rows + 2 * guard, columns));
    operands->found[i] = ctl_test_host(test, base.host.layout);
    operands->before.operands[i] = view_from_row(*operand, &base.host, guard);
    operands->after.operands[i] = view_from_row(*operand, &operands->found[i], guard);
    dev_tensor_t *tensor = &operands->tensors.operands[i];
    *tensor = whole ? base.tensor : ctl_test_rows(test, &base, guard, rows).tensor;
    if (operand->strided)
        ctl_must(test, dev_tensor_view_strided(test->session, *tensor, layout, operand->strides, 0,
                                               tensor));
    else if (!whole)
        ctl_must(test, dev_tensor_view_shape(test->session, *tensor, layout->rank, layout->shape,
                                             tensor));
}

static void place_all(ctl_test_t *test, operands_t *operands)
{
    dev_setup_t setup = test->entry->form.setup;
    unsigned alias = dev_op_first_alias(operands->def);
    FOR_EACH_OPERAND (i, &test->entry->op) {
        bool guarded = dev_role_writes(operands->def->operands[i].role) && setup != DEV_SETUP_WHOLE;
        place(test, operands, i, setup == DEV_SETUP_VIEWS ? 1 : guarded * GUARD_ROWS);
    }
    if (setup == DEV_SETUP_IN_PLACE) {
        operands->tensors.out = operands->tensors.operands[alias];
        operands->before.out = operands->before.operands[alias];
        operands->after.out = operands->after.operands[alias];
    }
}

/* Gives the inputs new values, and poisons all else. */
static void send_bases(ctl_test_t *test, const operands_t *operands, bool by_copy)
{
    const dev_form_t *form = &test->entry->form;
    dev_op_t example = test->entry->op;
    ctl_step(test, dev_example_fill_with(&example, form->values, form->indices,
                                         dev_random_next(&test->random), &test->err));
    FOR_EACH_OPERAND (i, &example) {
        const ctl_mirror_t *base = &operands->bases[i];
        memset(base->host.data, POISON, dev_layout_bytes(&base->host.layout));
        if (operands->def->operands[i].role != DEV_ROLE_WRITTEN)
            dev_operand_copy(&example.operands[i], &operands->before.operands[i]);
        dev_tensor_t staged =
            by_copy ? ctl_test_zeros(test, base->host.layout).tensor : base->tensor;
        ctl_test_write(test, staged, &base->host);
        if (by_copy)
            ctl_must(test, dev_copy(test->session, staged, base->tensor));
    }
}

static void read_bases(ctl_test_t *test, const operands_t *operands)
{
    FOR_EACH_OPERAND (i, &operands->before)
        ctl_test_read(test, operands->bases[i].tensor, &operands->found[i]);
}

/* Returns the library's status. */
static dev_status_t queue(ctl_test_t *test, const operands_t *operands)
{
    const dev_op_t *op = &operands->before;
    const dev_tensor_t *in = operands->tensors.in;
    if (test->entry->form.setup != DEV_SETUP_HOST_COUNTS)
        return ctl_remote_queue(test->session, op, &operands->tensors, &test->err);
    dev_matmul_options_t options = {sizeof options, false, op->args.matmul.transpose_b,
                                    in[DEV_IN_BIAS]};
    return dev_grouped_matmul_host(test->session, in[DEV_IN_A], in[DEV_IN_B],
                                   op->in[DEV_IN_COUNTS].data, (size_t)op->args.matmul.batch,
                                   operands->tensors.out, &options);
}

/* With no `kernel` the device chooses one, and the timer is there to learn its name. False if that
 * kernel does not take the op. */
static bool run_and_verify(ctl_test_t *test, const operands_t *operands, const char *kernel)
{
    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};
    ctl_must(test, dev_timer_start(test->session, &timer));
    ctl_must(test, queue(test, operands));
    ctl_must(test, dev_timer_stop(test->session, timer));
    dev_status_t status = kernel ? dev_session_wait(test->session) : DEV_OK;
    if (status == DEV_ERR_UNSUPPORTED)
        return false;
    ctl_must(test, status);
    read_bases(test, operands);
    ctl_must(test, dev_timer_finish(test->session, &timer, &timing));
    ctl_result_add_kernel(test->result, kernel ? kernel : timing.kernel);
    ctl_test_compare(test, &operands->before, &operands->after);
    FOR_EACH_OPERAND (i, &operands->before) /* so that only stray writes remain */
        if (dev_role_writes(operands->def->operands[i].role))
            dev_operand_copy(&operands->before.operands[i], &operands->after.operands[i]);
    return true;
}

/* Counts on the host are refused at the call. Otherwise the outputs get the error, and are then
 * rewritten, so that their bases can be read. */
static void run_and_expect_error(ctl_test_t *test, const operands_t *operands)
{
    const ctl_test_case_t *entry = test->entry;
    dev_status_t refusal =
        entry->form.setup == DEV_SETUP_HOST_COUNTS ? DEV_ERR_RANGE : entry->refusal;
    ctl_expect_status(test, queue(test, operands), refusal, "the call");
    FOR_EACH_OPERAND (i, &entry->op) {
        if (refusal || operands->def->operands[i].role != DEV_ROLE_WRITTEN)
            continue;
        dev_tensor_t tensor = operands->tensors.operands[i];
        dev_operand_t output = ctl_test_host(test, entry->op.operands[i].layout);
        ctl_expect_status(test, ctl_remote_read(test->session, tensor, &output, &test->err),
                          DEV_ERR_RANGE, "reading the result of a bad count or index");
        memset(output.data, POISON, dev_layout_bytes(&output.layout));
        ctl_test_write(test, tensor, &output);
    }
    read_bases(test, operands);
}

static void run_once(ctl_test_t *test, const operands_t *operands, const char *kernel, bool by_copy)
{
    const ctl_test_case_t *entry = test->entry;
    send_bases(test, operands, by_copy);
    if (entry->refusal || entry->form.indices >= DEV_INDICES_NEGATIVE)
        run_and_expect_error(test, operands);
    else if (!run_and_verify(test, operands, kernel))
        return;
    FOR_EACH_OPERAND (i, &entry->op) {
        const dev_operand_info_t *info = &operands->def->operands[i];
        const dev_operand_t *base = &operands->bases[i].host;
        const char *what =
            dev_role_writes(info->role) ? "made a stray write in or around" : "changed its input";
        ctl_expect_bytes(test, operands->found[i].data, base->data, dev_layout_bytes(&base->layout),
                         ctl_text("it %s \"%s\"", what, info->name).text);
    }
}

static void run_on_kernels(ctl_test_t *test, const operands_t *operands)
{
    dev_node_t *node;
    const dev_kernel_info_t *const *kernels;
    ctl_must(test, dev_node_open(test->options, &node));
    ctl_must(test, dev_node_kernels(node, dev_session_device(test->session)->name, &kernels));
    for (; *kernels; kernels++) {
        if (*(*kernels)->why_off || !ctl_names_have((*kernels)->ops, operands->def->name))
            continue;
        test->stage = ctl_text("on the kernel %s: ", (*kernels)->name);
        ctl_must(test, dev_session_use_kernel(test->session, (*kernels)->number));
        run_once(test, operands, (*kernels)->name, false);
    }
    dev_node_close(&node);
    test->stage = (dev_text_t){""};
    ctl_must(test, dev_session_use_kernel(test->session, 0));
}

void ctl_test_op(ctl_test_t *test)
{
    const dev_op_t *op = &test->entry->op;
    dev_setup_t setup = test->entry->form.setup;
    operands_t operands = {dev_op_list[DEV_OP_INDEX(op->code)], .before = *op, .after = *op};
    place_all(test, &operands);
    if (setup == DEV_SETUP_EVERY_KERNEL)
        run_on_kernels(test, &operands);
    if (!*test->result->kernel)
        run_once(test, &operands, NULL, false);
    if (setup == DEV_SETUP_REWRITTEN || setup == DEV_SETUP_RECOPIED) {
        test->stage = (dev_text_t){"after its inputs changed: "};
        run_once(test, &operands, NULL, setup == DEV_SETUP_RECOPIED);
    }
    FOR_EACH_OPERAND (i, op) /* so that the bases' memory goes before the device is checked */
        dev_tensor_free(test->session, &operands.tensors.operands[i]);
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
