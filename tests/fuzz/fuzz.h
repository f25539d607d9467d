/* A fuzz target is a file fuzz_NAME.c that defines these two functions. */
#ifndef DEV_TESTS_FUZZ_H
#define DEV_TESTS_FUZZ_H

#include <stddef.h>
#include <stdint.h>

/* Called once, first. Sets up whatever the target keeps, and gives fuzz_seed() some good inputs.
 * Returns how many mutations of them the short test tries: about half a second's worth. */
unsigned fuzz_start(void);

/* Tries one input. A fault is a crash, a sanitizer's report, a leak or a failed fuzz_check(). */
void fuzz_one(const uint8_t *data, size_t size);

/* ---- What the frame offers them ---- */

/* Copies the input. */
void fuzz_seed(const void *data, size_t size);

#define fuzz_check(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* The path of `name` in a folder of this process's own, which goes when it exits. The folder holds
 * only files. Give a string literal: the same name yields the same path, valid until the exit. */
const char *fuzz_path(const char *name);

/* Makes that file hold `data`, and returns its path. */
const char *fuzz_file(const char *name, const void *data, size_t size);

#endif
