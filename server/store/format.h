/* The store's two kinds of file, as docs/store-format.md describes them. The readers take any
 * bytes.
 *
 * A pack is a head, a key for each of its blobs, and the blobs. A record is a kept module: a head,
 * the keys of its blobs, and a hash of both. */
#ifndef DEV_SERVER_STORE_FORMAT_H
#define DEV_SERVER_STORE_FORMAT_H

#include "server/user.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the structs are the files' bytes");

#define BLOB_HASH_BYTES 32
#define MAX_MODULE_NAME 255 /* bytes */
#define MAX_DEVICE_NAME 31
#define STORE_VERSION   1
#define PACK_MAX_BLOBS  4096
#define RECORD_MAX_KEYS ((size_t)DEV_MAX_ENTRIES * 4)

/* Names a blob, which is one tensor's source bytes or a module's manifest, among its user's. */
typedef struct {
    uint8_t hash[BLOB_HASH_BYTES]; /* SHA-256; zeros if it is not known */
    uint64_t size;
} blob_key_t;

bool key_has_hash(const blob_key_t *key);

typedef struct {
    char magic[8];
    uint64_t count;
    char user[MAX_USER_NAME + 1];
    uint8_t check[BLOB_HASH_BYTES]; /* of the fields above */
} pack_head_t;

/* A key whose hash is zeros is erased: its blob keeps its place, and means nothing. */
typedef struct {
    pack_head_t head;
    blob_key_t keys[PACK_MAX_BLOBS];
} pack_index_t;

static inline size_t pack_index_bytes(uint64_t count)
{
    return sizeof(pack_head_t) + count * sizeof(blob_key_t);
}

pack_head_t pack_head_make(const char *user, uint64_t count);

/* Whether the first `size` bytes of a file of `file_size` are the index of a whole pack. */
bool pack_index_valid(const pack_index_t *index, size_t size, uint64_t file_size);

/* A pack's file is named by its number, which is not 0. Any other name gives 0. */
dev_text_t pack_file_name(uint64_t number);
uint64_t pack_number(const char *file_name);

typedef struct {
    char magic[8];
    char name[MAX_MODULE_NAME + 1], device[MAX_DEVICE_NAME + 1], owner[MAX_USER_NAME + 1];
    uint64_t tensors, bytes;
    blob_key_t manifest;
    uint64_t count;
} record_head_t;

typedef struct {
    record_head_t head;
    blob_key_t keys[]; /* then the hash */
} record_t;

static inline size_t record_bytes(uint64_t count)
{
    return sizeof(record_head_t) + count * sizeof(blob_key_t) + BLOB_HASH_BYTES;
}

/* Adds the magic and the hash to a record that has the rest. */
void record_seal(record_t *record);
bool record_valid(const record_t *record, size_t size);
dev_text_t record_file_name(const char *name, const char *device);
bool is_record_file_name(const char *file_name);

#endif
