/* devctl ops */
#include "client/devctl/cli/command.h"
#include "kernels/reference/cases.h"

static const ctl_column_t columns[] = {
    {"name", "op", CTL_CELL_TEXT},
    {"coverage", "runs", CTL_CELL_TEXT},
    {"summary", "computes", CTL_CELL_TEXT},
    {0},
};

/* Makes the types of a small example a key of `runs` or of `lacks`. */
static dev_status_t ask(dev_session_t *session, dev_op_t op, bool strided, json_t *runs,
                        json_t *lacks, dev_error_t *err)
{
    dev_example_size_t size = dev_example_small;
    size.strided = strided;
    DEV_TRY(dev_example_shape(&op, size, err));
    const dev_op_def_t *def = dev_op_def(op.code);
    dev_layout_t layouts[DEV_MAX_OPERANDS];
    const int64_t *strides[DEV_MAX_OPERANDS];
    bool has_strides = false;
    for (unsigned i = 0; i < def->operand_count; i++) {
        layouts[i] = op.operands[i].layout;
        strides[i] = op.operands[i].strided ? op.operands[i].strides : NULL;
        has_strides |= op.operands[i].strided;
    }
    if (strided && !has_strides)
        return DEV_OK;
    dev_status_t status = dev_op_supported(session, def, layouts, strides, def->operand_count,
                                           op.params, def->param_count);
    if (status != DEV_OK && status != DEV_ERR_UNSUPPORTED)
        return ctl_call(status, err);
    dev_text_t key = ctl_text("%s%s", dev_op_types_text(&op).text, has_strides ? " strided" : "");
    return json_object_set_new(status == DEV_OK ? runs : lacks, key.text, json_null()) == 0
               ? DEV_OK
               : dev_out_of_memory(err);
}

static json_t *keys_of(json_t *object)
{
    json_t *keys = json_array(), *value;
    const char *key;
    json_object_foreach (object, key, value)
        json_array_append_new(keys, json_string(key));
    return keys;
}

static dev_status_t report_op(ctl_report_t *report, dev_session_t *session, const dev_op_def_t *def,
                              dev_error_t *err)
{
    json_t *runs = json_object(), *lacks = json_object();
    dev_variants_t variants = {.code = def->code};
    dev_status_t status = DEV_OK;
    for (unsigned i = 0; i < def->operand_count; i++)
        variants.dtypes[i] = def->operands[i].optional; /* absent */
    for (dev_op_t variant = {0}; status == DEV_OK && dev_variants_next(&variants, &variant);)
        for (int strided = 0; strided < 2 && status == DEV_OK; strided++)
            status = ask(session, variant, strided, runs, lacks, err);
    bool some = json_object_size(runs), all = !json_object_size(lacks);
    if (status == DEV_OK)
        status = ctl_report_add(
            report, columns,
            json_pack("{ss sb ss so so ss so}", "name", def->name, "supported", some, "coverage",
                      !some ? "no"
                      : all ? "yes"
                            : "in part",
                      "runs", keys_of(runs), "lacks", keys_of(lacks), "summary", def->summary,
                      "device", ctl_json_text(dev_session_device(session)->name)),
            err);
    json_decref(runs);
    json_decref(lacks);
    return status;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    DEV_TRY(ctl_target_session(&context->target, err));
    ctl_report_device(&context->report);
    DEV_FOR_EACH_OP (def)
        DEV_TRY(report_op(&context->report, context->target.session, def, err));
    return DEV_OK;
}

const ctl_command_t ctl_ops_command = {
    .name = "ops",
    .summary = "List the ops, and say which the device runs",
    .details = "It asks the device about a small example of each op, with every combination of\n"
               "types, flags and choices, dense and strided. --json adds the types that it runs\n"
               "and those that it lacks.\n",
    .examples = "devctl --local ops\n"
                "devctl -e node7 -d hip:0 ops --json\n",
    .run = run,
};
