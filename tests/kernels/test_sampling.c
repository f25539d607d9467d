/* What the cases of route and sample cannot show: which choices the verifier admits, and that a
 * device which flushes subnormals would draw the same tokens. */
#include <float.h>

#include "kernels/sampling.h"
#include "proto/ops/defs/sampling.h"
#include "tests/kernels/op_builder.h"

#define NEAR_2 0x1.000002p1 /* the next f32 */

/* Whether one token may get those two of six experts, with their own weights and those counts. */
static bool admits(const double *logits, int64_t groups, const double *experts,
                   const double *counts)
{
    double weights[2];
    for (int j = 0; j < 2; j++)
        weights[j] = 1 / (1 + exp(-logits[(int)experts[j] % 6]));
    dev_op_t op = {.code = DEV_OP_ROUTE, .out = operand_of(LAYOUT(DEV_F32, 1, 2), weights)};
    op.operands[DEV_ROUTE_LOGITS] = operand_of(LAYOUT(DEV_F32, 1, 6), logits);
    op.operands[DEV_ROUTE_EXPERTS] = operand_of(LAYOUT(DEV_INT32, 1, 2), experts);
    if (counts)
        op.operands[DEV_ROUTE_COUNTS] = operand_of(LAYOUT(DEV_INT32, 6), counts);
    op.params[DEV_ROUTE_K].integer = 2;
    op.params[DEV_ROUTE_SCORING].integer = DEV_SCORE_SIGMOID;
    op.params[DEV_ROUTE_GROUPS].integer = groups;
    op.params[DEV_ROUTE_GROUPS_KEPT].integer = 1;
    op = checked(op);
    const bool passed = verdict_on(&op).passed;
    free_op(&op);
    return passed;
}

static void close_experts_may_go_either_way(void **state)
{
    (void)state;
    const double *logits = VALUES(3, 2, NEAR_2, 1.999, 0, 0);
    assert_true(admits(logits, 0, VALUES(0, 2), NULL));
    assert_true(admits(logits, 0, VALUES(0, 1), NULL));
    assert_false(admits(logits, 0, VALUES(0, 3), NULL));
    assert_false(admits(logits, 0, VALUES(2, 0), NULL));
    assert_false(admits(logits, 0, VALUES(2, 1), NULL));
    assert_false(admits(logits, 0, VALUES(0, 0), NULL));
    assert_false(admits(logits, 0, VALUES(0, 8), NULL));
}

static void the_other_outputs_follow_the_choice(void **state)
{
    (void)state;
    const double *logits = VALUES(3, 2, NEAR_2, 0, 0, 0);
    assert_true(admits(logits, 0, VALUES(0, 1), VALUES(1, 1, 0, 0, 0, 0)));
    assert_false(admits(logits, 0, VALUES(0, 1), VALUES(1, 0, 1, 0, 0, 0)));
}

static void close_groups_may_go_either_way(void **state)
{
    (void)state;
    const double *logits = VALUES(2, -1, 1, NEAR_2, 1.999, 1.5);
    assert_true(admits(logits, 3, VALUES(3, 2), NULL));
    assert_true(admits(logits, 3, VALUES(0, 1), NULL));
    assert_false(admits(logits, 3, VALUES(3, 0), NULL));
    assert_false(admits(logits, 3, VALUES(4, 5), NULL));
}

static void a_kept_group_gives_its_best(void **state)
{
    (void)state;
    const double *logits = VALUES(3, 2, 1, 0, 0, 0);
    assert_true(admits(logits, 2, VALUES(0, 1), NULL));
    assert_false(admits(logits, 2, VALUES(0, 2), NULL));
}

static float flushed(float value)
{
    return fabsf(value) < FLT_MIN ? 0 : value;
}

/* The penalty makes no subnormal, and at the highest rate a weight does not notice one. */
static void subnormals_do_not_matter(void **state)
{
    (void)state;
    const dev_sampler_t sampler = dev_sampler(FLT_TRUE_MIN, 1, 1e6F);
    const float subnormal = 0x1.fp-127F;
    for (int exponent = -126; exponent < 0; exponent++) {
        const float logit = ldexpf(1, exponent);
        const int32_t top = dev_sample_key(sampler, logit, true);
        assert_true(flushed(dev_key_value(top)) > 0);
        assert_int_equal(dev_sample_weight(sampler.rate, top, dev_key_of(subnormal)),
                         dev_sample_weight(sampler.rate, top, dev_key_of(flushed(subnormal))));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(close_experts_may_go_either_way),
        cmocka_unit_test(the_other_outputs_follow_the_choice),
        cmocka_unit_test(close_groups_may_go_either_way),
        cmocka_unit_test(a_kept_group_gives_its_best),
        cmocka_unit_test(subnormals_do_not_matter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
