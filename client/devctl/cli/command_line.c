/* Options may come before the command that defines them, so the arguments are read twice: first for
 * the command's name, then for the values. */
#include "client/devctl/cli/command_line.h"

#include <ctype.h>
#include <string.h>

#include "client/devctl/cli/text.h"

typedef struct {
    char **next; /* the rest of argv */
    const ctl_option_t *shared;
    bool only_words; /* "--" has gone by */
} scanner_t;

/* A word, or an option with its value. */
typedef struct {
    char *word;
    dev_text_t name;
    const char *value;
    const ctl_option_t *option; /* NULL if no command has it */
    const ctl_command_t *owner; /* whose it is, if neither shared nor the given command's */
} token_t;

static void find_option(token_t *token, const ctl_option_t *shared, const ctl_command_t *command)
{
    token->option = ctl_option_find(shared, token->name.text);
    if (!token->option && command)
        token->option = ctl_option_find(command->options, token->name.text);
    for (const ctl_command_t *const *other = ctl_commands; !token->option && *other; other++) {
        token->option = ctl_option_find((*other)->options, token->name.text);
        token->owner = token->option ? *other : NULL;
    }
}

static bool next_token(scanner_t *scanner, const ctl_command_t *command, token_t *token)
{
    if (*scanner->next && !scanner->only_words && strcmp(*scanner->next, "--") == 0) {
        scanner->only_words = true;
        scanner->next++;
    }
    if (!*scanner->next)
        return false;
    char *argument = *scanner->next++;
    *token = (token_t){0};
    if (scanner->only_words || argument[0] != '-' || !argument[1] ||
        isdigit((unsigned char)argument[1])) {
        token->word = argument;
        return true;
    }

    size_t size = strcspn(argument, "=");
    const ctl_option_t *letter = ctl_option_find(scanner->shared, ctl_text("%.2s", argument).text);
    if (letter && letter->value &&
        !ctl_option_find(scanner->shared, ctl_text("-%s", argument).text))
        size = 2; /* -dcpu:0, but not a long option that lacks a dash */
    token->name = dev_text_printable(argument, size);
    find_option(token, scanner->shared, command);
    if (argument[size])
        token->value = argument + size + (argument[size] == '=');
    else if (token->option && token->option->value && *scanner->next &&
             strncmp(*scanner->next, "--", 2) != 0)
        token->value = *scanner->next++;
    return true;
}

static bool is_named(const token_t *token, const char *name)
{
    return token->option && strcmp(token->option->name, name) == 0;
}

static dev_status_t refuse_option(const token_t *token, const ctl_option_t *shared,
                                  const ctl_command_t *command, dev_error_t *err)
{
    ctl_guess_t guess = {.typed = token->name.text};
    for (const ctl_command_t *const *each = ctl_commands; *each; each++) {
        if (command && *each != command)
            continue;
        for (const ctl_option_t *option = (*each)->options; option && option->name; option++)
            ctl_guess_offer(&guess, option->name);
    }
    for (const ctl_option_t *option = shared; option->name; option++)
        ctl_guess_offer(&guess, option->name);

    if (token->owner && command)
        dev_error_set(err, DEV_ERR_INVALID, "%s is an option of \"%s\", not of \"%s\"",
                      token->name.text, token->owner->name, command->name);
    else
        dev_error_set(err, DEV_ERR_INVALID, "there is no option %s", token->name.text);
    return ctl_guess_append(&guess, err);
}

/* `word` is NULL if the name stopped short. */
static dev_status_t refuse_command(const char *family, const char *word, dev_error_t *err)
{
    ctl_guess_t guess = {.typed = word ? word : ""};
    const char *members[32];
    size_t count = 0;
    for (const ctl_command_t *const *each = ctl_commands; *each; each++) {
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

static bool is_family(const char *word)
{
    for (const ctl_command_t *const *each = ctl_commands; *each; each++)
        if (ctl_command_member(*each, word))
            return true;
    return false;
}

static dev_status_t name_command(ctl_command_line_t *line, const char *word, dev_error_t *err)
{
    dev_text_t name = line->family ? ctl_text("%s %s", line->family, word) : ctl_text("%s", word);
    line->command = ctl_command_find(name.text);
    return line->command ? DEV_OK : refuse_command(line->family, word, err);
}

/* Also counts the words that spell the command's name. */
static dev_status_t find_command(ctl_command_line_t *line, scanner_t scanner,
                                 size_t *out_name_words, dev_error_t *err)
{
    for (token_t token; next_token(&scanner, line->command, &token);) {
        if (!token.word) {
            line->help |= is_named(&token, "--help");
            line->version |= is_named(&token, "--version");
            /* Whether the next word is this option's value cannot be known. */
            if (!token.option && !line->command)
                return refuse_option(&token, scanner.shared, NULL, err);
        } else if (!line->command) {
            const char *family = line->family;
            ++*out_name_words;
            if (!family && strcmp(token.word, "help") == 0)
                line->help = true;
            else if (!family && is_family(token.word))
                line->family = token.word;
            else
                DEV_TRY(name_command(line, token.word, err));
        }
    }
    if (!line->command && !line->help && !line->version)
        return refuse_command(line->family, NULL, err);
    return DEV_OK;
}

dev_status_t ctl_command_line_parse(ctl_command_line_t *line, int argc, char **argv,
                                    const ctl_option_t *shared, dev_error_t *err)
{
    scanner_t scanner = {.next = argv + (argc > 0), .shared = shared};
    size_t name_words = 0;
    *line = (ctl_command_line_t){.words = scanner.next};
    DEV_TRY(find_command(line, scanner, &name_words, err));
    if (line->help || line->version || !line->command)
        return DEV_OK;

    for (token_t token; next_token(&scanner, line->command, &token);) {
        if (!token.word) {
            if (!token.option || token.owner)
                return refuse_option(&token, shared, line->command, err);
            DEV_TRY(ctl_option_set(token.option, token.value, err));
        } else if (name_words > 0) {
            name_words--;
        } else if (line->command->arguments) {
            line->words[line->word_count++] = token.word;
        } else {
            return dev_fail(err, DEV_ERR_INVALID, "\"%s\" takes only options, but was given %s",
                            line->command->name, ctl_text_quoted(token.word).text);
        }
    }
    return DEV_OK;
}
