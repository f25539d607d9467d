/* The store's readers: the input is a pack and a record, in a store that then starts. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/wire/wire.h"
#include "server/log.h"
#include "server/store/digest.h"
#include "server/store/registry.h"
#include "tests/fuzz/fuzz.h"

static folder_t folder;

static void seed_pack(void)
{
    struct {
        pack_head_t head;
        blob_key_t keys[3];
        char bytes[8];
    } pack = {pack_head_make("ann", 3),
              {digest_key("abc", 3), {.size = 1}, digest_key("defg", 4)},
              {'a', 'b', 'c', 'x', 'd', 'e', 'f', 'g'}};
    fuzz_seed(&pack, sizeof pack);
}

static void seed_record(void)
{
    record_t *record = calloc(1, record_bytes(2));
    fuzz_check(record);
    record->head = (record_head_t){.name = "m", .device = "cpu:0", .owner = "ann", .count = 2};
    record->keys[0] = record->keys[1] = digest_key("abc", 3);
    record_seal(record);
    fuzz_seed(record, record_bytes(2));
    free(record);
}

unsigned fuzz_start(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", fuzz_file("0000000000000001", "", 0));
    *strrchr(path, '/') = '\0';
    folder = FOLDER_CLOSED;
    folder.packs = folder.modules = open(path, O_RDONLY | O_DIRECTORY);
    log_configure(LOG_ERROR, LOG_TEXT);
    seed_pack();
    seed_record();
    return 1500;
}

/* Makes the hashes right, or no mutation would get past them. Returns the name for a record. */
static dev_text_t reseal(char *bytes, size_t size)
{
    pack_head_t *pack = (pack_head_t *)bytes;
    record_t *record = (record_t *)bytes;
    if (size >= sizeof *pack && memcmp(bytes, "devdpack", 8) == 0)
        memcpy(pack->check, digest_key(pack, offsetof(pack_head_t, check)).hash, BLOB_HASH_BYTES);
    else if (size >= record_bytes(0))
        memcpy(bytes + size - BLOB_HASH_BYTES, digest_key(bytes, size - BLOB_HASH_BYTES).hash,
               BLOB_HASH_BYTES);
    return record_valid(record, size) ? record_file_name(record->head.name, record->head.device)
                                      : (dev_text_t){"record"};
}

/* Whatever the index finds lies inside the file. */
static void check_places(blob_index_t *blobs, const char *bytes, size_t size)
{
    const pack_index_t *index = (const pack_index_t *)bytes;
    if (!blobs->blob_count)
        return;
    hold_t hold = {.user = blob_index_user(blobs, index->head.user)};
    for (size_t i = 0; i < index->head.count; i++) {
        if (!key_has_hash(&index->keys[i]))
            continue;
        place_t place = blob_index_find(blobs, &hold, &index->keys[i], FIND_TO_READ);
        fuzz_check(!place.pack ||
                   (place.offset <= size && index->keys[i].size <= size - place.offset));
    }
    fuzz_check(blob_index_dedupe(blobs, &hold) == 0 && hold.count == blobs->blob_count);
    blob_index_release(blobs, &hold);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    static blob_index_t blobs;
    static char page[DEV_MAX_BODY];
    char *bytes = calloc(1, size + sizeof(pack_index_t));
    fuzz_check(bytes);
    if (size)
        memcpy(bytes, data, size);
    dev_text_t name = reseal(bytes, size);
    fuzz_file("0000000000000001", bytes, size);
    fuzz_check(linkat(folder.packs, "0000000000000001", folder.modules, name.text, 0) == 0);

    registry_t registry = {.modules = NULL};
    memset(&blobs, 0, offsetof(blob_index_t, scratch));
    blobs.folder = &folder;
    fuzz_check(blob_index_open(&blobs) == 0);
    registry_open(&registry, &blobs);
    check_places(&blobs, bytes, size);
    dev_writer_t answer;
    dev_writer_init(&answer, page, sizeof page);
    registry_list(&registry, &(store_cursor_t){.name = ""}, &answer);
    fuzz_check(!answer.overflowed && registry.count == (strcmp(name.text, "record") != 0));
    registry_close(&registry);
    blob_index_close(&blobs);
    unlinkat(folder.modules, name.text, 0);
    free(bytes);
}
