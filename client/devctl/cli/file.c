#include "client/devctl/cli/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/devctl/cli/signals.h"
#include "proto/base/file.h"

static dev_status_t refuse(const char *verb, const char *path, int cause, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot %s %s: %s", verb, dev_file_path_shown(path),
                    strerror(cause));
}

dev_status_t ctl_file_expect(const char *path, size_t size, dev_error_t *err)
{
    struct stat found;
    if (stat(path, &found) != 0)
        return refuse("read", path, errno, err);
    if (!S_ISREG(found.st_mode))
        return dev_fail(err, DEV_ERR_SYSTEM, "%s is not a regular file", dev_file_path_shown(path));
    if ((uint64_t)found.st_size != size)
        return dev_fail(err, DEV_ERR_SHAPE, "%s has %jd bytes, but must have %zu",
                        dev_file_path_shown(path), (intmax_t)found.st_size, size);
    return DEV_OK;
}

dev_status_t ctl_file_read(const char *path, void *data, size_t size, dev_error_t *err)
{
    DEV_TRY(ctl_file_expect(path, size, err));
    int file = open(path, O_RDONLY | O_CLOEXEC);
    int cause = file < 0 ? errno : dev_file_read_at(file, data, size, 0);
    if (file >= 0)
        close(file);
    return cause ? refuse("read", path, cause, err) : DEV_OK;
}

dev_status_t ctl_file_load(const char *path, size_t most, void **out_data, size_t *out_size,
                           dev_error_t *err)
{
    struct stat found;
    if (stat(path, &found) != 0)
        return refuse("read", path, errno, err);
    size_t size = (size_t)found.st_size;
    if (size == 0 || size > most)
        return dev_fail(err, DEV_ERR_LIMIT, "%s has %zu bytes, but must have from 1 to %zu",
                        dev_file_path_shown(path), size, most);
    void *data = malloc(size);
    dev_status_t status = data ? ctl_file_read(path, data, size, err) : dev_out_of_memory(err);
    if (status != DEV_OK) {
        free(data);
        return status;
    }
    *out_data = data;
    *out_size = size;
    return DEV_OK;
}

dev_status_t ctl_file_write(const char *path, const void *data, size_t size, dev_error_t *err)
{
    DEV_TRY(ctl_file_check_writable(path, err));
    /* Ctrl-C waits, so that it leaves no draft behind. */
    sigset_t old_mask = ctl_signals_block();
    int cause = dev_file_replace(&(dev_draft_t){AT_FDCWD, path, .mode = 0666}, data, size);
    ctl_signals_restore(&old_mask);
    return cause ? refuse("write", path, cause, err) : DEV_OK;
}

dev_status_t ctl_file_check_writable(const char *path, dev_error_t *err)
{
    int cause = dev_file_make_folders(path, 0777);
    if (cause)
        return refuse("make the folder", dev_file_path_folder(path).text, cause, err);
    DEV_TRY(dev_file_check_replaceable(path, err));
    if (access(dev_file_path_folder(path).text, W_OK) != 0)
        return refuse("write", path, errno, err);
    return DEV_OK;
}

dev_status_t ctl_file_remove(const char *path, dev_error_t *err)
{
    return unlink(path) == 0 || errno == ENOENT ? DEV_OK : refuse("remove", path, errno, err);
}
