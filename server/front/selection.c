#include "server/front/selection.h"

#include <string.h>

#include "server/backends/backend.h"
#include "server/log.h"

static dev_status_t add(selection_t *selection, const char *kind, int ordinal, dev_error_t *err)
{
    device_name_t name;
    snprintf(name.text, sizeof name.text, "%s:%d", kind, ordinal);
    for (size_t i = 0; i < selection->count; i++)
        if (strcmp(selection->names[i].text, name.text) == 0)
            return DEV_OK;
    if (selection->count == MAX_DEVICES)
        return dev_fail(err, DEV_ERR_LIMIT, "one devd serves at most %d devices", MAX_DEVICES);
    selection->names[selection->count++] = name;
    return DEV_OK;
}

dev_status_t selection_make(const options_t *options, selection_t *out_selection, dev_error_t *err)
{
    out_selection->count = 0;
    for (size_t i = 0; i < options->device_count; i++) {
        backend_choice_t choice;
        DEV_TRY(backend_parse_name(options->devices[i], &choice, err));
        DEV_TRY(add(out_selection, choice.backend->kind, DEV_MAX(choice.ordinal, 0), err));
    }
    if (out_selection->count)
        return DEV_OK;
    log_line(LOG_INFO, "serving cpu:0, since this build has no accelerator back end");
    return add(out_selection, "cpu", 0, err);
}
