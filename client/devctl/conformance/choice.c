#include "client/devctl/conformance/choice.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/devctl/cli/text.h"
#include "proto/wire/wire.h"

#define MAX_FILE_BYTES (16 * DEV_MIB)
#define SEPARATORS     " \t\r\n\f\v,;|\"'`\x1A"

static dev_status_t choose_one(ctl_ledger_t *ledger, const char *name, size_t size,
                               dev_error_t *err)
{
    dev_text_t pattern = dev_text_printable(name, size);
    bool found = false, begins_one = false, legible = strncmp(pattern.text, name, size) == 0;
    CTL_FOR_EACH_RECORD (record, ledger) {
        if (legible && fnmatch(pattern.text, record->entry->name, FNM_CASEFOLD) == 0)
            found = record->wanted = true;
        begins_one |= strncasecmp(record->entry->name, name, size) == 0;
    }
    if (found)
        return DEV_OK;
    dev_text_t widened = ctl_text("%s*", pattern.text);
    ctl_guess_t guess = {.typed = pattern.text, .best = begins_one ? widened.text : NULL};
    CTL_FOR_EACH_RECORD (record, ledger)
        if (!begins_one)
            ctl_guess_offer(&guess, record->entry->name);
    dev_error_set(err, DEV_ERR_INVALID, "no case matches %s", ctl_text_quoted(pattern.text).text);
    return guess.best ? ctl_guess_append(&guess, err) : dev_error_append(err, "; see --list");
}

typedef struct {
    const char *at, *end;
} piece_t;

/* Takes the next word from the front of `rest`. It is empty if there is none. */
static piece_t next_word(piece_t *rest)
{
    while (rest->at < rest->end && strchr(SEPARATORS, *rest->at))
        rest->at++;
    piece_t word = {rest->at, rest->at};
    while (word.end < rest->end && !strchr(SEPARATORS, *word.end))
        word.end++;
    rest->at = word.end;
    return word;
}

static bool is_word(piece_t word, const char *text)
{
    size_t size = (size_t)(word.end - word.at);
    return size == strlen(text) && strncasecmp(word.at, text, size) == 0;
}

/* An outcome after a name makes the line a row of the summary, as grep would leave it. */
static bool ends_names(piece_t word)
{
    for (ctl_outcome_t outcome = 0; outcome < CTL_OUTCOME_END; outcome++) {
        const char *name = ctl_outcome_name(outcome);
        if (is_word(word, ctl_text("%.*s", (int)strcspn(name, " "), name).text))
            return true;
    }
    return false;
}

static dev_status_t choose_words(ctl_ledger_t *ledger, piece_t rest, size_t *chosen,
                                 dev_error_t *err)
{
    for (size_t here = 0;; here++, ++*chosen) {
        piece_t word = next_word(&rest);
        if (word.at == word.end || *word.at == '#' || (here && ends_names(word)))
            return DEV_OK;
        DEV_TRY(choose_one(ledger, word.at, (size_t)(word.end - word.at), err));
    }
}

dev_status_t ctl_choose_names(ctl_ledger_t *ledger, const char *names, dev_error_t *err)
{
    size_t chosen = 0;
    DEV_TRY(choose_words(ledger, (piece_t){names, names + strlen(names)}, &chosen, err));
    return chosen ? DEV_OK
                  : dev_fail(err, DEV_ERR_INVALID, "%s names no case", ctl_text_quoted(names).text);
}

/* ---- Files ----------------------------------------------------------------------------------- */

/* Names are ASCII, so UTF-16 needs no real conversion. Returns the new size. */
static size_t narrow_utf16(unsigned char *text, size_t size)
{
    bool little = size >= 2 && ((text[0] == 0xFF && text[1] == 0xFE) || (text[0] && !text[1]));
    bool big = size >= 2 && ((text[0] == 0xFE && text[1] == 0xFF) || (!text[0] && text[1]));
    if (!little && !big)
        return size;
    for (size_t i = 0; i < size / 2; i++) {
        unsigned unit = text[2 * i + big] | (unsigned)text[2 * i + little] << 8;
        text[i] = unit == 0xFEFF || unit == 0xA0 ? ' ' : unit < 0x80 ? (unsigned char)unit : 0xFF;
    }
    return size / 2;
}

