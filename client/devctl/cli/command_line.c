/* Options may come before the command that defines them, so getopt_long() is given the options of
 * all commands, and reads the arguments twice: for the command's name, then for the values. */
#include "client/devctl/cli/command.h"

#include <assert.h>
#include <ctype.h>
#include <getopt.h>
#include <string.h>

#define MAX_OPTIONS 512
#define WORD        1 /* getopt's code for an argument that is no option */

/* getopt's tables. */
typedef struct {
    struct option longs[MAX_OPTIONS + 1];
    size_t count;
    dev_text_t shorts;
} known_t;

/* A word, or an option with its value. */
typedef struct {
    char *word;
    dev_text_t name; /* as typed */
    const char *value;
} argument_t;

static void add_options(known_t *known, const ctl_option_t *options)
{
    for (const ctl_option_t *option = options; option && option->name; option++) {
        assert(known->count < MAX_OPTIONS);
        known->longs[known->count++] = (struct option){
            option->name + 2, option->value ? required_argument : no_argument, NULL, 0};
        if (option->alias)
            known->shorts =
                ctl_text("%s%c%s", known->shorts.text, option->alias[1], option->value ? ":" : "");
    }
}

/* Set optind to 0 to start. Names are later looked up as typed, which refuses the abbreviations
 * that getopt accepts: a new option could change what one means. */
static bool next_argument(const ctl_command_line_t *line, const known_t *known, int argc,
                          char **argv, bool *only_words, argument_t *out)
{
    int at = DEV_MAX(optind, 1);
    if (at < argc && argv[at][0] == '-' && isdigit((unsigned char)argv[at][1])) {
        *out = (argument_t){.word = argv[at]}; /* a negative number */
        optind = at + 1;
        return true;
    }
    int code = *only_words ? -1 : getopt_long(argc, argv, known->shorts.text, known->longs, NULL);
    *only_words = code == -1;
    *out = (argument_t){0};
    if (code == -1 || code == WORD)
        return (out->word = code == WORD ? optarg : optind < argc ? argv[optind++] : NULL);

    /* -dcpu:0 is a short option with its value, but -device is a long one that lacks a dash. */
    const char *typed = argv[at], *equals = strchr(typed, '=');
    bool is_short = code && code != '?' && code != ':' &&
                    !ctl_option_find(line->shared, ctl_text("-%s", typed).text);
    out->name = is_short ? ctl_text("-%c", code) : dev_text_printable(typed, strcspn(typed, "="));
    out->value = code == '?' && equals ? equals + 1 : optarg;
    if (optarg && optarg == argv[at + 1] && strncmp(optarg, "--", 2) == 0) {
        out->value = NULL; /* that is the next option */
        optind--;
    }
    return true;
}

/* The first command that has the option, or NULL. */
static const ctl_command_t *owner_of(const ctl_command_line_t *line, const char *name)
{
    const ctl_command_t *const *each = line->commands;
    while (*each && !ctl_option_find((*each)->options, name))
        each++;
    return *each;
}

static dev_status_t refuse_option(const ctl_command_line_t *line, const char *name,
                                  dev_error_t *err)
{
    ctl_guess_t guess = {.typed = name};
    for (const ctl_command_t *const *each = line->commands; *each; each++) {
        if (line->command && *each != line->command)
            continue;
        for (const ctl_option_t *option = (*each)->options; option && option->name; option++)
            ctl_guess_offer(&guess, option->name);
    }
    for (const ctl_option_t *option = line->shared; option->name; option++)
        ctl_guess_offer(&guess, option->name);

    const ctl_command_t *owner = owner_of(line, name);
    if (owner && line->command)
        dev_error_set(err, DEV_ERR_INVALID, "%s is an option of \"%s\", not of \"%s\"", name,
                      owner->name, line->command->name);
    else
        dev_error_set(err, DEV_ERR_INVALID, "there is no option %s", name);
    return ctl_guess_append(&guess, err);
}

