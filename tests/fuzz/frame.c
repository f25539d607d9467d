#include "tests/fuzz/frame.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_PATHS 32

fuzz_input_t *fuzz_seeds;
size_t fuzz_seed_count;

static char *folder;

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

void fuzz_seed(const void *data, size_t size)
{
    fuzz_seeds = realloc(fuzz_seeds, (fuzz_seed_count + 1) * sizeof *fuzz_seeds);
    uint8_t *copy = malloc(size + 1);
    fuzz_check(fuzz_seeds && copy);
    fuzz_seeds[fuzz_seed_count++] = (fuzz_input_t){size ? memcpy(copy, data, size) : copy, size};
}

void fuzz_write(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "we");
    fuzz_check(file && (size == 0 || fwrite(data, size, 1, file) == 1) && fclose(file) == 0);
}

static void remove_folder(void)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *found; (found = readdir(listing));)
        unlinkat(dirfd(listing), found->d_name, 0);
    closedir(listing);
    rmdir(folder);
}

/* In memory if it can be, since a target may fsync thousands of times. */
static void make_folder(void)
{
    const char *parent = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : getenv("TMPDIR");
    fuzz_check(asprintf(&folder, "%s/devd-fuzz-XXXXXX", parent ? parent : "/tmp") > 0);
    fuzz_check(mkdtemp(folder) && atexit(remove_folder) == 0);
}

const char *fuzz_path(const char *name)
{
    static char *paths[MAX_PATHS];
    if (!folder)
        make_folder();
    size_t i = 0;
    while (i < MAX_PATHS && paths[i] && strcmp(paths[i] + strlen(folder) + 1, name) != 0)
        i++;
    fuzz_check(i < MAX_PATHS && (paths[i] || asprintf(&paths[i], "%s/%s", folder, name) > 0));
    return paths[i];
}

const char *fuzz_file(const char *name, const void *data, size_t size)
{
    const char *path = fuzz_path(name);
    fuzz_write(path, data, size);
    return path;
}
