#include "client/devctl/recipe/generated.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "client/devctl/text.h"
#include "proto/file_path.h"

#define LIST_FILE ".devctl-generated"

/* The file's line in the list, or "" if there is no such file. */
static dev_text_t line_of(const char *folder, const char *name)
{
    struct stat file;
    if (stat(dev_file_path_join(folder, name).text, &file) != 0)
        return (dev_text_t){""};
    return ctl_text("%s %jd %jd.%09ld\n", name, (intmax_t)file.st_size,
                    (intmax_t)file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

static bool is_listed(const char *folder, const char *wanted)
{
    FILE *list = fopen(dev_file_path_join(folder, LIST_FILE).text, "re");
    if (!list)
        return false;
    bool found = false;
    for (dev_text_t line; !found && fgets(line.text, sizeof line.text, list);)
        found = strcmp(line.text, wanted) == 0;
    fclose(list);
    return found;
}

dev_status_t ctl_generated_check(const char *folder, const char *const *names, dev_error_t *err)
{
    for (; *names; names++) {
        dev_text_t line = line_of(folder, *names);
        if (*line.text && !is_listed(folder, line.text))
            return dev_fail(err, DEV_ERR_DENIED,
                            "%s is not a file that --generate wrote, and would be lost: give "
                            "another --dir, or --replace",
                            dev_file_path_shown(dev_file_path_join(folder, *names).text));
    }
    return DEV_OK;
}

dev_status_t ctl_generated_note(const char *folder, const char *const *names, dev_error_t *err)
{
    dev_file_path_t path = dev_file_path_join(folder, LIST_FILE);
    FILE *list = fopen(path.text, "ae");
    for (; list && *names; names++)
        fputs(line_of(folder, *names).text, list);
    if (list && fclose(list) == 0)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot write %s: %s", dev_file_path_shown(path.text),
                    strerror(errno));
}
