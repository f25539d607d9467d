/* The cases of modules. The case's type is the module's: any but bf16 is made on arrival. No module
 * is published, so nothing outlives a case. */
#include "client/devctl/conformance/steps.h"

enum { ROWS = 19, OUTPUTS = 67, COLUMNS = 96 };

/* Loads random weights as a new module, or into the one that *module names. */
static void load(ctl_test_t *test, dev_module_t *module, dev_operand_t *out_dense)
{
    dev_dtype_t type = test->entry->op.out.layout.dtype;
    dev_load_options_t options = {.size = sizeof options, .quantize = type == DEV_BF16 ? 0 : type};
    dev_state_t *state;
    *out_dense = ctl_test_host(test, ctl_matrix(DEV_BF16, OUTPUTS, COLUMNS));
    dev_operand_randomize(out_dense, &test->random);
    ctl_must(test, dev_state_create(&state));
    ctl_must(test, dev_state_add(state, "weight", &out_dense->layout, out_dense->data));
    ctl_must(test, module->id ? dev_module_load_state(test->session, *module, state, true, NULL)
                              : dev_module_load(test->session, state, &options, module));
    dev_state_destroy(&state);
}

/* Verifies what the module holds, and leaves that in the host's side of `weights`. */
static void verify_weights(ctl_test_t *test, const dev_operand_t *dense, ctl_mirror_t *weights)
{
    dev_dtype_t type = test->entry->op.out.layout.dtype;
    weights->host = ctl_test_host(test, ctl_matrix(type, OUTPUTS, COLUMNS));
    dev_op_t op = {type == DEV_BF16 ? DEV_OP_COPY : DEV_OP_QUANTIZE, .out = weights->host,
                   .in = {*dense}};
    dev_scale_rounding_t rounding = 0;
    if (type != DEV_BF16)
        ctl_must(test, dev_weight_rounding(test->session, type, &rounding));
    op.params[0].integer = rounding;
    ctl_step(test, dev_op_check(&op, &test->err));
    ctl_test_verify(test, &op, weights->tensor);
}

static void outlives_its_handle(ctl_test_t *test)
{
    dev_module_t module = {0};
    dev_operand_t dense;
    ctl_mirror_t weights;
    load(test, &module, &dense);
    ctl_must(test, dev_module_tensor(test->session, module, "weight", &weights.tensor));
    ctl_must(test, dev_module_free(test->session, &module));
    ctl_test_random(test, dense.layout); /* likely to reuse what was freed */
    verify_weights(test, &dense, &weights);
}

/* A back end that keeps a converted copy of the weights must see that they have changed. */
static void new_state(ctl_test_t *test)
{
    dev_session_t *session = test->session;
    dev_matmul_options_t options = {.size = sizeof options, .transpose_b = true};
    dev_module_t module = {0};
    dev_graph_t graph;
    dev_operand_t dense;
    ctl_mirror_t weights;
    ctl_mirror_t x = ctl_test_random(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS));
    ctl_mirror_t y = ctl_test_zeros(test, ctl_matrix(DEV_BF16, ROWS, OUTPUTS));
    load(test, &module, &dense);
    ctl_must(test, dev_module_tensor(session, module, "weight", &weights.tensor));
    ctl_must(test, dev_graph_begin(session));
    ctl_must(test, dev_matmul(session, x.tensor, weights.tensor, y.tensor, &options));
    ctl_must(test, dev_graph_end(session, NULL, 0, &graph));
    for (int version = 0; version < 3; version++) {
        if (version)
            load(test, &module, &dense);
        ctl_must(test, dev_graph_run(session, graph, NULL, 0));
        verify_weights(test, &dense, &weights);
        ctl_test_verify_linear(test, &x.host, &weights.host, &y);
    }
}

const ctl_script_t ctl_module_scripts[] = {
    {"module", "load", outlives_its_handle,
     .types = DEV_TYPE(DEV_BF16) | (DEV_QUANTIZED_TYPES & ~DEV_TYPE(DEV_HIF8))},
    {"module", "new_state", new_state,
     .types = DEV_TYPE(DEV_BF16) | DEV_TYPE(DEV_QINT8) | DEV_TYPE(DEV_MXFP4) | DEV_TYPE(DEV_QINT4)},
    {0},
};
