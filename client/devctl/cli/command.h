/* A command is one file that defines a ctl_command_t, and one row of COMMANDS in main.c. */
#ifndef DEVCTL_CLI_COMMAND_H
#define DEVCTL_CLI_COMMAND_H

#include "client/devctl/cli/option.h"
#include "client/devctl/cli/report.h"

typedef struct ctl_command ctl_command_t;

/* What a command runs with. */
typedef struct {
    const ctl_command_t *command;
    ctl_target_t target;
    ctl_report_t report;
    char **words; /* the arguments after the command's name that are not options */
    size_t word_count;
} ctl_context_t;

struct ctl_command {
    const char *name;      /* one word, or a family and a word: "bench copy" */
    const char *arguments; /* for the usage line; NULL if it takes none */
    const char *summary;   /* one line */
    const char *details;   /* whole lines, or NULL */
    const char *examples;  /* whole lines */
    const ctl_option_t *options;
    const ctl_sheet_t *sheet; /* NULL if it has none */

    /* DEV_ERR_INVALID means bad usage and exits 2, so check the arguments before connecting. Any
     * other failure exits 1. The caller prints the report's rows, then the error, and closes what
     * the target opened. */
    dev_status_t (*run)(ctl_context_t *context, dev_error_t *err);
};

/* Runs it on the context's one target. */
dev_status_t ctl_command_run(const ctl_command_t *command, ctl_context_t *context,
                             dev_error_t *err);

/* The command's second word if `family` is its first, else NULL. */
const char *ctl_command_member(const ctl_command_t *command, const char *family);

/* In command_line.c. Turns the program's arguments into a command, its words and the values of its
 * options. */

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
