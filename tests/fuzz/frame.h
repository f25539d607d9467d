/* What the two drivers share. */
#ifndef DEV_TESTS_FUZZ_FRAME_H
#define DEV_TESTS_FUZZ_FRAME_H

#include "tests/fuzz/fuzz.h"

typedef struct {
    uint8_t *data;
    size_t size;
} fuzz_input_t;

/* What fuzz_seed() has been given. */
extern fuzz_input_t *fuzz_seeds;
extern size_t fuzz_seed_count;

void fuzz_write(const char *path, const void *data, size_t size);

#endif
