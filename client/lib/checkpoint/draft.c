#include "client/lib/checkpoint/draft.h"

#include "proto/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DESCRIPTORS "/proc/self/fd"

static dev_status_t refuse(const dev_draft_t *draft, dev_error_t *err)
{
    if (errno == ENOENT)
        return dev_fail(err, DEV_ERR_NOT_FOUND, "cannot write %s: its folder does not exist",
                        dev_file_path_shown(draft->path));
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot write %s: %s", dev_file_path_shown(draft->path),
                    strerror(errno));
}

static dev_file_path_t fresh_name(const dev_draft_t *draft)
{
    char name[64];
    snprintf(name, sizeof name, ".devd-%ld-%" PRIx64 ".partial", syscall(SYS_gettid),
             (uint64_t)dev_now_ns());
    return dev_file_path_join(dev_file_path_folder(draft->path).text, name);
}

/* Such as /dev/stdout, which would be replaced and not written to. */
static bool leads_to_descriptor(const char *path)
{
    char target[sizeof DESCRIPTORS] = "";
    return readlink(path, target, sizeof target - 1) > 0 && strcmp(target, DESCRIPTORS) == 0;
}

static int create(dev_draft_t *draft, mode_t mode)
{
    int descriptor = -1;
    if (access(DESCRIPTORS, X_OK) == 0) /* the only way to name it later */
        descriptor =
            open(dev_file_path_folder(draft->path).text, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (descriptor >= 0)
        return descriptor;
    dev_file_path_t name = fresh_name(draft);
    descriptor = open(name.text, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    if (descriptor >= 0)
        draft->temporary = name;
    return descriptor;
}

dev_status_t dev_draft_open(dev_draft_t *draft, const char *path, dev_error_t *err)
{
    *draft = (dev_draft_t){.path = path};
    struct stat former;
    bool replaces = stat(path, &former) == 0;
    if (!replaces && errno != ENOENT)
        return refuse(draft, err);
    if (replaces && (!S_ISREG(former.st_mode) || leads_to_descriptor(path)))
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot write %s, which is %s: give a file's name",
                        dev_file_path_shown(path),
                        S_ISDIR(former.st_mode) ? "a folder" : "not a regular file");
    mode_t mode = replaces ? former.st_mode & 0777 : 0666;
    int descriptor = create(draft, mode);
    if (descriptor < 0)
        return refuse(draft, err);
    if (replaces)
        fchmod(descriptor, mode); /* despite the umask; a file system without modes may refuse */
    draft->stream = fdopen(descriptor, "w");
    if (!draft->stream) {
        close(descriptor);
        return dev_out_of_memory(err);
    }
    return DEV_OK;
}

dev_status_t dev_draft_check(const dev_draft_t *draft, dev_error_t *err)
{
    return ferror(draft->stream) ? refuse(draft, err) : DEV_OK;
}

/* linkat() cannot replace a file, so the draft needs a name of its own first. */
static bool give_name(dev_draft_t *draft)
{
    char source[sizeof DESCRIPTORS + 16];
    snprintf(source, sizeof source, DESCRIPTORS "/%d", fileno(draft->stream));
    dev_file_path_t name = fresh_name(draft);
    if (linkat(AT_FDCWD, source, AT_FDCWD, name.text, AT_SYMLINK_FOLLOW) != 0)
        return false;
    draft->temporary = name;
    return true;
}

/* Not every file system can, and by now the file is whole under its name. */
static void sync_folder(const char *path)
{
    int folder = open(dev_file_path_folder(path).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

dev_status_t dev_draft_commit(dev_draft_t *draft, dev_error_t *err)
{
    if (fflush(draft->stream) != 0 || ferror(draft->stream) || fsync(fileno(draft->stream)) != 0 ||
        (!*draft->temporary.text && !give_name(draft)) ||
        rename(draft->temporary.text, draft->path) != 0)
        return refuse(draft, err);
    *draft->temporary.text = '\0';
    sync_folder(draft->path);
    return DEV_OK;
}

void dev_draft_close(dev_draft_t *draft)
{
    if (draft->stream)
        fclose(draft->stream);
    if (*draft->temporary.text)
        unlink(draft->temporary.text);
    draft->stream = NULL;
    *draft->temporary.text = '\0';
}
