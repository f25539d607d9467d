#include "server/store/census.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "proto/clock.h"
#include "server/store/folder.h"
#include "server/store/format.h"

static void note_pack(void *context, const char *name)
{
    census_t *census = context;
    uint64_t number = pack_number(name);
    struct stat about;
    census->last_number = DEV_MAX(census->last_number, number);
    if (!number || fstatat(census->directory, name, &about, AT_SYMLINK_NOFOLLOW) != 0)
        return;
    if (census->count == census->capacity) {
        size_t capacity = DEV_MAX(2 * census->capacity, 256);
        found_pack_t *packs = realloc(census->packs, capacity * sizeof *packs);
        if (!packs)
            return;
        census->packs = packs;
        census->capacity = capacity;
    }
    int64_t seconds = DEV_MAX(DEV_MIN(about.st_mtim.tv_sec, INT64_MAX / 2 / DEV_S), 0);
    census->packs[census->count++] =
        (found_pack_t){number, seconds * DEV_S + about.st_mtim.tv_nsec};
}

static int by_use(const void *left, const void *right)
{
    const found_pack_t *a = left, *b = right;
    if (a->used_ns != b->used_ns)
        return a->used_ns < b->used_ns ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

census_t census_take(int directory)
{
    census_t census = {.directory = directory};
    folder_list(directory, note_pack, &census);
    if (census.count)
        qsort(census.packs, census.count, sizeof *census.packs, by_use);
    return census;
}
