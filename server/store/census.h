/* The packs that a daemon finds at its start. */
#ifndef DEV_SERVER_STORE_CENSUS_H
#define DEV_SERVER_STORE_CENSUS_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t number;
    int64_t used_ns;
} found_pack_t;

typedef struct {
    int directory;
    found_pack_t *packs; /* the least recently used first. The caller frees it */
    size_t count, capacity;
    uint64_t last_number;
} census_t;

/* Passes over files with other names. */
census_t census_take(int directory);

#endif
