/* Turns the program's arguments into a command, its words and the values of its options. */
#ifndef DEVCTL_CLI_COMMAND_LINE_H
#define DEVCTL_CLI_COMMAND_LINE_H

#include "client/devctl/cli/command.h"

/* The caller sets the first two fields, and zeroes the rest. */
typedef struct {
    const ctl_command_t *const *commands; /* ends with NULL */
    const ctl_option_t *shared;           /* the options of every command */

    const ctl_command_t *command; /* NULL if none was named in full */
    const char *family;           /* "bench", if the command's first word is a family's */
    char **words;                 /* points into argv */
    size_t word_count;
    bool help, version; /* these two need no command, and leave the other options unread */
} ctl_command_line_t;

/* Sets the variables of `shared` and of the command's own options, and reorders argv. After a
 * failure, which is always DEV_ERR_INVALID, *line says how much of the command was understood. */
dev_status_t ctl_command_line_parse(ctl_command_line_t *line, int argc, char **argv,
                                    dev_error_t *err);

/* In help.c. Prints the page for the line's command, else for its family, else the overview. */
void ctl_help_print(const ctl_command_line_t *line);

#endif
