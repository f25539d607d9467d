#include "client/lib/checkpoint/quantized/description.h"

#include "proto/base/array.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#define MAX_EXPRESSION_BYTES 1024
#define MAX_EXPRESSIONS      4096
#define MAX_REPEATS          32 /* in one expression */
#define MAX_GROWTH           8  /* bytes of POSIX's syntax for one of Python's */

static const char *escape_of(char letter)
{
    return letter == 'd' ? "[0-9]" : letter == 'w' ? "[[:alnum:]_]" : NULL;
}

/* From Python's syntax to POSIX's, anchored at the start as re.match() is. False for what that has
 * no word for, and for repeats of groups and counted ones, which can take regcomp() for ever. */
static bool translate(const char *from, char *to)
{
    size_t repeats = 0, depth = 0;
    to = stpcpy(to, "^(");
    for (char last = '('; *from; last = from[-1]) {
        size_t size = 1;
        if (*from == '\\' && escape_of(from[1])) {
            to = stpcpy(to, escape_of(from[1]));
            from += 2;
            continue;
        }
        if (*from == '\\') {
            if (!ispunct((unsigned char)from[1]))
                return false;
            from += !strchr(".[]()*+?{}|^$\\", from[1]);
            size += *from == '\\';
        } else if (*from == '[') {
            size = strcspn(from + 1, "[]\\") + 2;
            if (from[size - 1] != ']')
                return false;
        } else if (*from == '?' && strchr("*+?", last)) { /* lazy, which matches the same names */
            from++;
            continue;
        } else if (strchr("*+?", *from)) {
            if (strchr(*from == '?' ? "(|^$" : "()|^$*+?", last) || ++repeats > MAX_REPEATS)
                return false;
        } else if (*from == '{' || (*from == ')' && depth-- == 0)) {
            return false;
        }
        depth += *from == '(';
        to = mempcpy(to, from, size);
        from += strncmp(from, "(?:", 3) == 0 ? 3 : size;
        if (to[-1] == '(' && *from == '?')
            return false;
    }
    memcpy(to, ")", sizeof ")");
    return true;
}

static dev_status_t add_expression(dev_targets_t *targets, const char *python, dev_error_t *err)
{
    char posix[MAX_GROWTH * MAX_EXPRESSION_BYTES];
    size_t count = targets->expression_count;
    if (!DEV_ARRAY_RESERVE(targets->expressions, targets->expression_capacity, count + 1))
        return dev_out_of_memory(err);
    if (count < MAX_EXPRESSIONS && strlen(python) < MAX_EXPRESSION_BYTES &&
        translate(python, posix) &&
        regcomp(&targets->expressions[count], posix, REG_EXTENDED | REG_NOSUB) == 0)
        targets->expression_count++;
    else
        targets->maybe_any = true;
    return DEV_OK;
}

dev_status_t dev_targets_add(dev_targets_t *targets, const char *target, dev_error_t *err)
{
    if (strncmp(target, "re:", 3) == 0)
        return add_expression(targets, target + 3, err);
    targets->maybe_any |= isupper((unsigned char)*target) && !strchr(target, '.');
    if (!targets->names) {
        targets->names = json_object();
        targets->globs = json_array();
    }
    bool failed = strpbrk(target, "*?[")
                      ? json_array_append_new(targets->globs, json_string(target))
                      : json_object_set(targets->names, target, json_true());
    return failed ? dev_out_of_memory(err) : DEV_OK;
}

dev_match_t dev_targets_match(const dev_targets_t *targets, const char *layer)
{
    if (json_object_get(targets->names, layer))
        return DEV_MATCH_NAME;
    for (size_t i = 0; i < targets->expression_count; i++)
        if (regexec(&targets->expressions[i], layer, 0, NULL, 0) == 0)
            return DEV_MATCH_PATTERN;
    for (size_t i = 0; i < json_array_size(targets->globs); i++)
        if (fnmatch(json_string_value(json_array_get(targets->globs, i)), layer, 0) == 0)
            return DEV_MATCH_PATTERN;
    return targets->maybe_any ? DEV_MATCH_MAYBE : DEV_MATCH_NONE;
}

void dev_targets_clear(dev_targets_t *targets)
{
    for (size_t i = 0; i < targets->expression_count; i++)
        regfree(&targets->expressions[i]);
    free(targets->expressions);
    json_decref(targets->names);
    json_decref(targets->globs);
}
