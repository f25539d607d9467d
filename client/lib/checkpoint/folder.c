#include "client/lib/checkpoint/files.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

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

bool dev_folder_has(const char *folder, const char *pattern)
{
    matches_t matches;
    dev_error_t ignored;
    return find_matches(folder, pattern, &matches, &ignored) == DEV_OK && matches.count > 0;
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
    /* The first two are in the order that transformers tries them. */
    static const char *const wanted[] = {"model.safetensors", "model.safetensors.index.json",
                                         "*.safetensors.index.json", "*.safetensors"};
    static const char *const foreign[] = {"*model*.bin", "*.gguf", "*.pt",
                                          "*.pth",       "*.ckpt", "*.h5"};
    matches_t matches;
    for (size_t i = 0; i < DEV_COUNT(wanted); i++) {
        DEV_TRY(find_matches(folder, wanted[i], &matches, err));
        if (is_one_of_several_shards(matches.names[0]))
            return dev_fail(err, DEV_ERR_NOT_FOUND,
                            "%s has shards, such as %s, but no index: download "
                            "model.safetensors.index.json too",
                            dev_file_path_shown(folder), matches.names[0]);
        if (matches.count > 0)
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
