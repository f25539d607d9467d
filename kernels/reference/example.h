/* Valid, seeded examples of any op: for known-answer checks, conformance cases, benchmarks and
 * fuzzers. Pick a variant, give it a size, and if it is to run, fill it. */
#ifndef DEV_KERNELS_REFERENCE_EXAMPLE_H
#define DEV_KERNELS_REFERENCE_EXAMPLE_H

#include "kernels/reference/values.h"

/* A variant is a dev_op_t with only its code, its operands' types, and its flags and choices. These
 * are sets to draw them from, with a bit for each value. An empty set stands for all. */
typedef struct {
    dev_opcode_t code;
    uint64_t dtypes[DEV_MAX_OPERANDS]; /* bit 0: the operand is absent */
    uint64_t params[DEV_MAX_OP_PARAMS];
} dev_variants_t;

/* Steps a variant that starts as zeros through all that are valid. False after the last. */
bool dev_variants_next(const dev_variants_t *variants, dev_op_t *variant);

/* Each op makes of these what it can, and any may be 0. */
typedef struct {
    int64_t rows, columns; /* of the result */
    int64_t depth; /* how many terms or candidates there are for an element: K of a matmul */
    int64_t batch; /* a leading dimension, or 0 for none; the groups of a grouped matmul */
    bool strided;  /* every operand that may have strides has some */
} dev_example_size_t;

/* Both are ragged. The first is within one tile of most kernels; the second has a batch, and fills
 * the largest tiles and starts others. */
extern const dev_example_size_t dev_example_small, dev_example_large;

/* Makes a variant, or any op, into a checked one of that size with the same types and parameters.
 * It has no memory. */
dev_status_t dev_example_shape(dev_op_t *op, dev_example_size_t size, dev_error_t *err);

/* Gives each operand of a checked op host memory of dev_operand_bytes(), and values: valid ones for
 * counts and indices, and random ones for the rest, the outputs too. The caller ends the op with
 * dev_example_free(), also after a failure. */
dev_status_t dev_example_fill(dev_op_t *op, uint64_t seed, dev_error_t *err);
dev_status_t dev_example_fill_with(dev_op_t *op, dev_values_t values, dev_indices_t indices,
                                   uint64_t seed, dev_error_t *err);
void dev_example_free(dev_op_t *op);

/* Whether a matmul's K is too long for the error bound to be sharp. It should then also be verified
 * on an example whose `a` is mostly zeros. The second call makes one, if it is needed. */
bool dev_example_needs_thinning(const dev_op_t *op);
bool dev_example_thin(const dev_op_t *op, uint64_t seed);

#endif
