/* The driver for libFuzzer. It writes the target's seeds into $DEVD_FUZZ_CORPUS, if that is set. */
#include "tests/fuzz/frame.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    fuzz_start();
    const char *corpus = getenv("DEVD_FUZZ_CORPUS");
    for (size_t i = 0; corpus && i < fuzz_seed_count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/seed-%zu", corpus, i);
        fuzz_write(path, fuzz_seeds[i].data, fuzz_seeds[i].size);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_one(data, size);
    return 0;
}
