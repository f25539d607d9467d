/* The recipes' own pass rule, which compares a result with an expected file. */
#ifndef DEVCTL_COMMANDS_RECIPE_RULE_H
#define DEVCTL_COMMANDS_RECIPE_RULE_H

#include "proto/ops/op.h"

typedef struct {
    bool passed;
    dev_text_t text; /* the counts behind the outcome */
} ctl_ruling_t;

/* Compares the first `rows` rows of two matrices of one layout. */
ctl_ruling_t ctl_rule_apply(const dev_operand_t *result, const dev_operand_t *expected,
                            int64_t rows);

#endif
