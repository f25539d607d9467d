#include "server/store/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "server/store/format.h"

#define VERSION_PREFIX "devd store "

int file_open(int directory, const char *name, int flags, uint64_t *out_size)
{
    int file = openat(directory, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    struct stat about;
    if (file < 0)
        return -1;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode)) {
        close(file);
        errno = EINVAL;
        return -1;
    }
    if (out_size)
        *out_size = (uint64_t)about.st_size;
    return file;
}

int folder_replace(int directory, const char *name, const void *data, size_t size,
                   bool *out_renamed)
{
    dev_draft_t draft = {directory, name, FOLDER_DRAFT, .mode = 0600, .durable = true};
    int error = dev_file_replace(&draft, data, size);
    *out_renamed = draft.renamed;
    return error;
}

/* On a read-only disk, unlinkat() would fail even for a file that is not there. */
int folder_remove(int directory, const char *name)
{
    if (!folder_has(directory, name) && errno == ENOENT)
        return 0;
    return unlinkat(directory, name, 0) == 0 && fsync(directory) == 0 ? 0 : errno;
}

bool folder_has(int directory, const char *name)
{
    struct stat about;
    return fstatat(directory, name, &about, AT_SYMLINK_NOFOLLOW) == 0;
}

int folder_list(int directory, void (*visit)(void *context, const char *name), void *context)
{
    if (directory < 0)
        return 0;
    int own = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = own < 0 ? NULL : fdopendir(own);
    int error = errno;
    if (!listing) {
        if (own >= 0)
            close(own);
        return error;
    }
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            visit(context, entry->d_name);
    error = errno;
    closedir(listing);
    return error;
}

dev_status_t folder_refuse(const folder_t *folder, const char *verb, int error, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot %s %.700s: %s", verb, folder->path,
                    strerror(error));
}

/* Makes it if need be, and then syncs its parent. Returns -1 with errno. */
static int open_directory(int parent, const char *name, mode_t mode)
{
    int error = mkdirat(parent, name, mode) == 0 ? 0 : errno;
    int directory = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0) {
        errno = errno == ENOENT && error ? error : errno;
        return -1;
    }
    int above = error ? -1 : openat(directory, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (above >= 0) {
        fsync(above);
        close(above);
    }
    return directory;
}

static dev_status_t open_root(folder_t *folder, dev_error_t *err)
{
    for (char *slash = folder->path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        int above = open_directory(AT_FDCWD, folder->path, 0755);
        if (above >= 0) {
            close(above);
        } else if (access(folder->path, F_OK) != 0 && mkdir(folder->path, 0755) != 0) {
            return folder_refuse(folder, "make", errno, err);
        }
    }
    folder->root = open_directory(AT_FDCWD, folder->path, 0700);
    return folder->root < 0 ? folder_refuse(folder, "open", errno, err) : DEV_OK;
}

/* The first line, or "". */
static dev_text_t read_line(int file)
{
    char bytes[128];
    ssize_t size = pread(file, bytes, sizeof bytes - 1, 0);
    bytes[DEV_MAX(size, 0)] = '\0';
    return dev_text_printable(bytes, strcspn(bytes, "\r\n"));
}

static dev_text_t own_version(const char *ending)
{
    return dev_text_format(VERSION_PREFIX "%d%s", STORE_VERSION, ending);
}

/* A first start that was cut short leaves only a lock and a draft. */
static void note_foreign_file(void *out_name, const char *name)
{
    if (strcmp(name, "lock") != 0 && strcmp(name, FOLDER_DRAFT) != 0 &&
        strcmp(name, "lost+found") != 0)
        *(dev_text_t *)out_name = dev_text_shown(name);
}

