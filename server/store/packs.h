/* The files in packs/, as the store's thread handles them. Each call takes that directory, and
 * each int that is returned is 0 or an errno. */
#ifndef DEV_SERVER_STORE_PACKS_H
#define DEV_SERVER_STORE_PACKS_H

#include "server/store/format.h"

typedef struct {
    uint64_t number;
    int64_t used_ns;
} found_pack_t;

typedef struct {
    int directory, error; /* with an error, it has missed some */
    found_pack_t *packs;  /* the least recently used first. The caller frees it */
    size_t count, capacity;
    uint64_t last_number;
} pack_list_t;

/* Passes over files with other names. */
pack_list_t packs_list(int directory);

/* ENODATA is for a file that is no whole pack. */
int pack_read_index(int directory, uint64_t number, pack_index_t *out_index,
                    uint64_t *out_file_size);

/* Whether the bytes at that offset have the key's hash. If so, it waits for the disk to have them.
 */
bool pack_confirm(int directory, uint64_t number, uint64_t offset, const blob_key_t *key);

/* If this fails, the blob is listed again after a restart, and verified when it is read. */
void pack_erase_key(int directory, uint64_t number, size_t slot);

/* Gives the disk back the blocks within that range, which then reads as zeros. On a file system
 * that cannot, it does nothing. */
void pack_punch_hole(int directory, uint64_t number, uint64_t start, uint64_t end);

/* What the file takes on the disk, or `otherwise` if that cannot be learnt. */
uint64_t pack_allocated_bytes(int directory, uint64_t number, uint64_t otherwise);

void pack_set_used(int directory, uint64_t number, int64_t used_ns);
int pack_delete(int directory, uint64_t number);

#endif
