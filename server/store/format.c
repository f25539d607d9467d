#include "server/store/format.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/wire/manifest.h"
#include "server/store/digest.h"

#define PACK_MAGIC   "devdpack"
#define RECORD_MAGIC "devdkept"

#define IS_ENDED(text) ((text)[sizeof(text) - 1] == '\0')

_Static_assert(sizeof(blob_key_t) == 40 && sizeof(pack_head_t) == 112 &&
                   sizeof(record_head_t) == 424,
               "another size is another STORE_VERSION");

_Static_assert(MAX_MODULE_NAME == DEV_MAX_MODULE_NAME, "a record has room for any name");

static bool has_hash(const void *data, size_t size, const void *hash)
{
    return memcmp(digest_key(data, size).hash, hash, BLOB_HASH_BYTES) == 0;
}

pack_head_t pack_head_make(const char *user, uint64_t count)
{
    pack_head_t head = {.count = count};
    memcpy(head.magic, PACK_MAGIC, sizeof head.magic);
    snprintf(head.user, sizeof head.user, "%s", user);
    memcpy(head.check, digest_key(&head, offsetof(pack_head_t, check)).hash, sizeof head.check);
    return head;
}

bool pack_index_valid(const pack_index_t *index, size_t size, uint64_t file_size)
{
    const pack_head_t *head = &index->head;
    if (size < sizeof *head || memcmp(head->magic, PACK_MAGIC, sizeof head->magic) != 0 ||
        !has_hash(head, offsetof(pack_head_t, check), head->check) || !IS_ENDED(head->user) ||
        head->count > PACK_MAX_BLOBS || size < pack_index_bytes(head->count))
        return false;
    uint64_t end = pack_index_bytes(head->count);
    for (size_t i = 0; i < head->count; i++)
        if (__builtin_add_overflow(end, index->keys[i].size, &end))
            return false;
    return end == file_size;
}

bool key_has_hash(const blob_key_t *key)
{
    static const uint8_t zeros[BLOB_HASH_BYTES];
    return memcmp(key->hash, zeros, sizeof zeros) != 0;
}

dev_text_t pack_file_name(uint64_t number)
{
    return dev_text_format("%016" PRIx64, number);
}

uint64_t pack_number(const char *file_name)
{
    uint64_t number = strtoull(file_name, NULL, 16);
    return number <= INT64_MAX && strcmp(pack_file_name(number).text, file_name) == 0 ? number : 0;
}

void record_seal(record_t *record)
{
    size_t size = record_bytes(record->head.count) - BLOB_HASH_BYTES;
    memcpy(record->head.magic, RECORD_MAGIC, sizeof record->head.magic);
    memcpy((char *)record + size, digest_key(record, size).hash, BLOB_HASH_BYTES);
}

bool record_valid(const record_t *record, size_t size)
{
    const record_head_t *head = &record->head;
    dev_error_t ignored;
    return size >= record_bytes(0) && memcmp(head->magic, RECORD_MAGIC, sizeof head->magic) == 0 &&
           head->count <= RECORD_MAX_KEYS && size == record_bytes(head->count) &&
           has_hash(record, size - BLOB_HASH_BYTES, &record->keys[head->count]) &&
           IS_ENDED(head->name) && IS_ENDED(head->device) && IS_ENDED(head->owner) &&
           dev_module_name_check(head->name, strlen(head->name), &ignored) == DEV_OK;
}

dev_text_t record_file_name(const char *name, const char *device)
{
    char both[MAX_DEVICE_NAME + MAX_MODULE_NAME + 2];
    snprintf(both, sizeof both, "%s %s", device, name);
    blob_key_t key = digest_key(both, strlen(both));
    dev_text_t out;
    for (size_t i = 0; i < sizeof key.hash; i++)
        snprintf(&out.text[2 * i], 3, "%02x", key.hash[i]);
    return out;
}

bool is_record_file_name(const char *file_name)
{
    size_t digits = strspn(file_name, "0123456789abcdef");
    return digits == (size_t)2 * BLOB_HASH_BYTES && !file_name[digits];
}