/* It lists first, since another daemon may be making the store, and writes the version first. */
static dev_status_t check_version(const folder_t *folder, bool *out_new, dev_error_t *err)
{
    dev_text_t foreign = {""};
    int error = folder_list(folder->root, note_foreign_file, &foreign);
    if (error)
        return folder_refuse(folder, "list", error, err);
    int file = file_open(folder->root, "version", O_RDONLY, NULL);
    *out_new = file < 0 && errno == ENOENT;
    if (*out_new && foreign.text[0])
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%.500s has \"%s\" in it and no \"version\", so it is no store of devd's "
                        "and is left as it is: give devd another --state-dir",
                        folder->path, foreign.text);
    if (file < 0)
        return *out_new ? DEV_OK : folder_refuse(folder, "read the version of", errno, err);
    dev_text_t found = read_line(file);
    close(file);
    if (strcmp(found.text, own_version("").text) == 0)
        return DEV_OK;
    return dev_fail(
        err, DEV_ERR_VERSION,
        "%.500s has the format \"%s\" and devd %s knows only \"%s\", so it is left as it "
        "is: upgrade devd, or give it another --state-dir",
        folder->path, found.text, dev_version(), own_version("").text);
}

/* The lock goes with the process, however that ends. Its text names the holder. */
static dev_status_t take_lock(folder_t *folder, dev_error_t *err)
{
    folder->lock = file_open(folder->root, "lock", O_RDWR | O_CREAT, NULL);
    int error = errno;
    if (folder->lock < 0 && (folder->lock = file_open(folder->root, "lock", O_RDONLY, NULL)) < 0)
        return folder_refuse(folder, "write in", error, err);
    if (flock(folder->lock, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return folder_refuse(folder, "lock", errno, err);
        dev_text_t holder = read_line(folder->lock);
        return dev_fail(err, DEV_ERR_DENIED,
                        "%.600s is in use by another devd%s%s: stop that one, or give this one "
                        "another --state-dir",
                        folder->path, holder.text[0] ? ", " : "", holder.text);
    }
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    if (ftruncate(folder->lock, 0) == 0)
        dprintf(folder->lock, "process %d on %s\n", (int)getpid(), host);
    return DEV_OK;
}

static dev_status_t open_parts(folder_t *folder, dev_error_t *err)
{
    /* The version is checked before anything is written, and again under the lock. */
    bool is_new, renamed;
    DEV_TRY(open_root(folder, err));
    DEV_TRY(check_version(folder, &is_new, err));
    DEV_TRY(take_lock(folder, err));
    DEV_TRY(check_version(folder, &is_new, err));
    fchmod(folder->root, 0700);
    dev_text_t version = own_version("\n");
    int error = is_new ? folder_replace(folder->root, "version", version.text, strlen(version.text),
                                        &renamed)
                       : 0;
    if (error)
        return folder_refuse(folder, "write in", error, err);
    if ((folder->packs = open_directory(folder->root, "packs", 0700)) < 0 ||
        (folder->modules = open_directory(folder->root, "modules", 0700)) < 0)
        return folder_refuse(folder, "write in", errno, err);
    return DEV_OK;
}

dev_status_t folder_open(folder_t *folder, const char *state_dir, dev_error_t *err)
{
    *folder = FOLDER_CLOSED;
    snprintf(folder->path, sizeof folder->path, "%s/store", state_dir);
    dev_status_t status = open_parts(folder, err);
    if (status != DEV_OK)
        folder_close(folder);
    return status;
}

void folder_close(folder_t *folder)
{
    int *const files[] = {&folder->modules, &folder->packs, &folder->lock, &folder->root};
    for (size_t i = 0; i < DEV_COUNT(files); i++) {
        if (*files[i] >= 0)
            close(*files[i]);
        *files[i] = -1;
    }
}

disk_t folder_disk(const folder_t *folder)
{
    struct statvfs about;
    if (fstatvfs(folder->root, &about) != 0)
        return (disk_t){.capacity = 0};
    return (disk_t){.capacity = (uint64_t)about.f_blocks * about.f_frsize,
                    .available = (uint64_t)about.f_bavail * about.f_frsize,
                    .read_only = about.f_flag & ST_RDONLY};
}

bool disk_is_full(int error)
{
    return error == ENOSPC || error == EDQUOT;
}
