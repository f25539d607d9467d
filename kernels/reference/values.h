/* What the operands of an example may hold. */
#ifndef DEV_KERNELS_REFERENCE_VALUES_H
#define DEV_KERNELS_REFERENCE_VALUES_H

#include "kernels/reference/host.h"

/* For inputs other than counts and indices. */
typedef enum {
    DEV_VALUES_RANDOM,
    DEV_VALUES_ZEROS,
    DEV_VALUES_ONE_SIGN,   /* nothing cancels, so a short accumulator shows */
    DEV_VALUES_NON_FINITE, /* a few NaNs and infinities, in elements and in scales */
    DEV_VALUES_LIMITS,     /* the ends of each float type's range, and the ties there */
    DEV_VALUES_TIES,       /* halfway between two codes of a quantised type */
    DEV_VALUES_WIDE,       /* floats up to 128, which saturate an activation */
    DEV_VALUES_SUBNORMAL,
    DEV_VALUES_EVERY_CODE,      /* in 256 × 256: each 16-bit pattern, or each code by each scale */
    DEV_VALUES_EXTREME_SCALES,  /* the second input's rows run from 2^-127 to 2^127 */
    DEV_VALUES_OPPOSITE_SCALES, /* huge blocks meet tiny ones, and the products are ordinary */
} dev_values_t;

/* For counts and indices. */
typedef enum {
    DEV_INDICES_UNEVEN, /* indices repeat; one count is 0, and a few rows are left over */
    DEV_INDICES_SPREAD, /* indices are a shuffle; counts take every row, as a router's do */
    DEV_INDICES_ZEROS,
    /* From here on one of them is bad, and the op must fail with DEV_ERR_RANGE. */
    DEV_INDICES_NEGATIVE,
    DEV_INDICES_PAST_END, /* by one */
    DEV_INDICES_HUGE,     /* the type's largest, which overflows a sum or an offset */
    DEV_INDICES_WRAPPING, /* an int64 whose low half is valid */
} dev_indices_t;

/* Both fill a dense operand. `place` is the input's in dev_op_t.in. */
void dev_draw_values(const dev_operand_t *operand, dev_values_t values, int place,
                     dev_random_t *random);
void dev_draw_indices(const dev_operand_t *operand, dev_role_t role, int64_t bound,
                      dev_indices_t indices, dev_random_t *random);

#endif
