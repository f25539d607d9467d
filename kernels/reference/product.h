/* A plain or grouped matmul as a list of matrix products, and their sums in double precision: what
 * the reference and the verifier share. */
#ifndef DEV_KERNELS_REFERENCE_PRODUCT_H
#define DEV_KERNELS_REFERENCE_PRODUCT_H

#include "kernels/reference/reference.h"

/* One side of a product: `lines` runs of K elements, the rows of `a` or the columns of `b`. */
typedef struct {
    const dev_operand_t *operand;
    int64_t first_row; /* of the operand as it is stored */
    int64_t lines;
    bool k_first; /* stored [K, lines] */
} dev_factor_t;

/* A batch entry or a group. The rows after the last group are a product with K = 0 and no bias. */
typedef struct {
    dev_factor_t a, b;
    int64_t k;
    const dev_operand_t *bias; /* NULL if there is none */
    int64_t bias_row;
    int64_t out_row; /* its first */
    int64_t next;    /* the number of the product after it */
} dev_product_t;

/* Steps a product that starts as zeros through an op with checked counts. False after the last. */
bool dev_product_next(const dev_op_t *op, dev_product_t *product);

#define DEV_TILE_SIDE 32

/* A part of a product's result, at most DEV_TILE_SIDE each way. */
typedef struct {
    int64_t row, column, rows, columns;
} dev_tile_t;

/* The tile that starts there and is `side` each way, or less at the edges. */
dev_tile_t dev_product_tile(const dev_product_t *product, int64_t row, int64_t column,
                            int64_t side);

/* Gives a judge the tile's elements, bias included, with their allowances. */
void dev_judge_tile(dev_judge_t *judge, const dev_product_t *product, dev_tile_t tile);

/* The relative error allowed in each weight. With 16-bit activations, a device may round a weight's
 * scale to their type, and then the weight. That is no concession for MX weights, which bf16 holds,
 * nor for qint8, whose scale factors out. */
double dev_product_weight_rounding(dev_dtype_t a, dev_dtype_t b);

#endif
