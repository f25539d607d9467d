/* What the `module` commands share: finding a published module, and describing it. */
#ifndef DEVCTL_COMMANDS_MODULE_PUBLISHED_H
#define DEVCTL_COMMANDS_MODULE_PUBLISHED_H

#include "client/devctl/cli/command.h"

/* Checks that there are `count` arguments, none empty, and that the first can name a module. */
dev_status_t ctl_module_arguments(const ctl_context_t *context, size_t count, dev_error_t *err);

/* The node's modules. They are valid until the next call here that lists or finds. */
dev_status_t ctl_module_list(ctl_target_t *target, const dev_module_info_t *const **out_modules,
                             dev_error_t *err);

/* The one module of that name on `device`, which may be a kind, or NULL for any. None is
 * DEV_ERR_NOT_FOUND, and several are DEV_ERR_INVALID. For a move, `destination` is the device whose
 * module is given only if no other is found, as when the move is over; else NULL. */
dev_status_t ctl_module_find(ctl_target_t *target, const char *name, const char *device,
                             const char *destination, const dev_module_info_t **out_info,
                             dev_error_t *err);

/* Makes the module's device the target's, for the sessions that are opened from now on. */
void ctl_module_aim(ctl_target_t *target, const dev_module_info_t *info);

/* Fails now, and not after the bytes have moved, if the daemon would refuse to `verb` that name,
 * which has one owner on all the devices. It lists the modules. */
dev_status_t ctl_module_check_owner(ctl_target_t *target, const char *name, const char *verb,
                                    dev_error_t *err);

json_t *ctl_module_json(const dev_module_info_t *info);

/* "76 tensors, 312 MiB" */
dev_text_t ctl_module_size_text(const dev_module_info_t *info);

/* Says why it is volatile or has failed, if it is or has. */
void ctl_module_say_detail(ctl_report_t *report, const dev_module_info_t *info);

/* Draws the bar of a load or a save, and keeps the latest figures. */
typedef struct {
    ctl_bar_t bar;
    dev_progress_t latest;
} ctl_transfer_t;

dev_load_options_t ctl_transfer_options(ctl_transfer_t *transfer, const char *verb);

#endif
