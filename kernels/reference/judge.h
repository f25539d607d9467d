/* What a reference gives its values to. A judge compares each with a device's result, within its
 * allowance, and keeps the worst; or else stores them. docs/formats.md derives the bounds. */
#ifndef DEV_KERNELS_REFERENCE_JUDGE_H
#define DEV_KERNELS_REFERENCE_JUDGE_H

#include "kernels/reference/verify.h"

/* The relative error of one fp32 step. Twice that of rounding to nearest, as matrix units may
 * truncate. Each step may also flush a subnormal, which loses less than FLT_MIN. */
#define DEV_STEP_ERROR 0x1p-23

/* What a correct device may hold in fp32, before it rounds to the output's type. An integer output
 * must be `value`. */
typedef struct {
    double value;
    double drift;    /* how far from `value` */
    bool may_rise;   /* to +Inf, on the way */
    bool may_fall;   /* to -Inf */
    bool may_be_nan; /* though `value` is not */
} dev_expected_t;

/* Start one with dev_judge_begin(). */
typedef struct {
    const dev_op_t *op;       /* with the results */
    bool computes;            /* it stores the values there */
    const dev_op_t *unjudged; /* may have a copy of an updated operand, which gets what is judged */
    int64_t counts[DEV_MAX_OPERANDS]; /* of the elements that it has been given */

    /* The worst element so far. */
    unsigned operand;
    int64_t at;
    double ratio, found, expected, allowance;
} dev_judge_t;

static inline dev_judge_t dev_judge_begin(const dev_op_t *op)
{
    return (dev_judge_t){.op = op, .at = -1};
}

/* Gives it one element of the operand of that number, which is not quantised. */
void dev_expect(dev_judge_t *judge, unsigned operand, int64_t row, int64_t column,
                dev_expected_t expected);

/* The same for an integer or a bool, which must be `value`, wrapped to its type. */
void dev_expect_integer(dev_judge_t *judge, unsigned operand, int64_t row, int64_t column,
                        int64_t value);

/* What the device gave there; NaN if the judge computes. Where several answers are right, as in a
 * tie, a reference expects this one if it is among them. */
double dev_judge_found(const dev_judge_t *judge, unsigned operand, int64_t row, int64_t column);

dev_verdict_t dev_judge_verdict(const dev_judge_t *judge);

/* A sum of products, with what bounds the error of computing it in fp32. */
typedef struct {
    double value;
    double gains, losses; /* the magnitudes of its positive and of its negative products */
    double terms;         /* how many products are not zero */
} dev_sum_t;

static inline void dev_sum_add(dev_sum_t *sum, double product)
{
    sum->value += product;
    sum->gains += DEV_MAX(product, 0);
    sum->losses -= DEV_MIN(product, 0);
    sum->terms += product != 0;
}

/* That sum in fp32 and in any order, with `more_steps` roundings besides the additions. */
dev_expected_t dev_expect_sum(dev_sum_t sum, int more_steps);

/* "element [3, 5]", for a row-major index. */
dev_text_t dev_element_text(const dev_layout_t *layout, int64_t at);

#endif