/* What editors add unseen, or in place of plain quotes, becomes spaces. */
static void blank_typography(char *text)
{
    static const char *const marks[] = {"\uFEFF", "\u00A0", "\u200B", "\u3000", "\uFF0C",
                                        "\u2018", "\u2019", "\u201C", "\u201D"};
    for (size_t i = 0; i < DEV_COUNT(marks); i++)
        for (char *at = text; (at = strstr(at, marks[i]));)
            memset(at, ' ', strlen(marks[i]));
}

/* Takes the next line from the front of `rest`. In a table, a quoted cell may hold line ends. */
static piece_t next_line(piece_t *rest, bool table, size_t *number)
{
    piece_t line = {rest->at, rest->at};
    for (bool quoted = false; line.end < rest->end && (quoted || !strchr("\r\n", *line.end));) {
        *number += *line.end == '\n';
        quoted ^= table && *line.end == '"';
        line.end++;
    }
    rest->at = line.end + (line.end < rest->end) + (strncmp(line.end, "\r\n", 2) == 0);
    ++*number;
    return line;
}

typedef struct {
    char delimiter; /* 0: it is no table */
    size_t column;
} table_t;

/* Empty, at NULL, past the line's last cell. */
static piece_t cell_of(piece_t line, table_t table)
{
    for (size_t column = 0; line.at <= line.end; column++) {
        piece_t cell = {line.at, line.at};
        for (bool quoted = false; cell.end < line.end && (quoted || *cell.end != table.delimiter);)
            quoted ^= *cell.end++ == '"';
        if (column == table.column)
            return cell;
        line.at = cell.end + 1;
    }
    return (piece_t){NULL, NULL};
}

static table_t read_heading(piece_t line)
{
    table_t table = {',', 0};
    piece_t words = line, first = next_word(&words);
    if (first.at == first.end || *first.at == '#')
        return (table_t){0, 0};
    for (const char *other = ";|\t"; *other; other++)
        if (memchr(line.at, *other, (size_t)(line.end - line.at)))
            table.delimiter = *other;
    for (piece_t cell; (cell = cell_of(line, table)).at; table.column++) {
        piece_t word = next_word(&cell), more = next_word(&cell);
        if (is_word(word, "case") && more.at == more.end)
            return table;
    }
    return (table_t){0, 0};
}

static dev_status_t choose_lines(ctl_ledger_t *ledger, piece_t text, dev_error_t *err)
{
    /* Whatever is above a heading is a title. */
    table_t table = {0, 0};
    size_t number = 0, chosen = 0;
    piece_t rest = text;
    while (rest.at < rest.end && !table.delimiter)
        table = read_heading(next_line(&rest, false, &number));
    if (!table.delimiter) {
        rest = text;
        number = 0;
    }
    while (rest.at < rest.end) {
        piece_t line = next_line(&rest, table.delimiter, &number);
        if (*line.at == '#' || read_heading(line).delimiter)
            continue;
        if (choose_words(ledger, table.delimiter ? cell_of(line, table) : line, &chosen, err) !=
            DEV_OK)
            return dev_error_prefix(err, "line %zu: ", number);
    }
    return chosen ? DEV_OK : dev_fail(err, DEV_ERR_INVALID, "it names no case");
}

static dev_status_t choose_from_stream(ctl_ledger_t *ledger, FILE *file, char *text,
                                       dev_error_t *err)
{
    size_t size = fread(text, 1, MAX_FILE_BYTES + 1, file);
    if (ferror(file))
        return dev_fail(err, DEV_ERR_INVALID, "%s", strerror(errno));
    if (size > MAX_FILE_BYTES)
        return dev_fail(err, DEV_ERR_INVALID, "it is larger than %zu MiB",
                        MAX_FILE_BYTES / DEV_MIB);
    size = narrow_utf16((unsigned char *)text, size);
    text[size] = '\0';
    if (strlen(text) < size)
        return dev_fail(err, DEV_ERR_INVALID, "it is not text; save it as plain text or as CSV");
    blank_typography(text);
    return choose_lines(ledger, (piece_t){text, text + size}, err);
}

dev_status_t ctl_choose_from_file(ctl_ledger_t *ledger, const char *path, dev_error_t *err)
{
    char *text = malloc(MAX_FILE_BYTES + 1);
    if (!text)
        return dev_out_of_memory(err);
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    dev_status_t status = file ? choose_from_stream(ledger, file, text, err)
                               : dev_fail(err, DEV_ERR_INVALID, "%s", strerror(errno));
    if (file && file != stdin)
        fclose(file);
    free(text);
    return status == DEV_OK ? DEV_OK
                            : dev_error_prefix(err, "--cases %s: ", ctl_text_quoted(path).text);
}
