/* The driver for ordinary builds. With no arguments it tries the seeds, then a fixed sequence of
 * mutations of them. Given files, such as a campaign's findings, it tries those. */
#include "proto/base/error.h"
#include "tests/fuzz/frame.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_EDITS 4
#define MAX_RUN   32 /* bytes that one edit adds or removes */

static size_t random_below(size_t limit)
{
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return limit ? (size_t)(state >> 33) % limit : 0;
}

static void insert_from_a_seed(fuzz_input_t *input, size_t at)
{
    const fuzz_input_t *other = &fuzz_seeds[random_below(fuzz_seed_count)];
    size_t from = random_below(other->size), run = 1 + random_below(MAX_RUN);
    run = DEV_MIN(run, other->size - from);
    memmove(input->data + at + run, input->data + at, input->size - at);
    memcpy(input->data + at, other->data + from, run);
    input->size += run;
}

/* Most edits keep the size, since most formats hold lengths. */
static void edit(fuzz_input_t *input)
{
    static const uint8_t edges[] = {0, 1, 0x7F, 0x80, 0xCF, 0xDD, 0xFF, '0', '9', '-', '"', '\n'};
    size_t at = random_below(input->size), run = 1 + random_below(MAX_RUN);
    run = DEV_MIN(run, input->size - at);
    switch (input->size ? random_below(12) : 0) {
    case 0:
        insert_from_a_seed(input, at);
        break;
    case 1:
        memmove(input->data + at, input->data + at + run, input->size - at - run);
        input->size -= run;
        break;
    case 2:
        input->size = at;
        break;
    case 3:
        memmove(input->data + at, input->data + random_below(input->size - run + 1), run);
        break;
    case 4:
    case 5:
    case 6:
        input->data[at] = edges[random_below(sizeof edges)];
        break;
    case 7:
    case 8:
        input->data[at] = (uint8_t)(input->data[at] + (random_below(2) ? 1 : -1));
        break;
    default:
        input->data[at] ^= (uint8_t)(1U << random_below(8));
    }
}

/* From memory of exactly its size, so that a sanitizer sees a read past the end. */
static void try_input(const fuzz_input_t *input)
{
    uint8_t *exact = malloc(DEV_MAX(input->size, 1));
    fuzz_check(exact);
    fuzz_one(memcpy(exact, input->data, input->size), input->size);
    free(exact);
}

static void try_mutation(const fuzz_input_t *seed)
{
    fuzz_input_t input = {malloc(seed->size + (size_t)MAX_EDITS * MAX_RUN), seed->size};
    fuzz_check(input.data);
    memcpy(input.data, seed->data, seed->size);
    for (size_t edits = random_below(2) ? 1 : 1 + random_below(MAX_EDITS); edits > 0; edits--)
        edit(&input);
    try_input(&input);
    free(input.data);
}

static void try_file(const char *path)
{
    FILE *file = fopen(path, "re");
    fuzz_check(file && fseek(file, 0, SEEK_END) == 0);
    fuzz_input_t input = {.size = (size_t)ftell(file)};
    input.data = malloc(input.size + 1);
    rewind(file);
    fuzz_check(input.data && fread(input.data, 1, input.size, file) == input.size);
    fclose(file);
    try_input(&input);
    free(input.data);
}

int main(int argc, char **argv)
{
    unsigned mutations = fuzz_start();
    for (int i = 1; i < argc; i++)
        try_file(argv[i]);
    if (argc > 1)
        return 0;
    fuzz_check(fuzz_seed_count > 0);
    for (size_t i = 0; i < fuzz_seed_count; i++)
        try_input(&fuzz_seeds[i]);
    for (unsigned i = 0; i < mutations; i++)
        try_mutation(&fuzz_seeds[i % fuzz_seed_count]);
    printf("%zu seeds and %u mutations passed\n", fuzz_seed_count, mutations);
    return 0;
}
