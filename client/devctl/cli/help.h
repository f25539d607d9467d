/* The help, written from the tables of commands and options. */
#ifndef DEVCTL_CLI_HELP_H
#define DEVCTL_CLI_HELP_H

#include "client/devctl/cli/command_line.h"

/* Prints the page for the line's command, else for its family, else the overview. */
void ctl_help_print(const ctl_command_line_t *line);

#endif
