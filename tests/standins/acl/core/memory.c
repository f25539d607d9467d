#include "memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Device blocks start this far into their pages: ACL promises no more than 64-byte alignment. */
#define DEVICE_SKEW 64

static sim_block_t *blocks;

static void *map(size_t size, int protection)
{
    void *pages = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

sim_block_t *sim_block_new(int device, size_t size)
{
    sim_block_t block = {.next = blocks, .size = size, .device = device};
    void *bytes = map(size, PROT_READ | PROT_WRITE);
    if (!bytes)
        return NULL;
    block.address = (uintptr_t)bytes;
    if (device != SIM_PINNED) {
        void *facade = map(size + DEVICE_SKEW, PROT_NONE);
        if (!facade) {
            munmap(bytes, size);
            return NULL;
        }
        block.address = (uintptr_t)facade + DEVICE_SKEW;
        block.complement = bytes;
        sim_devices[device].used_bytes += size;
    }
    blocks = memcpy(sim_calloc(1, sizeof block), &block, sizeof block);
    return blocks;
}

void sim_block_destroy(sim_block_t *block)
{
    sim_block_t **link = &blocks;
    while (*link != block)
        link = &(*link)->next;
    *link = block->next;
    if (block->complement) {
        munmap(block->complement, block->size);
        munmap((void *)(block->address - DEVICE_SKEW), block->size + DEVICE_SKEW);
        sim_devices[block->device].used_bytes -= block->size;
    } else {
        munmap((void *)block->address, block->size);
    }
    free(block);
}

sim_block_t *sim_block_at(uintptr_t address)
{
    sim_block_t *block = blocks;
    while (block && address - block->address >= block->size)
        block = block->next;
    return block;
}

void sim_check_on_device(const char *function, const char *what, sim_range_t range)
{
    const sim_block_t *block = sim_block_at(range.address);
    if (!block || block->device != sim_current)
        sim_misuse(function, "%s at %#zx is not in the memory of device %d", what, range.address,
                   sim_current);
    if (range.size > block->address + block->size - range.address)
        sim_misuse(function, "%s, %zu bytes at offset %zu, runs past its allocation of %zu", what,
                   range.size, range.address - block->address, block->size);
}

void sim_blocks_check_none_left(const char *when)
{
    if (blocks)
        sim_misuse(when, "leak of %zu bytes of %s memory", blocks->size,
                   blocks->complement ? "device" : "pinned");
}

bool sim_ranges_overlap(sim_range_t a, sim_range_t b)
{
    return a.size && b.size && a.address < b.address + b.size && b.address < a.address + a.size;
}

/* Where the bytes of an address are, and what they have been XORed with. */
static uint8_t *locate(uintptr_t address, uint8_t *out_mask)
{
    const sim_block_t *block = sim_block_at(address);
    bool hidden = block && block->complement;
    *out_mask = hidden ? 0xFF : 0;
    return hidden ? block->complement + (address - block->address) : (uint8_t *)address;
}

uint8_t *sim_complement_at(uintptr_t device_address)
{
    uint8_t mask;
    return locate(device_address, &mask);
}

void sim_copy(uintptr_t to, uintptr_t from, size_t size)
{
    uint8_t to_mask, from_mask;
    uint8_t *target = locate(to, &to_mask);
    const uint8_t *source = locate(from, &from_mask);
    uint8_t mask = to_mask ^ from_mask;
    for (size_t i = 0; i < size; i++)
        target[i] = source[i] ^ mask;
}

void sim_fill(uintptr_t to, int byte, size_t size)
{
    uint8_t mask;
    uint8_t *target = locate(to, &mask);
    memset(target, byte ^ mask, size);
}
