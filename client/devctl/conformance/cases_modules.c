/* The cases of modules. The case's type is the module's: any but bf16 is made on arrival. No module
 * is published, so nothing outlives a case. */
#include "client/devctl/conformance/trial.h"

enum { ROWS = 19, OUTPUTS = 67, COLUMNS = 96 };

/* Loads random weights as a new module, or into the one that *module names. */
static dev_status_t load(ctl_trial_t *trial, dev_module_t *module, dev_operand_t *out_dense,
                         dev_error_t *err)
{
    dev_dtype_t type = trial->entry->op.out.layout.dtype;
    dev_load_options_t options = {.size = sizeof options, .quantize = type == DEV_BF16 ? 0 : type};
    dev_state_t *state;
    DEV_TRY(ctl_trial_host(trial, ctl_matrix(DEV_BF16, OUTPUTS, COLUMNS), out_dense, err));
    dev_operand_randomize(out_dense, &trial->random);
    CTL_TRY(dev_state_create(&state), err);
    dev_status_t status = dev_state_add(state, "weight", &out_dense->layout, out_dense->data);
    if (status == DEV_OK)
        status = module->id ? dev_module_load_state(trial->session, *module, state, true, NULL)
                            : dev_module_load(trial->session, state, &options, module);
    status = ctl_call(status, err);
    dev_state_destroy(&state);
    return status;
}

/* Judges what the module holds, and leaves that in the host's side of `weights`. */
static dev_status_t judge_weights(ctl_trial_t *trial, const dev_operand_t *dense,
                                  ctl_mirror_t *weights, dev_error_t *err)
{
    dev_dtype_t type = trial->entry->op.out.layout.dtype;
    DEV_TRY(ctl_trial_host(trial, ctl_matrix(type, OUTPUTS, COLUMNS), &weights->host, err));
    dev_op_t op = {type == DEV_BF16 ? DEV_OP_COPY : DEV_OP_QUANTIZE, .out = weights->host,
                   .in = {*dense}};
    DEV_TRY(dev_op_check(&op, err));
    return ctl_trial_judge(trial, &op, weights->tensor, err);
}

static dev_status_t outlives_its_handle(ctl_trial_t *trial, dev_error_t *err)
{
    dev_module_t module = {0};
    dev_operand_t dense;
    ctl_mirror_t weights, reuser;
    DEV_TRY(load(trial, &module, &dense, err));
    CTL_TRY(dev_module_tensor(trial->session, module, "weight", &weights.tensor), err);
    CTL_TRY(dev_module_free(trial->session, &module), err);
    DEV_TRY(ctl_trial_random(trial, dense.layout, &reuser, err));
    return judge_weights(trial, &dense, &weights, err);
}

/* A back end that keeps a converted copy of the weights must see that they have changed. */
static dev_status_t new_state(ctl_trial_t *trial, dev_error_t *err)
{
    dev_session_t *session = trial->session;
    dev_matmul_options_t options = {.size = sizeof options, .transpose_b = true};
    dev_module_t module = {0};
    dev_graph_t graph;
    dev_operand_t dense;
    ctl_mirror_t x, weights, y;
    DEV_TRY(ctl_trial_random(trial, ctl_matrix(DEV_BF16, ROWS, COLUMNS), &x, err));
    DEV_TRY(ctl_trial_zeros(trial, ctl_matrix(DEV_BF16, ROWS, OUTPUTS), &y, err));
    DEV_TRY(load(trial, &module, &dense, err));
    CTL_TRY(dev_module_tensor(session, module, "weight", &weights.tensor), err);
    CTL_TRY(dev_graph_begin(session), err);
    CTL_TRY(dev_matmul(session, x.tensor, weights.tensor, y.tensor, &options), err);
    CTL_TRY(dev_graph_end(session, NULL, 0, &graph), err);
    for (int version = 0; version < 3; version++) {
        if (version)
            DEV_TRY(load(trial, &module, &dense, err));
        CTL_TRY(dev_graph_run(session, graph, NULL, 0), err);
        DEV_TRY(judge_weights(trial, &dense, &weights, err));
        DEV_TRY(ctl_trial_judge_linear(trial, &x.host, &weights.host, &y, err));
    }
    return DEV_OK;
}

void ctl_add_module_cases(ctl_suite_t *suite)
{
    static const ctl_script_t scripts[] = {
        {"load", outlives_its_handle, DEV_BF16},  {"load", outlives_its_handle, DEV_QINT8},
        {"load", outlives_its_handle, DEV_MXFP8}, {"load", outlives_its_handle, DEV_MXFP8_E5M2},
        {"load", outlives_its_handle, DEV_MXFP4}, {"new_state", new_state, DEV_BF16},
        {"new_state", new_state, DEV_QINT8},      {"new_state", new_state, DEV_MXFP4},
    };
    ctl_suite_add_scripts(suite, "module", scripts, DEV_COUNT(scripts));
}
