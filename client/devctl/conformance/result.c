#include "client/devctl/conformance/case.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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
        if ((at == names || at[-1] == ',') && (at[length] == ',' || !at[length]))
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
