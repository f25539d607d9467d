/* Device and pinned memory. A device address points at pages that cannot be touched; its bytes are
 * elsewhere, complemented, so that memory never written reads as 0xFF (NaN) at no cost. */
#ifndef DEV_TESTS_ACL_MEMORY_H
#define DEV_TESTS_ACL_MEMORY_H

#include "process.h"

#define SIM_PINNED (-1)

typedef struct sim_block {
    struct sim_block *next;
    uintptr_t address;
    size_t size;
    int device; /* or SIM_PINNED */
    uint8_t *complement;
} sim_block_t;

typedef struct {
    uintptr_t address;
    size_t size;
    bool written;
} sim_range_t;

/* NULL if the host has no room. */
sim_block_t *sim_block_new(int device, size_t size);
void sim_block_destroy(sim_block_t *block);

/* The live block that holds `address`, or NULL. */
sim_block_t *sim_block_at(uintptr_t address);

/* A misuse unless the range lies within one block of the current device. */
void sim_check_on_device(const char *function, const char *what, sim_range_t range);
void sim_blocks_check_none_left(const char *when);

bool sim_ranges_overlap(sim_range_t a, sim_range_t b);

/* These take checked addresses, of the host or of a device. */
uint8_t *sim_complement_at(uintptr_t device_address);
void sim_copy(uintptr_t to, uintptr_t from, size_t size);
void sim_fill(uintptr_t to, int byte, size_t size);

#endif
