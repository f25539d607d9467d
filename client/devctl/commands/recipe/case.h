/* The Ascend matmul recipes, and a case of one: its shape and layout options. docs/recipes.md
 * describes them. */
#ifndef DEVCTL_COMMANDS_RECIPE_CASE_H
#define DEVCTL_COMMANDS_RECIPE_CASE_H

#include "proto/ops/op.h"

typedef struct {
    const char *name;
    dev_dtype_t a, b, out;
    bool grouped;
    int64_t nz_width; /* elements in a row of an NZ tile of B; 0 if B is always ND */
    const char *result_file, *expected_file;
} ctl_recipe_t;

/* Ends with a zeroed entry. */
extern const ctl_recipe_t ctl_recipes[];

/* What the factor of a HiFloat8 recipe's sums belongs to. With groups, each has its own. */
typedef enum { CTL_NO_SCALING, CTL_PER_TENSOR, CTL_PER_COLUMN } ctl_scaling_t;

typedef struct {
    const ctl_recipe_t *recipe;
    const char *folder; /* holds input/ and output/; NULL: the current one */
    int64_t groups;     /* 0 for a recipe that has none */
    int64_t m, k, n;
    bool trans_a, trans_b, nz, scale_nz;
    ctl_scaling_t scaling; /* if the name does not say, ctl_factors_settle() does */
} ctl_case_t;

/* Reads NAME [GROUP_NUM] M K N [TRANS_A TRANS_B] into a case whose folder, nz and scale_nz are set,
 * and checks it against the recipe's limits. Fails with DEV_ERR_INVALID. */
dev_status_t ctl_case_parse(ctl_case_t *shape, char *const *words, size_t count, dev_error_t *err);

/* Those checks alone. */
dev_status_t ctl_case_check(const ctl_case_t *shape, dev_error_t *err);

/* The groups divide K, and each has its own C; otherwise they divide M. */
static inline bool ctl_case_splits_k(const ctl_case_t *shape)
{
    return shape->groups && shape->trans_a;
}

/* C as one matrix: with groups along K, theirs one below the other. */
dev_layout_t ctl_case_output(const ctl_case_t *shape);

/* The words that ctl_case_parse() reads for this recipe. */
const char *ctl_recipe_arguments(const ctl_recipe_t *recipe);

/* A weight_quant recipe: MXFP8 by MXFP4, in one layout, whose B is always NZ. */
static inline bool ctl_recipe_is_mixed(const ctl_recipe_t *recipe)
{
    return recipe->a != recipe->b;
}

/* Only this recipe has tiled scales, and groups along K. */
static inline bool ctl_recipe_is_grouped_fp8(const ctl_recipe_t *recipe)
{
    return recipe->grouped && recipe->b == DEV_MXFP8;
}

/* In stored.c. A or B as a recipe's files hold it, and the conversion to and from the API's K-last
 * layout. */

#define CTL_PAIR_SPAN (INT64_C(2) * DEV_MX_BLOCK) /* scales are stored two together */

/* A stack of matrices whose elements are (x, k), where x runs along M or N. */
typedef struct {
    dev_dtype_t dtype;
    int64_t count, xs, ks;
    bool k_first;
    int64_t nz_width; /* 0: ND */
    int64_t pairs;    /* of scales, for each x; 0 for a type that has none */
    bool scale_nz;
    uint8_t *elements, *scales; /* the two files' bytes, which the caller provides */
} ctl_stored_t;

/* `which` is DEV_IN_A or DEV_IN_B. */
ctl_stored_t ctl_stored_describe(const ctl_case_t *shape, int which);

size_t ctl_stored_element_bytes(const ctl_stored_t *stored);
size_t ctl_stored_scale_bytes(const ctl_stored_t *stored);

/* Where a natural operand begins along K: at 0, unless it is one group along K. */
typedef struct {
    int64_t k, pair;
} ctl_origin_t;

typedef enum { CTL_FROM_FILES, CTL_TO_FILES } ctl_direction_t;

/* Copies between the files' bytes and `natural`, which is [count, xs, any length that fits]. The
 * receiving side starts as zeros, which its padding stays. */
void ctl_stored_convert(const ctl_stored_t *stored, const dev_operand_t *natural,
                        ctl_origin_t origin, ctl_direction_t direction);

#endif
