#include "client/devctl/commands/module/published.h"

#include <string.h>

#include "proto/base/units.h"
#include "proto/wire/manifest.h"

dev_status_t ctl_module_arguments(const ctl_context_t *context, size_t count, dev_error_t *err)
{
    const ctl_command_t *command = context->command;
    if (context->word_count != count)
        return dev_fail(err, DEV_ERR_INVALID, "\"%s\" takes %s, but was given %s", command->name,
                        command->arguments, ctl_text_count(context->word_count, "argument").text);
    for (size_t i = 0; i < count; i++)
        if (!*context->words[i])
            return dev_fail(err, DEV_ERR_INVALID, "\"%s\" takes %s, but argument %zu is empty",
                            command->name, command->arguments, i + 1);
    return dev_module_name_check(context->words[0], strlen(context->words[0]), err);
}

dev_status_t ctl_module_list(ctl_target_t *target, const dev_module_info_t *const **out_modules,
                             dev_error_t *err)
{
    DEV_TRY(ctl_target_node(target, err));
    return ctl_call(dev_node_modules(target->node, out_modules), err);
}

static dev_text_t devices_of(const dev_module_info_t *const *modules, const char *name)
{
    const char *devices[16];
    size_t count = 0;
    for (; *modules && count < DEV_COUNT(devices); modules++)
        if (strcmp((*modules)->name, name) == 0)
            devices[count++] = (*modules)->device;
    return ctl_text_list(devices, count);
}

static dev_status_t refuse_name(const dev_module_info_t *const *modules, const char *name,
                                const char *device, dev_error_t *err)
{
    dev_text_t elsewhere = devices_of(modules, name);
    if (*elsewhere.text)
        return dev_fail(err, DEV_ERR_NOT_FOUND, "module %s is not on %s: give -d %s",
                        ctl_text_quoted(name).text, device, elsewhere.text);
    ctl_guess_t guess = {.typed = name};
    for (; *modules; modules++)
        ctl_guess_offer(&guess, (*modules)->name);
    dev_error_set(err, DEV_ERR_NOT_FOUND, "there is no module %s", ctl_text_quoted(name).text);
    return guess.best ? ctl_guess_append(&guess, err)
                      : dev_error_append(err, ": \"devctl module list\" gives their names");
}

dev_status_t ctl_module_find(ctl_target_t *target, const char *name, const char *device,
                             const char *destination, const dev_module_info_t **out_info,
                             dev_error_t *err)
{
    const dev_module_info_t *const *modules, *found = NULL, *arrived = NULL;
    DEV_TRY(ctl_module_list(target, &modules, err));
    for (size_t i = 0; modules[i]; i++) {
        if (strcmp(modules[i]->name, name) != 0)
            continue;
        if (destination && strcmp(modules[i]->device, destination) == 0) {
            arrived = modules[i];
            continue;
        }
        if (!dev_device_matches(modules[i]->device, device))
            continue;
        if (found)
            return dev_fail(err, DEV_ERR_INVALID, "module %s is on several devices: give -d %s",
                            ctl_text_quoted(name).text, devices_of(modules, name).text);
        found = modules[i];
    }
    if (!found && !arrived) {
        refuse_name(modules, name, device, err);
        return DEV_ERR_NOT_FOUND;
    }
    *out_info = found ? found : arrived;
    return DEV_OK;
}

void ctl_module_aim(ctl_target_t *target, const dev_module_info_t *info)
{
    static dev_text_t device; /* outlives the list */
    device = ctl_text("%s", info->device);
    target->device = device.text;
}

dev_status_t ctl_module_check_owner(ctl_target_t *target, const char *name, const char *verb,
                                    dev_error_t *err)
{
    const dev_module_info_t *const *modules;
    DEV_TRY(ctl_module_list(target, &modules, err));
    while (*modules && strcmp((*modules)->name, name) != 0)
        modules++;
    const dev_module_info_t *info = *modules;
    if (!info)
        return DEV_OK;
    const dev_node_info_t *node;
    CTL_TRY(dev_node_info(target->node, &node), err);
    if (node->admin || strcmp(node->user, info->owner) == 0)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_DENIED,
                    "module %s on %s belongs to %s, and you are %s: only its owner or an admin "
                    "may %s it",
                    ctl_text_quoted(info->name).text, info->device, info->owner, node->user, verb);
}

json_t *ctl_module_json(const dev_module_info_t *info)
{
    return json_pack("{so so so so so so sI sI sI so}", "name", ctl_json_text(info->name), "device",
                     ctl_json_text(info->device), "owner", ctl_json_text(info->owner), "state",
                     ctl_json_text(info->state), "durability", ctl_json_text(info->durability),
                     "detail", ctl_json_text(info->detail), "tensors", (json_int_t)info->tensors,
                     "bytes", (json_int_t)info->bytes, "sessions", (json_int_t)info->sessions,
                     "users", ctl_json_names(info->users));
}

dev_text_t ctl_module_size_text(const dev_module_info_t *info)
{
    return ctl_text("%s, %s", ctl_text_count(info->tensors, "tensor").text,
                    dev_size_text(info->bytes).text);
}

void ctl_module_say_detail(ctl_report_t *report, const dev_module_info_t *info)
{
    if (*info->detail)
        ctl_report_say(report, "%s on %s %s: %s", info->name, info->device,
                       strcmp(info->state, "failed") == 0 ? "failed" : "is volatile", info->detail);
}

static void on_progress(void *context, const dev_progress_t *progress)
{
    ctl_transfer_t *transfer = context;
    transfer->latest = *progress;
    ctl_bar_update(&transfer->bar, progress->bytes_done, progress->bytes);
}

dev_load_options_t ctl_transfer_options(ctl_transfer_t *transfer, const char *verb)
{
    *transfer = (ctl_transfer_t){.bar.verb = verb};
    return (dev_load_options_t){
        .size = sizeof(dev_load_options_t), .progress = on_progress, .context = transfer};
}
