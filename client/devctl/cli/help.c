/* The help, written from the tables of commands and options. */
#include "client/devctl/cli/command.h"

#include <stdio.h>
#include <string.h>

#include "proto/base/lines.h"

enum { TERM_WIDTH = 24, PAGE_WIDTH = 80 };

static const char overview_examples[] =
    "devctl --local bench matmul           a verified benchmark, with no setup\n"
    "devctl -e node7 info                  what a node has\n"
    "devctl -e node7 -d hip:1 bench matmul --m 1 --n 8192 --k 8192 --json\n"
    "devctl recipe                         list the Ascend recipes\n";

/* A term, and its meaning wrapped in a column beside it. */
static void print_entry(const char *term, const char *meaning)
{
    int column = printf("  %-*s", TERM_WIDTH, term);
    dev_lines_print_wrapped(stdout, column, 2 + TERM_WIDTH, PAGE_WIDTH, meaning);
}

static void print_options(const char *title, const ctl_option_t *options)
{
    uint64_t dtypes = 0;
    if (options)
        printf("\n%s:\n", title);
    for (const ctl_option_t *option = options; option && option->name; option++) {
        dev_text_t choices = ctl_option_choices(option);
        dev_text_t term = ctl_text("%s %s", option->name, option->value ? option->value : "");
        if (option->alias)
            term = ctl_text("%s, %s", option->alias, term.text);
        print_entry(term.text,
                    ctl_text("%s%s%s", option->help, *choices.text ? ": " : "", choices.text).text);
        dtypes |= option->dtypes;
    }
    if (dtypes & DEV_FAMILY_TYPES)
        printf("\nA quantised type may also be spelled out, with its group and its scales:\n%s\n",
               CTL_OTHER_TYPES);
}

static void print_examples(const char *lines)
{
    printf("\nExamples:\n");
    while (*lines) {
        int size = (int)strcspn(lines, "\n");
        printf("  %.*s\n", size, lines);
        lines += size + (lines[size] == '\n');
    }
}

static void print_command(const ctl_command_t *command, const ctl_option_t *shared)
{
    printf("Usage: devctl %s%s%s [OPTION]...\n\n%s.\n", command->name,
           command->arguments ? " " : "", command->arguments ? command->arguments : "",
           command->summary);
    if (command->details)
        printf("\n%s", command->details);
    print_options("Options", command->options);
    print_options("Options of every command", shared);
    print_examples(command->examples);
}

void ctl_help_print(const ctl_command_line_t *line)
{
    if (line->command) {
        print_command(line->command, line->shared);
        return;
    }
    dev_text_t family = ctl_text("%s%s", line->family ? line->family : "", line->family ? " " : "");
    printf("Usage: devctl %sCOMMAND [OPTION]...\n\n"
           "Inspect, measure and use the accelerators of a node that runs devd.\n\nCommands:\n",
           family.text);
    for (const ctl_command_t *const *each = line->commands; *each; each++)
        if (!line->family || ctl_command_member(*each, line->family))
            print_entry((*each)->name, (*each)->summary);
    print_options("Options, before or after the command", line->shared);
    print_examples(overview_examples);
    printf("\n\"devctl %sCOMMAND --help\" gives a command's own options and examples.\n"
           "Exit status: 0 done, 1 failed (a wrong result too), 2 bad usage.\n",
           family.text);
}
