/* The records of a module's manifest, which a client sends to a worker and a worker to a client. */
#include <stdlib.h>
#include <string.h>

#include "proto/wire/manifest.h"
#include "tests/fuzz/fuzz.h"

unsigned fuzz_start(void)
{
    const int64_t shape[] = {2, 3};
    const dev_manifest_entry_t entries[] = {
        {.name = "w", .layout = {DEV_MXFP4, 2, {3, 65}}, .source = DEV_BF16, .owner = 0},
        {.name = "scalar", .layout = {DEV_F32, 0, {0}}, .source = DEV_F32, .owner = 1},
        {"f64", {DEV_UINT8, 1, {48}}, DEV_UINT8, .owner = 2, .opaque = {"f64", 2, shape}},
        {.name = "tie", .owner = 2, .spelling = 2},
        {"ruled", {DEV_QINT4, 2, {3, 65}}, DEV_F16, .owner = 4, .rounding = DEV_SCALE_SEARCH},
    };
    dev_manifest_t manifest = {.entries = NULL};
    dev_error_t err;
    for (size_t i = 0; i < DEV_COUNT(entries); i++)
        fuzz_check(dev_manifest_add(&manifest, &entries[i], &err) == DEV_OK);
    fuzz_check(dev_manifest_add_metadata(&manifest, "format", "pt", &err) == DEV_OK);
    for (int with_hashes = 0; with_hashes < 2; with_hashes++) {
        char *bytes;
        size_t size;
        fuzz_check(dev_manifest_pack(&manifest, with_hashes, &bytes, &size, &err) == DEV_OK);
        fuzz_seed(bytes, size);
        free(bytes);
    }
    dev_manifest_destroy(&manifest);
    return 50000;
}

static void check_entry(const dev_manifest_t *manifest, size_t index,
                        const dev_manifest_entry_t *copy)
{
    const dev_manifest_entry_t *entry = &manifest->entries[index];
    dev_error_t err;
    fuzz_check(dev_manifest_find(manifest, entry->name) == entry);
    fuzz_check(entry->owner <= index && !dev_manifest_is_tied(manifest, entry->owner));
    fuzz_check(dev_layout_check(&entry->layout, &err) == DEV_OK);
    fuzz_check(entry->source != entry->layout.dtype ||
               entry->source_bytes == dev_layout_bytes(&entry->layout));
    fuzz_check(strcmp(copy->name, entry->name) == 0 && copy->owner == entry->owner &&
               copy->source == entry->source && copy->spelling == entry->spelling &&
               copy->rounding == entry->rounding && copy->opaque.rank == entry->opaque.rank &&
               dev_layout_same_shape(&copy->layout, &entry->layout) &&
               memcmp(copy->hash, entry->hash, sizeof copy->hash) == 0);
}

/* Whatever was accepted, even before a fault, is sound and survives being packed again. */
void fuzz_one(const uint8_t *data, size_t size)
{
    dev_manifest_t manifest = {.entries = NULL}, copy = {.entries = NULL};
    dev_error_t err;
    char *packed;
    size_t packed_size;
    dev_manifest_unpack(&manifest, data, size, &err);
    fuzz_check(dev_manifest_pack(&manifest, true, &packed, &packed_size, &err) == DEV_OK);
    fuzz_check(dev_manifest_unpack(&copy, packed, packed_size, &err) == DEV_OK);
    fuzz_check(copy.entry_count == manifest.entry_count && copy.bytes == manifest.bytes &&
               copy.metadata_count == manifest.metadata_count);
    for (size_t i = 0; i < manifest.entry_count; i++)
        check_entry(&manifest, i, &copy.entries[i]);
    for (size_t i = 0; i < manifest.metadata_count; i++)
        fuzz_check(strcmp(copy.metadata[i].value, manifest.metadata[i].value) == 0);
    free(packed);
    dev_manifest_destroy(&copy);
    dev_manifest_destroy(&manifest);
}
