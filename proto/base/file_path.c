#include "proto/base/file_path.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

dev_file_path_t dev_file_path_join(const char *folder, const char *name)
{
    dev_file_path_t path;
    folder = folder ? folder : "";
    bool needs_slash = *folder && folder[strlen(folder) - 1] != '/';
    if (snprintf(path.text, sizeof path.text, "%s%s%s", folder, needs_slash ? "/" : "", name) < 0)
        path.text[0] = '\0';
    return path;
}

dev_file_path_t dev_file_path_folder(const char *path)
{
    dev_file_path_t folder = {"."};
    const char *slash = strrchr(path, '/');
    if (slash)
        snprintf(folder.text, sizeof folder.text, "%.*s", slash == path ? 1 : (int)(slash - path),
                 path);
    return folder;
}

const char *dev_file_path_shown(const char *path)
{
    size_t length = strlen(path);
    return length > DEV_FILE_PATH_MOST_SHOWN ? path + length - DEV_FILE_PATH_MOST_SHOWN : path;
}
