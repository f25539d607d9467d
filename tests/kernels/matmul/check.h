/* What the tests of the tuned matmul share: the devices, the pairs of types, and the checks. */
#ifndef DEV_TESTS_KERNELS_MATMUL_CHECK_H
#define DEV_TESTS_KERNELS_MATMUL_CHECK_H

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"
#include "tests/kernels/matmul/cases.h"
#include "tests/kernels/op_builder.h"

#ifdef DEV_EMULATED
enum { FIRST_ISA = DEV_ISA_PORTABLE + 1, ROUNDS = 1 };
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { FIRST_ISA = DEV_ISA_PORTABLE, ROUNDS = 1 };
#else
enum { FIRST_ISA = DEV_ISA_PORTABLE, ROUNDS = 2 };
#define FULL_SPEED
#endif

#define FOR_EACH_ISA(isa) for (dev_isa_t isa = (dev_isa_t)FIRST_ISA; (isa) < isa_end; (isa)++)

/* Of 1, 3 and 16 threads. */
enum { THREAD_COUNTS = 3 };
extern dev_cpu_t *cpus[DEV_ISA_END][THREAD_COUNTS];
extern dev_isa_t isa_end;

typedef struct {
    dev_dtype_t a, b;
} pair_t;

/* Every pair of families that can be multiplied. */
extern pair_t pairs[DEV_DTYPE_END * DEV_DTYPE_END];
extern size_t pair_count;

/* Any types of those families. */
pair_t draw_types(pair_t families, dev_random_t *random);

/* Rows of A, for both kinds of path. */
extern const int64_t heights[3];

static inline int64_t between(dev_random_t *random, int64_t least, int64_t most)
{
    return least + dev_random_below(random, most - least + 1);
}

/* A case of any types of those families, with M, N and K each between two of the bounds. */
matmul_case_t case_within(pair_t families, const int64_t bounds[6], dev_random_t *random);

/* Returns the kernel's name. */
const char *run(dev_cpu_t *cpu, const dev_op_t *op);

/* Fails the test. */
void report(const dev_op_t *op, const char *kernel, const char *what);

/* Each set's result is right, and has the same bits on any number of threads. Frees the op.
 * Returns the most products that a set took in double precision. */
int64_t check(dev_op_t op);

/* For sums that need no rounding: each set gives the reference's very values. Frees the op. */
void check_exactly(dev_op_t op);

/* How many runs since the last call had that in their kernel's name. */
size_t count_runs(const char *part_of_name);

/* Each returns the number of its tests that failed. */
int test_shapes(void);
int test_quantized(void);
int test_extremes(void);
int test_sizes(void);
int test_interface(void);

#endif
