#include "proto/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/base/clock.h"

#define DESCRIPTORS "/proc/self/fd"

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

static dev_file_path_t temporary_name(const dev_draft_t *draft)
{
    if (draft->draft_path)
        return dev_file_path_join(NULL, draft->draft_path);
    char name[64];
    snprintf(name, sizeof name, ".devd-%ld-%" PRIx64 ".partial", syscall(SYS_gettid),
             (uint64_t)dev_now_ns());
    return dev_file_path_join(dev_file_path_folder(draft->path).text, name);
}

static int create(dev_draft_t *draft, mode_t mode)
{
    int file = -1, flags = O_WRONLY | O_CLOEXEC;
    if (!draft->draft_path && access(DESCRIPTORS, X_OK) == 0) /* the only way to name it later */
        file =
            openat(draft->folder, dev_file_path_folder(draft->path).text, flags | O_TMPFILE, mode);
    if (file >= 0)
        return file;
    dev_file_path_t name = temporary_name(draft);
    flags |= O_CREAT | (draft->draft_path ? O_TRUNC | O_NOFOLLOW | O_NONBLOCK : O_EXCL);
    file = openat(draft->folder, name.text, flags, mode);
    if (file >= 0)
        draft->temporary = name;
    return file;
}

int dev_draft_open(dev_draft_t *draft)
{
    struct stat former;
    bool replaces = fstatat(draft->folder, draft->path, &former, 0) == 0 && S_ISREG(former.st_mode);
    mode_t mode = replaces ? former.st_mode & 0777 : draft->mode;
    int file = create(draft, mode);
    if (file < 0)
        return errno;
    if (replaces)
        fchmod(file, mode); /* despite the umask; a file system without modes may refuse */
    draft->stream = fdopen(file, "w");
    if (!draft->stream)
        close(file);
    return draft->stream ? 0 : ENOMEM;
}

/* linkat() cannot replace a file, so the draft needs a name of its own first. */
static bool give_name(dev_draft_t *draft)
{
    char source[sizeof DESCRIPTORS + 16];
    snprintf(source, sizeof source, DESCRIPTORS "/%d", fileno(draft->stream));
    dev_file_path_t name = temporary_name(draft);
    if (linkat(AT_FDCWD, source, draft->folder, name.text, AT_SYMLINK_FOLLOW) != 0)
        return false;
    draft->temporary = name;
    return true;
}

static int sync_folder(const dev_draft_t *draft)
{
    int folder = openat(draft->folder, dev_file_path_folder(draft->path).text,
                        O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = folder < 0 || fsync(folder) != 0 ? errno : 0;
    if (folder >= 0)
        close(folder);
    return error;
}

/* NFS reports a failed write only at a sync, or when a descriptor of the file is closed. */
static bool flush(const dev_draft_t *draft)
{
    int file = fileno(draft->stream);
    return fflush(draft->stream) == 0 && !ferror(draft->stream) &&
           (draft->durable ? fsync(file) : close(fcntl(file, F_DUPFD_CLOEXEC, 0))) == 0;
}

int dev_draft_commit(dev_draft_t *draft)
{
    errno = EIO; /* if the stream failed earlier */
    if (!flush(draft) || (!*draft->temporary.text && !give_name(draft)) ||
        renameat(draft->folder, draft->temporary.text, draft->folder, draft->path) != 0)
        return errno;
    *draft->temporary.text = '\0';
    draft->renamed = true;
    return draft->durable ? sync_folder(draft) : 0;
}

void dev_draft_close(dev_draft_t *draft)
{
    if (draft->stream)
        fclose(draft->stream);
    if (*draft->temporary.text)
        unlinkat(draft->folder, draft->temporary.text, 0);
    draft->stream = NULL;
    *draft->temporary.text = '\0';
}

int dev_file_replace(dev_draft_t *draft, const void *data, size_t size)
{
    int error = dev_draft_open(draft);
    if (!error)
        error = dev_file_write(fileno(draft->stream), data, size, 0);
    if (!error)
        error = dev_draft_commit(draft);
    dev_draft_close(draft);
    return error;
}

int dev_file_read_at(int file, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file, (char *)data + done, size - done, (off_t)(offset + done));
        if (count == 0 || (count < 0 && errno != EINTR))
            return count ? errno : ENODATA;
        done += (size_t)DEV_MAX(count, 0);
    }
    return 0;
}

int dev_file_write(int file, const void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(file, (const char *)data + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return errno;
        done += (size_t)DEV_MAX(count, 0);
    }
    return 0;
}

int dev_file_make_folders(const char *path, mode_t mode)
{
    dev_file_path_t folder = dev_file_path_join(NULL, path);
    for (char *slash = folder.text; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (access(folder.text, F_OK) != 0 && mkdir(folder.text, mode) != 0 && errno != EEXIST)
            return errno;
    }
    return 0;
}

dev_status_t dev_file_check_replaceable(const char *path, dev_error_t *err)
{
    struct stat found;
    char link[sizeof DESCRIPTORS] = "";
    if (stat(path, &found) != 0)
        return errno == ENOENT ? DEV_OK
                               : dev_fail(err, DEV_ERR_SYSTEM, "cannot write %s: %s",
                                          dev_file_path_shown(path), strerror(errno));
    bool descriptor = readlink(path, link, sizeof link - 1) > 0 && strcmp(link, DESCRIPTORS) == 0;
    if (S_ISREG(found.st_mode) && !descriptor)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot write %s, which is %s: give a file's name",
                    dev_file_path_shown(path),
                    S_ISDIR(found.st_mode) ? "a folder" : "not a regular file");
}
