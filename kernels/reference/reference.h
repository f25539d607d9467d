/* The plain scalar definition of every op. Each back end is judged against it. */
#ifndef DEV_KERNELS_REFERENCE_REFERENCE_H
#define DEV_KERNELS_REFERENCE_REFERENCE_H

#include "kernels/reference/cases.h"
#include "kernels/reference/host.h"
#include "kernels/reference/judge.h"

typedef struct {
    /* An op has one of these three. Each is given a checked op on host memory, with any strides
     * that its description allows, valid counts and indices, and something to write. */

    /* For an op with one right answer: writes it. */
    void (*write)(const dev_op_t *op);
    /* For one whose only output is defined an element at a time. */
    dev_expected_t (*element)(const dev_op_t *op, int64_t row, int64_t column);
    /* For any other: gives dev_expect() each element that it writes, once, in any order, such as a
     * row at a time. It fails only for lack of memory. */
    dev_status_t (*expect)(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err);

    /* Makes an example of a variant: gives a shape to each input, and to an output if that cannot
     * be inferred. It may set an integer or a real parameter that is 0. */
    void (*shape)(dev_op_t *op, dev_example_size_t size);

    /* Mends an example's random values where they are not valid. May be NULL. */
    void (*draw)(const dev_op_t *op, dev_random_t *random);

    /* Test cases beyond those that every op gets. DEV_FORMS() sets these two. */
    const dev_form_t *forms;
    size_t form_count;

    /* A variant's DEV_VARY_TYPES, DEV_VARY_PARAMS and DEV_VARY_OUT. NULL: as cases.h says. */
    unsigned (*unusual)(const dev_op_t *variant);
} dev_reference_t;

#define DEV_FORMS(array) .forms = (array), .form_count = DEV_COUNT(array)

#define DEV_REFERENCE_DECLARE(constant, code, name)                                                \
    extern const dev_reference_t dev_reference_##name;
#define DEV_REFERENCE_ENTRY(constant, code, name) [DEV_OP_INDEX(code)] = &dev_reference_##name,
DEV_OPS(DEV_REFERENCE_DECLARE)
extern const dev_reference_t *const dev_reference_list[DEV_MAX_OPS];

/* An op with no reference is an error, so nothing can pass for lack of one. */
dev_status_t dev_reference_find(const dev_op_t *op, const dev_reference_t **out_reference,
                                dev_error_t *err);

/* Runs a checked op on host memory. It works in double precision and rounds once, so its result is
 * the one that a device's fp32 sum approximates. Bad counts or indices fail before it writes. */
dev_status_t dev_reference_run(const dev_op_t *op, dev_error_t *err);

/* Gives the judge all that an op writes, by its reference's `element` or `expect`. */
dev_status_t dev_reference_expect(const dev_reference_t *reference, const dev_op_t *op,
                                  dev_judge_t *judge, dev_error_t *err);

/* For `shape`: makes an operand [batch, rows, columns], or with a batch of 0 [rows, columns]. */
void dev_shape_matrices(dev_operand_t *operand, int64_t batch, int64_t rows, int64_t columns);

/* The `shape` of an op whose first input has the shape of its result. */
void dev_shape_like_result(dev_op_t *op, dev_example_size_t size);

#endif