/* `word` is NULL if the name stopped short. */
static dev_status_t refuse_command(const ctl_command_line_t *line, const char *word,
                                   dev_error_t *err)
{
    const char *family = line->family;
    ctl_guess_t guess = {.typed = word ? word : ""};
    const char *members[64];
    size_t count = 0;
    for (const ctl_command_t *const *each = line->commands; *each; each++) {
        const char *name = family ? ctl_command_member(*each, family) : (*each)->name;
        if (name && count < DEV_COUNT(members)) {
            members[count++] = name;
            ctl_guess_offer(&guess, name);
        }
    }
    if (!word && !family)
        return dev_fail(err, DEV_ERR_INVALID, "no command was given");
    if (!word)
        return dev_fail(err, DEV_ERR_INVALID, "\"%s\" needs one of %s", family,
                        ctl_text_list(members, count).text);
    dev_error_set(err, DEV_ERR_INVALID, "there is no command %s",
                  ctl_text_quoted(family ? ctl_text("%s %s", family, word).text : word).text);
    if (guess.best)
        return dev_error_append(err, "; did you mean \"%s%s%s\"?", family ? family : "",
                                family ? " " : "", guess.best);

    /* A mistyped family is far from each of its commands' full names, so try first words alone. */
    for (size_t i = 0; !family && i < count; i++) {
        dev_text_t first = dev_text_printable(members[i], strcspn(members[i], " "));
        ctl_guess_offer(&guess, first.text);
        if (guess.best)
            return ctl_guess_append(&guess, err);
    }
    return DEV_ERR_INVALID;
}

/* Takes the next word of the command's name. */
static dev_status_t name_command(ctl_command_line_t *line, const char *word, dev_error_t *err)
{
    const char *family = line->family;
    if (!family && strcmp(word, "help") == 0) {
        line->help = true;
        return DEV_OK;
    }
    for (const ctl_command_t *const *each = line->commands; *each; each++) {
        const char *name = family ? ctl_command_member(*each, family) : (*each)->name;
        if (name && strcmp(name, word) == 0)
            line->command = *each;
        else if (!family && ctl_command_member(*each, word))
            line->family = word;
    }
    return line->command || line->family != family ? DEV_OK : refuse_command(line, word, err);
}

/* The first reading. */
static dev_status_t find_command(ctl_command_line_t *line, const argument_t *argument,
                                 dev_error_t *err)
{
    if (argument->word)
        return line->command ? DEV_OK : name_command(line, argument->word, err);
    const ctl_option_t *shared = ctl_option_find(line->shared, argument->name.text);
    line->help |= shared && shared->flag == &line->help;
    line->version |= shared && shared->flag == &line->version;
    /* Whether the next word is an unknown option's value cannot be known. */
    return shared || line->command || owner_of(line, argument->name.text)
               ? DEV_OK
               : refuse_option(line, argument->name.text, err);
}

/* The second, after the words of the command's name. */
static dev_status_t apply(ctl_command_line_t *line, const argument_t *argument, dev_error_t *err)
{
    if (!argument->word) {
        const ctl_option_t *option = ctl_option_find(line->shared, argument->name.text);
        option = option ? option : ctl_option_find(line->command->options, argument->name.text);
        return option ? ctl_option_set(option, argument->value, err)
                      : refuse_option(line, argument->name.text, err);
    }
    if (!line->command->arguments)
        return dev_fail(err, DEV_ERR_INVALID, "\"%s\" takes only options, but was given %s",
                        line->command->name, ctl_text_quoted(argument->word).text);
    line->words[line->word_count++] = argument->word;
    return DEV_OK;
}

dev_status_t ctl_command_line_parse(ctl_command_line_t *line, int argc, char **argv,
                                    dev_error_t *err)
{
    known_t known = {.shorts = {"-:"}}; /* in the order given, and with no messages */
    add_options(&known, line->shared);
    for (const ctl_command_t *const *each = line->commands; *each; each++)
        add_options(&known, (*each)->options);

    argument_t argument;
    size_t name_words = 0;
    optind = 0;
    for (bool only_words = false;
         next_argument(line, &known, argc, argv, &only_words, &argument);) {
        name_words += argument.word && !line->command;
        DEV_TRY(find_command(line, &argument, err));
    }
    if (line->help || line->version)
        return DEV_OK;
    if (!line->command)
        return refuse_command(line, NULL, err);

    line->words = argv + 1;
    optind = 0;
    for (bool only_words = false;
         next_argument(line, &known, argc, argv, &only_words, &argument);) {
        if (argument.word && name_words > 0)
            name_words--;
        else
            DEV_TRY(apply(line, &argument, err));
    }
    return DEV_OK;
}
