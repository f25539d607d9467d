#include "client/lib/checkpoint/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEPT_OPEN 8
/* Without O_NONBLOCK, opening a FIFO waits for a writer. */
#define OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)

bool dev_starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

bool dev_ends_with(const char *text, const char *end)
{
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

dev_status_t dev_file_refusal(const char *path, int error, dev_error_t *err)
{
    const char *shown = dev_file_path_shown(path);
    if (error != ENOENT && error != ENOTDIR)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot read %s: %s", shown, strerror(error));
    char target[DEV_FILE_PATH_MOST_SHOWN];
    ssize_t length = readlink(path, target, sizeof target);
    if (length > 0)
        return dev_fail(err, DEV_ERR_NOT_FOUND,
                        "%s is a link to %.*s, which does not exist: download it again, or copy "
                        "the folder with `cp -rL`, which follows links",
                        shown, (int)length, target);
    return dev_fail(err, DEV_ERR_NOT_FOUND, "%s does not exist", shown);
}

dev_status_t dev_file_cannot_write(const char *path, int error, dev_error_t *err)
{
    const char *shown = dev_file_path_shown(path);
    if (error == ENOENT)
        return dev_fail(err, DEV_ERR_NOT_FOUND, "cannot write %s: its folder does not exist",
                        shown);
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot write %s: %s", shown, strerror(error));
}

dev_status_t dev_file_damaged(const dev_file_t *file, dev_error_t *err)
{
    if (err->status == DEV_ERR_NO_MEMORY || err->status == DEV_ERR_SYSTEM)
        return err->status;
    err->status = DEV_ERR_FORMAT;
    dev_error_prefix(err, "%s is damaged: ", file->shown);
    return dev_error_append(err, "; download it again, or have its maker save it again");
}

static dev_status_t check_regular(const char *path, mode_t mode, dev_error_t *err)
{
    if (S_ISREG(mode))
        return DEV_OK;
    if (S_ISDIR(mode))
        return dev_fail(err, DEV_ERR_FORMAT, "%s is a folder, where a file should be", path);
    return dev_fail(err, DEV_ERR_FORMAT,
                    "%s is a %s, and a checkpoint is read out of order: save it to a file first",
                    path,
                    S_ISFIFO(mode)   ? "pipe"
                    : S_ISSOCK(mode) ? "socket"
                                     : "device");
}

static void free_file(dev_file_t *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file->real_path);
    free(file);
}

static dev_status_t open_file(dev_file_t *file, dev_error_t *err)
{
    /* Opening a device can have effects, so look first. */
    if (stat(file->path, &file->opened) != 0)
        return dev_file_refusal(file->path, errno, err);
    DEV_TRY(check_regular(file->shown, file->opened.st_mode, err));
    file->descriptor = open(file->path, OPEN_FLAGS);
    if (file->descriptor < 0 || fstat(file->descriptor, &file->opened) != 0)
        return dev_file_refusal(file->path, errno, err);
    return check_regular(file->shown, file->opened.st_mode, err);
}

static dev_status_t close_until_read(dev_file_t *file, dev_error_t *err)
{
    close(file->descriptor);
    file->descriptor = -1;
    file->real_path = realpath(file->path, NULL);
    return file->real_path ? DEV_OK : dev_file_refusal(file->path, errno, err);
}

dev_status_t dev_files_open(dev_files_t *files, const char *path, const dev_file_t **out_file,
                            dev_error_t *err)
{
    size_t path_size = strlen(path) + 1;
    dev_file_t *file = calloc(1, sizeof *file + path_size);
    if (!file)
        return dev_out_of_memory(err);
    file->descriptor = -1;
    memcpy(file->path, path, path_size);
    file->shown = dev_file_path_shown(file->path);
    dev_status_t status = open_file(file, err);
    if (status == DEV_OK && files->count >= KEPT_OPEN)
        status = close_until_read(file, err);
    if (status != DEV_OK) {
        free_file(file);
        return status;
    }
    file->next = files->newest;
    files->newest = file;
    files->count++;
    *out_file = file;
    return DEV_OK;
}

void dev_files_close(dev_files_t *files)
{
    while (files->newest) {
        dev_file_t *file = files->newest;
        files->newest = file->next;
        free_file(file);
    }
    files->count = 0;
}

static bool is_unchanged(const dev_file_t *file, int descriptor)
{
    struct stat now;
    const struct stat *then = &file->opened;
    return fstat(descriptor, &now) == 0 && now.st_ino == then->st_ino &&
           now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == then->st_mtim.tv_nsec;
}

