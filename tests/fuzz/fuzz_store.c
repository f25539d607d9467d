/* The store's readers: the input is a pack and a record, in a store that then starts. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/wire/wire.h"
#include "server/log.h"
#include "server/store/digest.h"
#include "server/store/listing.h"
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

/* Whatever the catalog finds lies inside the file. */
static void check_places(catalog_t *catalog, const char *bytes, size_t size)
{
    const pack_index_t *index = (const pack_index_t *)bytes;
    if (!catalog->blobs)
        return;
    hold_t hold = {.shelf = catalog_shelf(catalog, index->head.user)};
    for (size_t i = 0; i < index->head.count; i++) {
        place_t place = catalog_find(catalog, &hold, &index->keys[i], true);
        fuzz_check(!place.pack ||
                   (place.offset <= size && index->keys[i].size <= size - place.offset));
    }
    fuzz_check(catalog_settle(catalog, &hold) == 0 && hold.count == catalog->blobs);
    catalog_release(catalog, &hold);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    static catalog_t catalog;
    static char page[DEV_MAX_BODY];
    char *bytes = calloc(1, size + sizeof(pack_index_t));
    fuzz_check(bytes);
    if (size)
        memcpy(bytes, data, size);
    dev_text_t name = reseal(bytes, size);
    fuzz_file("0000000000000001", bytes, size);
    fuzz_check(linkat(folder.packs, "0000000000000001", folder.modules, name.text, 0) == 0);

    names_t names = {.modules = NULL};
    memset(&catalog, 0, offsetof(catalog_t, index));
    catalog.folder = &folder;
    fuzz_check(catalog_open(&catalog) == 0);
    names_open(&names, &catalog);
    check_places(&catalog, bytes, size);
    dev_writer_t answer;
    dev_writer_init(&answer, page, sizeof page);
    listing_pack(&names, &(store_cursor_t){.name = ""}, &answer);
    fuzz_check(!answer.overflowed && names.count == (strcmp(name.text, "record") != 0));
    names_close(&names);
    catalog_close(&catalog);
    unlinkat(folder.modules, name.text, 0);
    free(bytes);
}
