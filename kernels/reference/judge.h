/* The error bounds, and the search for the element that is worst by them. docs/formats.md derives
 * the bounds. */
#ifndef DEV_KERNELS_REFERENCE_JUDGE_H
#define DEV_KERNELS_REFERENCE_JUDGE_H

#include "kernels/reference/product.h"
#include "kernels/reference/verify.h"

/* Start one with dev_judge_begin(). The rest is the worst element so far. */
typedef struct {
    const dev_op_t *op;
    int64_t at;
    double ratio, found, expected, allowance;
} dev_judge_t;

static inline dev_judge_t dev_judge_begin(const dev_op_t *op)
{
    return (dev_judge_t){.op = op, .at = -1};
}

/* Each compares a part of op->out with the reference. */
void dev_judge_tile(dev_judge_t *judge, const dev_product_t *product, dev_tile_t tile);
void dev_judge_row_sum(dev_judge_t *judge, int64_t row, int64_t column);
void dev_judge_activation(dev_judge_t *judge, int64_t row, int64_t column);

dev_verdict_t dev_judge_verdict(const dev_judge_t *judge);

/* "element [3, 5]", for a row-major index. */
dev_text_t dev_element_text(const dev_layout_t *layout, int64_t at);

#endif
