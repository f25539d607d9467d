#include "client/devctl/cli/command.h"

#include <string.h>

const char *ctl_command_member(const ctl_command_t *command, const char *family)
{
    size_t size = strlen(family);
    bool member = strncmp(command->name, family, size) == 0 && command->name[size] == ' ';
    return member ? command->name + size + 1 : NULL;
}

dev_status_t ctl_command_run(const ctl_command_t *command, ctl_context_t *context, dev_error_t *err)
{
    context->command = command;
    context->report.target = &context->target;
    context->report.sheet = command->sheet;
    context->target.watches_contention = command->sheet && command->sheet->figures;
    return command->run(context, err);
}
