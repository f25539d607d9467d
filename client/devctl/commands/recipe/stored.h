/* A or B as a recipe's files hold it, and the conversion to and from the API's K-last layout. */
#ifndef DEVCTL_COMMANDS_RECIPE_STORED_H
#define DEVCTL_COMMANDS_RECIPE_STORED_H

#include "client/devctl/commands/recipe/case.h"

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
