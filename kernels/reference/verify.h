/* Judges a result against the reference, with an allowance derived from the types and from K. */
#ifndef DEV_KERNELS_REFERENCE_VERIFY_H
#define DEV_KERNELS_REFERENCE_VERIFY_H

#include "proto/ops/op.h"

typedef struct {
    bool passed;
    double worst;     /* the largest error divided by its allowance; at most 1 passes */
    int64_t worst_at; /* that element's row-major index in the output; -1 if there is none */
    dev_text_t text;  /* "element [3, 5] is 1.25, not 1.5 ± 0.004" */
} dev_verdict_t;

/* `op` is checked and on host memory, and its outputs hold the result to judge. Every element is
 * compared. A NaN or an infinity passes only where the reference has the same, or where a correct
 * fp32 computation can overflow. The inputs must be as they were before the op ran. */
dev_status_t dev_verify(const dev_op_t *op, dev_verdict_t *out_verdict, dev_error_t *err);

/* The same for any op, an update too: `before` has the operands as they were, and `after` those
 * that it wrote as they are. What an update was not to change must be as it was, bit for bit. */
dev_status_t dev_verify_change(const dev_op_t *before, const dev_op_t *after,
                               dev_verdict_t *out_verdict, dev_error_t *err);

/* As dev_verify() for a small op. A large matmul is judged by random projections and sampled
 * elements, in time near the size of its operands, with every element of the result taking part. It
 * fails only for an element that dev_verify() would fail too. */
dev_status_t dev_verify_quickly(const dev_op_t *op, uint64_t seed, dev_verdict_t *out_verdict,
                                dev_error_t *err);

/* The most that it allocates, which for a long, thin matmul is many times the operands. */
uint64_t dev_verify_quickly_bytes(const dev_op_t *op);

#endif
