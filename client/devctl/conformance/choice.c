#include "client/devctl/conformance/run_log.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "client/devctl/cli/output/text.h"
#include "proto/base/lines.h"

#define SEPARATORS ", \t\r\n"

static dev_status_t choose_one(ctl_run_log_t *run_log, const char *name, size_t size,
                               dev_error_t *err)
{
    dev_text_t pattern = dev_text_printable(name, size);
    bool found = false, begins_one = false, legible = strncmp(pattern.text, name, size) == 0;
    CTL_FOR_EACH_CASE (record, run_log) {
        if (legible && fnmatch(pattern.text, record->entry->name, FNM_CASEFOLD) == 0)
            found = record->wanted = true;
        begins_one |= strncasecmp(record->entry->name, name, size) == 0;
    }
    if (found)
        return DEV_OK;
    dev_text_t widened = ctl_text("%s*", pattern.text);
    ctl_guess_t guess = {.typed = pattern.text, .best = begins_one ? widened.text : NULL};
    CTL_FOR_EACH_CASE (record, run_log)
        if (!begins_one)
            ctl_guess_offer(&guess, record->entry->name);
    dev_error_set(err, DEV_ERR_INVALID, "no case matches %s", ctl_text_quoted(pattern.text).text);
    return guess.best ? ctl_guess_append(&guess, err) : dev_error_append(err, "; see --list");
}

dev_status_t ctl_choose_names(ctl_run_log_t *run_log, const char *names, dev_error_t *err)
{
    const char *name = names + strspn(names, SEPARATORS);
    if (!*name)
        return dev_fail(err, DEV_ERR_INVALID, "%s names no case", ctl_text_quoted(names).text);
    for (size_t size; *name; name += size + strspn(name + size, SEPARATORS)) {
        size = strcspn(name, SEPARATORS);
        DEV_TRY(choose_one(run_log, name, size, err));
    }
    return DEV_OK;
}

static dev_status_t choose_lines(ctl_run_log_t *run_log, dev_lines_t *lines, dev_error_t *err)
{
    size_t count = 0;
    for (char *line; (line = dev_lines_next(lines));) {
        const char *name = dev_lines_trim(strsep(&line, "#"));
        if (!*name)
            continue;
        count++;
        if (strpbrk(name, SEPARATORS ";\"'"))
            dev_error_set(err, DEV_ERR_INVALID,
                          "%s is not one name: give one a line, with no quotes or other columns",
                          ctl_text_quoted(name).text);
        else if (choose_one(run_log, name, strlen(name), err) == DEV_OK)
            continue;
        return dev_lines_blame(lines, err);
    }
    return count ? DEV_OK : dev_fail(err, DEV_ERR_INVALID, "%s names no case", lines->path);
}

dev_status_t ctl_choose_from_file(ctl_run_log_t *run_log, const char *path, dev_error_t *err)
{
    dev_lines_t lines;
    if (dev_lines_open(&lines, strcmp(path, "-") == 0 ? NULL : path, err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    dev_status_t status = choose_lines(run_log, &lines, err);
    dev_lines_close(&lines);
    return status;
}