static dev_status_t read_runs(const dev_file_t *file, int descriptor, dev_region_t region,
                              char *data, dev_error_t *err)
{
    int error = 0;
    for (size_t i = 0; i < region.count && !error; i++)
        error = dev_file_read_at(descriptor, data + i * region.run, region.run,
                                 region.offset + i * region.stride);
    if (error && error != ENODATA)
        return dev_file_refusal(file->path, error, err);
    /* Looking afterwards catches a write that raced with this read. */
    if (error || !is_unchanged(file, descriptor))
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s has changed since it was opened: let whatever writes it finish, and "
                        "try again",
                        file->shown);
    return DEV_OK;
}

dev_status_t dev_file_read_region(const dev_file_t *file, dev_region_t region, void *data,
                                  dev_error_t *err)
{
    if (file->descriptor >= 0)
        return read_runs(file, file->descriptor, region, data, err);
    int descriptor = open(file->real_path, OPEN_FLAGS);
    if (descriptor < 0)
        return dev_file_refusal(file->path, errno, err);
    dev_status_t status = read_runs(file, descriptor, region, data, err);
    close(descriptor);
    return status;
}

dev_status_t dev_file_read(const dev_file_t *file, uint64_t offset, void *data, size_t size,
                           dev_error_t *err)
{
    return dev_file_read_region(file, dev_region_run(offset, size), data, err);
}

/* ---- Files that are no checkpoint ---- */

#define CONVERT                                                                                    \
    "use the model's .safetensors files, or, if you trust this one, load it in PyTorch and write " \
    "it with safetensors.torch.save_file()"
#define PICKLE "a Python pickle, which can run code and is never loaded: " CONVERT
#define DOWNLOAD                                                                                   \
    "download it again from a /resolve/ address, not a /blob/ one, and log in if the model is "    \
    "gated"
#define UNPACK "compressed: unpack it first"

static const struct {
    const char *start, *description;
} formats[] = {
    {"version https://git-lfs", "a Git LFS pointer, not the weights: run `git lfs pull` in its "
                                "repository, or fetch the model with `hf download`"},
    {"PK\x03\x04", "a zip archive, as PyTorch's pickles (.bin, .pt) are, and those can run code "
                   "and are never loaded: " CONVERT},
    {"\x80\x02", PICKLE},
    {"\x80\x03", PICKLE},
    {"\x80\x04", PICKLE},
    {"\x80\x05", PICKLE},
    {"GGUF", "a GGUF file, whose layouts are llama.cpp's own: use the safetensors checkpoint that "
             "it was made from, which can be quantised as it loads"},
    {"<", "an HTML or XML page, not the weights: " DOWNLOAD},
    {"{\"error\"", "a server's error message, not the weights: " DOWNLOAD},
    {"Entry not found", "a server's error message, not the weights: " DOWNLOAD},
    {"Access to model", "a server's error message, not the weights: " DOWNLOAD},
    {"\x89HDF", "an HDF5 file: use the model's .safetensors files"},
    {"\x93NUMPY", "a NumPy array: write it with safetensors.numpy.save_file()"},
    {"\x1F\x8B", UNPACK},
    {"\x28\xB5\x2F\xFD", UNPACK},
};

dev_status_t dev_refuse_wrong_format(const dev_file_t *file, dev_error_t *err)
{
    char head[128] = {0};
    size_t size = DEV_MIN((size_t)file->opened.st_size, sizeof head - 1);
    if (size == 0)
        return dev_fail(err, DEV_ERR_FORMAT, "%s is empty: download or copy it again", file->shown);
    DEV_TRY(dev_file_read(file, 0, head, size, err));
    const char *start = head + strspn(head, DEV_BYTE_ORDER_MARK " \t\r\n");
    for (size_t i = 0; i < DEV_COUNT(formats); i++)
        if (strncmp(start, formats[i].start, strlen(formats[i].start)) == 0)
            return dev_fail(err, DEV_ERR_FORMAT, "%s is %s", file->shown, formats[i].description);
    return DEV_OK;
}

/* ---- A model's folder ---- */

/* The names in a folder that match a pattern: how many, and the first two in order. */
typedef struct {
    size_t count;
    char names[2][NAME_MAX + 1];
} matches_t;

static void keep_match(matches_t *matches, const char *name)
{
    size_t place = 0;
    while (place < DEV_MIN(matches->count, 2) && strcmp(matches->names[place], name) < 0)
        place++;
    if (place == 0)
        memcpy(matches->names[1], matches->names[0], sizeof matches->names[0]);
    if (place < 2)
        snprintf(matches->names[place], sizeof matches->names[place], "%s", name);
    matches->count++;
}

