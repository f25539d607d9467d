/* devctl kernels */
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/file.h"

static const ctl_column_t columns[] = {
    {"backend", "back end", CTL_CELL_TEXT},
    {"arch", "arch", CTL_CELL_TEXT},
    {"name", "name", CTL_CELL_TEXT},
    {"origin", "origin", CTL_CELL_TEXT},
    {"state", "state", CTL_CELL_TEXT},
    {"ops", "ops", CTL_CELL_NAMES},
    {0},
};

static json_t *describe(const dev_kernel_info_t *kernel)
{
    json_t *result =
        json_pack("{so so so so so}", "backend", ctl_json_text(kernel->backend), "arch",
                  ctl_json_text(kernel->arch), "name", ctl_json_text(kernel->name), "ops",
                  ctl_json_names(kernel->ops), "origin", ctl_json_text(kernel->origin));
    if (!kernel->number && !*kernel->why_off)
        return result;
    return ctl_json_merge(result, json_pack("{ss so}", "state", *kernel->why_off ? "off" : "on",
                                            "why_off", ctl_json_text(kernel->why_off)));
}

/* A NULL `origin` is any. */
static dev_status_t list(ctl_context_t *context, const char *device, const char *origin,
                         dev_error_t *err)
{
    const dev_kernel_info_t *const *kernels;
    DEV_TRY(ctl_target_kernels(&context->target, device, &kernels, err));
    for (size_t i = 0; kernels[i]; i++)
        if (!origin || strcmp(kernels[i]->origin, origin) == 0)
            DEV_TRY(ctl_report_add(&context->report, columns, describe(kernels[i]), err));
    if (!kernels[0])
        ctl_report_say(&context->report, "the device has no kernels to choose between");
    for (size_t i = 0; kernels[i] && !origin; i++)
        if (*kernels[i]->why_off)
            ctl_report_say(&context->report, "%s is off: %s", kernels[i]->name,
                           kernels[i]->why_off);
    return DEV_OK;
}

static dev_status_t add(ctl_context_t *context, const char *path, dev_error_t *err)
{
    void *bundle;
    size_t size;
    DEV_TRY(ctl_file_load(path, DEV_MAX_BUNDLE_BYTES, &bundle, &size, err));
    dev_status_t status = ctl_target_session(&context->target, err);
    dev_session_t *session = context->target.session;
    ctl_progress("checking the kernels on the device");
    if (status == DEV_OK)
        status = ctl_call(dev_session_add_kernels(session, bundle, size), err);
    free(bundle);
    if (status == DEV_OK)
        return list(context, dev_session_device(session)->name, "sent", err);
    /* A malformed bundle is a failure, not bad usage. */
    if (status == DEV_ERR_INVALID && session)
        err->status = DEV_ERR_UNSUPPORTED;
    return dev_error_prefix(err, "cannot add %s: ", ctl_text_quoted(path).text);
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    if (context->word_count == 0)
        return list(context, context->target.device, NULL, err);
    if (context->word_count != 2 || strcmp(context->words[0], "add") != 0)
        return dev_fail(err, DEV_ERR_INVALID, "kernels takes no arguments, or add and one FILE");
    return add(context, context->words[1], err);
}

const ctl_command_t ctl_kernels_command = {
    .name = "kernels",
    .arguments = "[add FILE]",
    .summary = "List the node's kernels, or send it a bundle",
    .details = "It lists what devd has for every back end, even where there is no such device.\n"
               "With -d, it lists that device's kernels, and says why any is off.\n"
               "\"add\" sends a GPU kernel bundle to a devd that has --allow-sent-kernels. If\n"
               "all its kernels pass their checks on the device, they are the first choice\n"
               "there until another bundle is sent or the worker restarts.\n",
    .examples = "devctl --local kernels\n"
                "devctl -e node7 -d hip:0 kernels\n"
                "devctl -e node7 -d hip:0 kernels add gfx936.kernels\n",
    .run = run,
};
