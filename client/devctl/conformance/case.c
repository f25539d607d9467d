#include "client/devctl/conformance/case.h"

#include <stdio.h>

#include "client/devctl/cli/output/text.h"
#include "proto/base/array.h"

/* The type that a device is likeliest to lack, or a product's two. */
static dev_text_t type_of(const ctl_test_case_t *entry)
{
    const dev_op_t *op = &entry->op;
    dev_dtype_t a = op->in[DEV_IN_A].layout.dtype, b = op->in[DEV_IN_B].layout.dtype;
    dev_dtype_t out = op->out.layout.dtype;
    if (a != b && !entry->refusal && dev_op_def(op->code)->is_matmul)
        return ctl_text("%s × %s", dev_dtype_name(a), dev_dtype_name(b));
    return ctl_text("%s", dev_dtype_name(a && !dev_dtype_is_quantized(out) ? a : out));
}

void ctl_suite_add(ctl_suite_t *suite, ctl_test_case_t entry, const char *types,
                   const char *variant)
{
    if (!DEV_ARRAY_RESERVE(suite->cases, suite->capacity, suite->count + 1)) {
        suite->incomplete = true;
        return;
    }
    if (!entry.family)
        entry.family = dev_op_def(entry.op.code)->name;
    dev_text_t name = ctl_text("%s.%s.%s", entry.family, types, variant);
    snprintf(entry.name, sizeof entry.name, "%.*s", (int)sizeof entry.name - 1, name.text);
    snprintf(entry.type, sizeof entry.type, "%.*s", (int)sizeof entry.type - 1,
             type_of(&entry).text);
    suite->cases[suite->count++] = entry;
}

void ctl_suite_add_scripts(ctl_suite_t *suite, const ctl_script_t *scripts, size_t count)
{
    for (const ctl_script_t *script = scripts; script < scripts + count; script++) {
        for (dev_dtype_t type = 1; type < DEV_DTYPE_END; type++) {
            ctl_test_case_t entry = {.family = script->family, .script = script->run};
            entry.op.out.layout = ctl_matrix(type, script->rows, script->columns);
            if (script->types & DEV_TYPE(type))
                ctl_suite_add(suite, entry, dev_dtype_name(type), script->variant);
        }
    }
}

dev_status_t ctl_suite_build(ctl_suite_t *suite, dev_error_t *err)
{
    *suite = (ctl_suite_t){0};
    ctl_add_memory_cases(suite);
    ctl_add_op_cases(suite);
    ctl_add_queue_cases(suite);
    ctl_add_graph_cases(suite);
    ctl_add_module_cases(suite);
    ctl_add_error_cases(suite);
    return suite->incomplete ? dev_out_of_memory(err) : DEV_OK;
}
