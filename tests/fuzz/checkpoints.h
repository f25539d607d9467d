/* What the fuzzers of checkpoints have in common. */
#ifndef DEV_TESTS_FUZZ_CHECKPOINTS_H
#define DEV_TESTS_FUZZ_CHECKPOINTS_H

#include "client/lib/checkpoint/quantized/packing.h"
#include "tests/fuzz/fuzz.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* A safetensors file of that header and that much data. The caller frees it. */
static inline char *make_file(const void *header, size_t header_size, size_t data_size,
                              size_t *out_size)
{
    uint64_t length = htole64(header_size);
    *out_size = sizeof length + header_size + data_size;
    char *file = malloc(*out_size);
    fuzz_check(file);
    for (size_t i = 0; i < *out_size; i++)
        file[i] = (char)(i * 37);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, header, header_size);
    return file;
}

static inline void check_same_entry(const dev_state_entry_t *a, const dev_state_entry_t *b)
{
    fuzz_check(b && strcmp(a->info.dtype, b->info.dtype) == 0 && a->info.rank == b->info.rank);
    fuzz_check(memcmp(a->info.shape, b->info.shape, a->info.rank * sizeof(int64_t)) == 0);
    fuzz_check(strcmp(a->info.tied_to, b->info.tied_to) == 0);
    /* Packings are numbered in the order of the file. */
    fuzz_check(a->packing ? b->packing != NULL : a->spelling == b->spelling);
    fuzz_check(strcmp(a->info.scheme, b->info.scheme) == 0 &&
               a->info.activation_dtype == b->info.activation_dtype);
    dev_error_t err;
    size_t size = a->info.bytes;
    char *bytes = malloc(2 * size + 1);
    fuzz_check(bytes && dev_entry_read(a, 0, bytes, size, &err) == DEV_OK);
    fuzz_check(dev_entry_read(b, 0, bytes + size, size, &err) == DEV_OK);
    fuzz_check(memcmp(bytes, bytes + size, size) == 0);
    free(bytes);
}

static inline void check_round_trip(const dev_state_t *state)
{
    dev_state_t *again;
    dev_status_t status = dev_state_save(state, fuzz_path("saved"));
    if (status == DEV_ERR_INVALID) { /* only an index can set a tie against the metadata */
        fuzz_check(strstr(dev_last_error(), "has another use"));
        return;
    }
    fuzz_check(status == DEV_OK && dev_state_open(fuzz_path("saved"), NULL, &again) == DEV_OK);
    const dev_contents_t *before = dev_state_contents(state), *after = dev_state_contents(again);
    fuzz_check(before->entry_count == after->entry_count && before->bytes == after->bytes);
    for (size_t i = 0; i < before->entry_count; i++)
        check_same_entry(dev_state_entry(state, i),
                         dev_state_find(again, before->entries[i]->name));
    fuzz_check(before->metadata_count == after->metadata_count);
    for (size_t i = 0; i < before->metadata_count; i++) {
        const char *value = dev_state_metadata(again, before->metadata[i]->key);
        fuzz_check(value && (strcmp(value, before->metadata[i]->value) == 0 ||
                             dev_starts_with(before->metadata[i]->key, DEV_PACKING_KEY)));
    }
    dev_state_destroy(&again);
}

/* A checkpoint is refused by name, or else saves and reloads as it was. Returns which. */
static inline bool check_checkpoint(const char *path)
{
    dev_state_t *state;
    dev_status_t status = dev_state_open(path, NULL, &state);
    if (status != DEV_OK) {
        /* A shard's name may be too long for the system. */
        fuzz_check(status == DEV_ERR_FORMAT || status == DEV_ERR_NOT_FOUND ||
                   (status == DEV_ERR_SYSTEM && strstr(dev_last_error(), "too long")));
        fuzz_check(*dev_last_error());
        return false;
    }
    check_round_trip(state);
    dev_state_destroy(&state);
    return true;
}

#endif
