#include "server/backends/backend.h"

#include <stdio.h>
#include <string.h>

#include "proto/base/units.h"

void backend_kernel_set_ops(backend_kernel_t *kernel, uint32_t ops)
{
    kernel->ops[0] = '\0';
    for (unsigned code = DEV_OP_FIRST; code < DEV_OP_END; code++) {
        size_t used = strlen(kernel->ops);
        if (ops >> code & 1)
            snprintf(kernel->ops + used, sizeof kernel->ops - used, "%s%s", used ? "," : "",
                     dev_op_info(code)->name);
    }
}

dev_status_t backend_parse_name(const char *name, backend_choice_t *out_choice, dev_error_t *err)
{
    size_t size = strcspn(name, ":");
    for (const backend_t *const *backend = backend_list; *backend; backend++) {
        if (strlen((*backend)->kind) != size || strncmp(name, (*backend)->kind, size) != 0)
            continue;
        int64_t ordinal = -1;
        if (name[size])
            DEV_TRY(dev_parse_integer("a device's number", name + size + 1, 0, BACKEND_MAX_ORDINAL,
                                      &ordinal, err));
        *out_choice = (backend_choice_t){*backend, (int)ordinal};
        return DEV_OK;
    }
    dev_error_set(err, DEV_ERR_NO_DEVICE, "\"%s\" is no kind of device that this build has:",
                  dev_text_printable(name, size).text);
    for (const backend_t *const *backend = backend_list; *backend; backend++)
        dev_error_append(err, "%s %s", backend == backend_list ? "" : ",", (*backend)->kind);
    return DEV_ERR_NO_DEVICE;
}
