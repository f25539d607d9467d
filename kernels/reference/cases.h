/* The test cases of an op. Each is a form of example, applied to one variant. Every op gets the
 * forms in cases.c, and its reference may add more. Each combination of types gets a case. */
#ifndef DEV_KERNELS_REFERENCE_CASES_H
#define DEV_KERNELS_REFERENCE_CASES_H

#include "kernels/reference/example.h"

/* The ways in which a variant can be unusual. */
enum {
    DEV_VARY_TYPES = 1,   /* it has a type other than bf16, qint8 or mxfp4 where it may have bf16 */
    DEV_VARY_PARAMS = 2,  /* a flag or a choice is not 0 */
    DEV_VARY_INDICES = 4, /* its counts or indices are int64 */
    DEV_VARY_OPTIONAL = 8, /* it has an optional operand */
    DEV_VARY_OUT = 16,     /* only a reference's `unusual` gives this */
};

/* Where the operands lie, and how the op runs. */
typedef enum {
    DEV_SETUP_GUARDED,     /* each output is a view between guard rows */
    DEV_SETUP_WHOLE,       /* each operand is a tensor of its own */
    DEV_SETUP_VIEWS,       /* each is a view from row 1, so barely aligned */
    DEV_SETUP_IN_PLACE,    /* `out` is the first input that it may alias */
    DEV_SETUP_REWRITTEN,   /* it runs again after new inputs are written, which no cache may miss */
    DEV_SETUP_RECOPIED,    /* likewise, but an op on the device brings the new inputs */
    DEV_SETUP_HOST_COUNTS, /* through dev_grouped_matmul_host() */
    DEV_SETUP_EVERY_KERNEL, /* once on each of the device's kernels that can run it */
} dev_setup_t;

typedef struct {
    const char *name; /* NULL: named after its size */
    int64_t rows, columns, depth, batch;
    bool strided;

    /* It goes to each variant that is unusual in all the ways of `needs`, and beyond those in none
     * but the ways of `varies`: its types, and one other way at a time. */
    unsigned varies, needs;

    dev_values_t values;
    dev_indices_t indices;
    dev_setup_t setup;
    double reals[DEV_MAX_OP_PARAMS]; /* the values of real parameters */
    void (*reshape)(dev_op_t *op);   /* may be NULL; a result that is not valid makes no case */
} dev_form_t;

typedef struct {
    dev_op_t op; /* checked, and without memory */
    const dev_form_t *form;
    dev_text_t types, variant; /* "bf16-mxfp4-f32" and "nt.33x67x131"; together they are unique */
} dev_case_t;

void dev_cases_visit(const dev_op_def_t *def, void (*visit)(void *context, const dev_case_t *found),
                     void *context);

/* In type_cases.c. Variants have only the usual type of each family, so these bring in the others,
 * and give the main pairs of a matmul more forms. */
typedef struct {
    uint64_t ops;            /* DEV_OP_BIT() of each */
    const dev_form_t *forms; /* ends with one that has no name */
    /* Each has the names of the required inputs' types, but counts and indices, and then that of
     * `out`. "*" is in turn each type that is not its family's usual one. It ends with NULLs. */
    const char *const (*types)[3];
} dev_type_cases_t;

/* Ends with a zeroed entry. */
extern const dev_type_cases_t dev_type_cases[];

/* The types of an op's required inputs but counts and indices, and then that of `out`. */
dev_text_t dev_op_types_text(const dev_op_t *op);

#endif
