/* Reads an input as a script of choices. Past its end every choice is 0. */
#ifndef DEV_TESTS_FUZZ_SCRIPT_H
#define DEV_TESTS_FUZZ_SCRIPT_H

#include "tests/fuzz/fuzz.h"

typedef struct {
    const uint8_t *at;
    size_t left;
} script_t;

/* A little-endian number of up to eight bytes. */
static inline uint64_t script_number(script_t *script, unsigned bytes)
{
    uint64_t number = 0;
    for (unsigned i = 0; i < bytes && script->left > 0; i++, script->left--)
        number |= (uint64_t)*script->at++ << 8 * i;
    return number;
}

/* The next `size` bytes, or as many as there are. */
static inline script_t script_part(script_t *script, size_t size)
{
    script_t part = {script->at, size < script->left ? size : script->left};
    script->at += part.left;
    script->left -= part.left;
    return part;
}

/* Seeds a target for which any bytes are a good script. */
static inline void script_seed_at_random(unsigned count)
{
    uint8_t bytes[512];
    uint32_t state = 1;
    while (count-- > 0) {
        for (size_t i = 0; i < sizeof bytes; i++) {
            state = state * 1664525 + 1013904223;
            bytes[i] = (uint8_t)(state >> 24);
        }
        fuzz_seed(bytes, sizeof bytes);
    }
}

#endif
