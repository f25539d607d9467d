#include "client/devctl/conformance/case.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "client/devctl/cli/output/text.h"
#include "proto/base/array.h"

/* The family that a device is likeliest to lack, or a product's two. */
static dev_text_t type_of(const ctl_test_case_t *entry)
{
    const dev_op_t *op = &entry->op;
    dev_dtype_t a = DEV_FAMILY(op->in[DEV_IN_A].layout.dtype);
    dev_dtype_t b = DEV_FAMILY(op->in[DEV_IN_B].layout.dtype);
    dev_dtype_t out = DEV_FAMILY(op->out.layout.dtype);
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
    snprintf(entry.name, sizeof entry.name, "%s.%s.%s", entry.family, types, variant);
    snprintf(entry.type, sizeof entry.type, "%.*s", (int)sizeof entry.type - 1,
             type_of(&entry).text);
    suite->cases[suite->count++] = entry;
}

static void add_scripts(ctl_suite_t *suite, const ctl_script_t *scripts)
{
    for (const ctl_script_t *script = scripts; script->run; script++) {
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
    add_scripts(suite, ctl_memory_scripts);
    ctl_add_op_cases(suite);
    add_scripts(suite, ctl_queue_scripts);
    add_scripts(suite, ctl_graph_scripts);
    add_scripts(suite, ctl_module_scripts);
    add_scripts(suite, ctl_error_scripts);
    ctl_add_refusal_cases(suite);
    return suite->incomplete ? dev_out_of_memory(err) : DEV_OK;
}

const char *ctl_outcome_name(ctl_outcome_t outcome)
{
    static const char *const names[CTL_OUTCOME_END] = {
        "not run", "passed", "unsupported", "failed", "crashed", "timed out",
    };
    return names[outcome];
}

void ctl_result_note(ctl_result_t *result, const char *format, ...)
{
    char clause[sizeof result->message];
    va_list args;
    va_start(args, format);
    vsnprintf(clause, sizeof clause, format, args);
    va_end(args);
    size_t used = strlen(result->message);
    if (snprintf(result->message + used, sizeof result->message - used, "%s%s", used ? "; " : "",
                 clause) > 0)
        dev_text_sanitize(result->message);
}

bool ctl_names_have(const char *names, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = names; length && (at = strstr(at, name)); at++)
        if ((at == names || at[-1] == ',') &&
            (!at[length] || (at[length] == ',' && at[length + 1] != ' ')))
            return true;
    return false;
}

void ctl_result_add_kernel(ctl_result_t *result, const char *name)
{
    size_t length = strlen(result->kernel);
    if (!ctl_names_have(result->kernel, name))
        snprintf(result->kernel + length, sizeof result->kernel - length, "%s%s", length ? "," : "",
                 name);
}
