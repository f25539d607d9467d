#include "server/store/packs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/array.h"
#include "proto/base/clock.h"
#include "server/store/digest.h"
#include "server/store/folder.h"

static void note_pack(void *context, const char *name)
{
    pack_list_t *list = context;
    uint64_t number = pack_number(name);
    struct stat about = {0};
    list->last_number = DEV_MAX(list->last_number, number);
    if (!number)
        return;
    fstatat(list->directory, name, &about, AT_SYMLINK_NOFOLLOW);
    if (!DEV_ARRAY_RESERVE(list->packs, list->capacity, list->count + 1)) {
        list->error = ENOMEM;
        return;
    }
    int64_t seconds = DEV_MAX(DEV_MIN(about.st_mtim.tv_sec, INT64_MAX / 2 / DEV_S), 0);
    list->packs[list->count++] = (found_pack_t){number, seconds * DEV_S + about.st_mtim.tv_nsec};
}

static int by_use(const void *left, const void *right)
{
    const found_pack_t *a = left, *b = right;
    if (a->used_ns != b->used_ns)
        return a->used_ns < b->used_ns ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

pack_list_t packs_list(int directory)
{
    pack_list_t list = {.directory = directory};
    int error = folder_list(directory, note_pack, &list);
    if (error)
        list.error = error;
    if (list.count)
        qsort(list.packs, list.count, sizeof *list.packs, by_use);
    return list;
}

int pack_read_index(int directory, uint64_t number, pack_index_t *out_index,
                    uint64_t *out_file_size)
{
    int file = file_open(directory, pack_file_name(number).text, O_RDONLY, out_file_size);
    if (file < 0)
        return errno;
    int error = dev_file_read_at(file, &out_index->head, sizeof out_index->head, 0);
    size_t size = pack_index_bytes(DEV_MIN(out_index->head.count, PACK_MAX_BLOBS));
    if (!error)
        error = dev_file_read_at(file, out_index, size, 0);
    close(file);
    return error ? error : pack_index_valid(out_index, size, *out_file_size) ? 0 : ENODATA;
}

bool pack_confirm(int directory, uint64_t number, uint64_t offset, const blob_key_t *key)
{
    int file = file_open(directory, pack_file_name(number).text, O_RDONLY, NULL);
    if (file < 0)
        return false;
    char piece[32 * 1024];
    digest_t digest = {NULL, false};
    bool right = true;
    for (uint64_t done = 0; right && done < key->size; done += sizeof piece) {
        size_t size = DEV_MIN(key->size - done, sizeof piece);
        if ((right = dev_file_read_at(file, piece, size, offset + done) == 0))
            digest_add(&digest, piece, size);
    }
    if ((right = right && digest_matches(&digest, key)))
        fsync(file);
    digest_destroy(&digest);
    close(file);
    return right;
}

void pack_erase_key(int directory, uint64_t number, size_t slot)
{
    static const uint8_t zeros[BLOB_HASH_BYTES];
    int file = file_open(directory, pack_file_name(number).text, O_WRONLY, NULL);
    if (file < 0)
        return;
    dev_file_write(file, zeros, sizeof zeros, pack_index_bytes(slot));
    close(file);
}

void pack_punch_hole(int directory, uint64_t number, uint64_t start, uint64_t end)
{
    int file = start < end ? file_open(directory, pack_file_name(number).text, O_WRONLY, NULL) : -1;
    if (file < 0)
        return;
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)start, (off_t)(end - start));
    close(file);
}

uint64_t pack_allocated_bytes(int directory, uint64_t number, uint64_t otherwise)
{
    struct stat about;
    if (fstatat(directory, pack_file_name(number).text, &about, AT_SYMLINK_NOFOLLOW) != 0)
        return otherwise;
    return (uint64_t)about.st_blocks * S_BLKSIZE;
}

void pack_set_used(int directory, uint64_t number, int64_t used_ns)
{
    const struct timespec times[] = {{0, UTIME_OMIT}, {used_ns / DEV_S, used_ns % DEV_S}};
    utimensat(directory, pack_file_name(number).text, times, AT_SYMLINK_NOFOLLOW);
}

int pack_delete(int directory, uint64_t number)
{
    return unlinkat(directory, pack_file_name(number).text, 0) == 0 || errno == ENOENT ? 0 : errno;
}
