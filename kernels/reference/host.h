/* Operands in host memory, and seeded data for them. */
#ifndef DEV_KERNELS_REFERENCE_HOST_H
#define DEV_KERNELS_REFERENCE_HOST_H

#include "kernels/formats.h"
#include "proto/ops/op.h"

/* Checks the layout and allocates zeros. `data` holds the tensor's dev_layout_bytes() in the public
 * order, so one write or read moves it; `scales` points into it and may be unaligned. The caller
 * ends it with dev_operand_free(), which accepts a zeroed operand. */
dev_status_t dev_operand_alloc(const dev_layout_t *layout, dev_operand_t *out_operand,
                               dev_error_t *err);
void dev_operand_free(dev_operand_t *operand);

/* The bytes from its first element to the end of its last, and those of its scales. */
size_t dev_operand_bytes(const dev_operand_t *operand);

/* A dense layout of those bytes: its own, or if it is strided one row. */
dev_layout_t dev_operand_storage(const dev_operand_t *operand);

/* The address of an element of a type that is not quantised. */
void *dev_operand_at(const dev_operand_t *operand, int64_t row, int64_t column);

/* Rows of a dense operand, as a matrix in the same memory: if it is ordered, a whole one. */
dev_operand_t dev_operand_rows(const dev_operand_t *operand, int64_t first, int64_t count);

/* Between operands of one type, with any strides: one row, and all of one shape. */
void dev_operand_copy_row(const dev_operand_t *in, int64_t from, const dev_operand_t *out,
                          int64_t to);
void dev_operand_copy(const dev_operand_t *in, const dev_operand_t *out);

/* One element of any type, with its scale applied. */
double dev_operand_get(const dev_operand_t *operand, int64_t row, int64_t column);

/* The same for `count` elements of a row, from column `first`, and much faster. */
void dev_operand_get_run(const dev_operand_t *operand, int64_t row, int64_t first, int64_t count,
                         double *out_values);

/* Rounds `value` once into an element of a type that is not quantised. An integer type takes a
 * whole number in the range of int64, and wraps it to fit. */
void dev_operand_set(const dev_operand_t *operand, int64_t row, int64_t column, double value);

/* The same two for an integer or a bool, where a double would lose the low bits of an int64. */
int64_t dev_operand_get_integer(const dev_operand_t *operand, int64_t row, int64_t column);
void dev_operand_set_integer(const dev_operand_t *operand, int64_t row, int64_t column,
                             int64_t value);

/* The format of an MX type's elements. */
static inline dev_minifloat_t dev_mx_format(dev_dtype_t dtype)
{
    return dtype == DEV_MXFP4   ? dev_format_e2m1()
           : dtype == DEV_MXFP8 ? dev_format_e4m3()
                                : dev_format_e5m2();
}

/* The same numbers on every host. Any seed will do: (dev_random_t){seed}. */
typedef struct {
    uint64_t state;
} dev_random_t;

uint64_t dev_random_next(dev_random_t *random);

/* From 0 to bound - 1. */
int64_t dev_random_below(dev_random_t *random, int64_t bound);

/* Signed, finite values of about unit size, with varied scales; any value for an integer type.
 * The operand is dense. */
void dev_operand_randomize(const dev_operand_t *operand, dev_random_t *random);

#endif