/* Hidden files never match: macOS leaves a ._NAME beside each file that it copies. */
static dev_status_t find_matches(const char *folder, const char *pattern, matches_t *out_matches,
                                 dev_error_t *err)
{
    *out_matches = (matches_t){0};
    DIR *listing = opendir(folder);
    if (!listing)
        return dev_file_refusal(folder, errno, err);
    for (const struct dirent *found; (found = readdir(listing));)
        if (fnmatch(pattern, found->d_name, FNM_PERIOD) == 0)
            keep_match(out_matches, found->d_name);
    closedir(listing);
    return DEV_OK;
}

bool dev_folder_first(const char *folder, const char *pattern, dev_file_path_t *out_path)
{
    matches_t matches;
    dev_error_t ignored;
    if (find_matches(folder, pattern, &matches, &ignored) != DEV_OK || matches.count == 0)
        return false;
    *out_path = dev_file_path_join(folder, matches.names[0]);
    return true;
}

static dev_status_t take_only(const char *folder, const matches_t *matches,
                              dev_file_path_t *out_path, dev_error_t *err)
{
    if (matches->count > 1)
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s holds %zu checkpoints (%s, %s%s): give the path of the one to load",
                        dev_file_path_shown(folder), matches->count, matches->names[0],
                        matches->names[1], matches->count > 2 ? ", ..." : "");
    *out_path = dev_file_path_join(folder, matches->names[0]);
    return DEV_OK;
}

static bool is_one_of_several_shards(const char *name)
{
    return fnmatch("*-[0-9]*-of-[0-9]*.safetensors", name, 0) == 0 &&
           !dev_ends_with(name, "-00001-of-00001.safetensors");
}

static dev_status_t find_weights(const char *folder, dev_file_path_t *out_path, dev_error_t *err)
{
    /* ModelSlim's come first, since it may copy the float model's index beside them. The next two
     * are in the order that transformers tries them. */
    static const char *const wanted[] = {
        "quant_model_weight*.index.json", "quant_model_weight*.safetensors", "model.safetensors",
        "model.safetensors.index.json",   "*.safetensors.index.json",        "*.safetensors"};
    static const char *const foreign[] = {"*model*.bin", "*.gguf", "*.pt",
                                          "*.pth",       "*.ckpt", "*.h5"};
    matches_t matches;
    for (size_t i = 0; i < DEV_COUNT(wanted); i++) {
        DEV_TRY(find_matches(folder, wanted[i], &matches, err));
        bool are_shards = is_one_of_several_shards(matches.names[0]);
        if (are_shards && i + 1 == DEV_COUNT(wanted))
            return dev_fail(err, DEV_ERR_NOT_FOUND,
                            "%s has shards, such as %s, but no index: download "
                            "model.safetensors.index.json too",
                            dev_file_path_shown(folder), matches.names[0]);
        if (matches.count > 0 && !are_shards)
            return take_only(folder, &matches, out_path, err);
    }
    for (size_t i = 0; i < DEV_COUNT(foreign); i++) {
        DEV_TRY(find_matches(folder, foreign[i], &matches, err));
        *out_path = dev_file_path_join(folder, matches.names[0]);
        if (matches.count > 0)
            return DEV_OK;
    }
    return dev_fail(err, DEV_ERR_NOT_FOUND,
                    "%s holds no checkpoint: give the folder that has model.safetensors or "
                    "model.safetensors.index.json",
                    dev_file_path_shown(folder));
}

/* The commit that refs/main names, or "". */
static dev_text_t current_revision(const char *repository)
{
    dev_text_t revision = {""};
    dev_files_t files = {0};
    const dev_file_t *file;
    dev_error_t ignored;
    dev_file_path_t path = dev_file_path_join(repository, "refs/main");
    if (dev_files_open(&files, path.text, &file, &ignored) == DEV_OK)
        dev_file_read(file, 0, revision.text,
                      DEV_MIN((size_t)file->opened.st_size, sizeof revision.text - 1), &ignored);
    dev_files_close(&files);
    revision.text[strspn(revision.text, "0123456789abcdef")] = '\0';
    return revision;
}

static bool is_folder(const char *path)
{
    struct stat found;
    return stat(path, &found) == 0 && S_ISDIR(found.st_mode);
}

dev_status_t dev_folder_find(const char *folder, dev_file_path_t *out_path, dev_error_t *err)
{
    dev_file_path_t snapshots = dev_file_path_join(folder, "snapshots"), snapshot;
    dev_status_t status = find_weights(folder, out_path, err);
    if (status != DEV_ERR_NOT_FOUND || !is_folder(snapshots.text))
        return status;
    matches_t matches;
    dev_text_t revision = current_revision(folder);
    DEV_TRY(find_matches(snapshots.text, *revision.text ? revision.text : "*", &matches, err));
    if (matches.count == 0)
        return status;
    DEV_TRY(take_only(snapshots.text, &matches, &snapshot, err));
    return find_weights(snapshot.text, out_path, err);
}
