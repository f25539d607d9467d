/* A storage's marks, against a plain array with an entry for each byte. */
#include "kernels/reference/host.h"
#include "server/worker/memory/fault.h"
#include "tests/test.h"

enum { BYTES = 600 };

/* Returns whether the marks were exact throughout. They must never miss a spoiled byte. */
static bool follow_model(uint64_t seed, int64_t longest)
{
    static const dev_error_t cause = {DEV_ERR_RANGE, "cause"};
    dev_random_t random = {seed};
    uint64_t model[BYTES] = {0}; /* the command that spoiled each byte */
    marks_t marks = {NULL, 0};
    bool exact = true;
    for (uint64_t command = 1; command <= 400; command++) {
        dev_span_t span = {(size_t)dev_random_below(&random, BYTES), 0};
        span.size = (size_t)dev_random_below(&random, longest);
        span.size = DEV_MIN(span.size, BYTES - span.offset);
        fault_t *fault =
            dev_random_below(&random, 2) ? fault_create(NULL, command, "op", &cause) : NULL;
        marks_set(&marks, &(dev_footprint_t){.span = span}, fault);
        for (size_t i = 0; i < span.size; i++)
            model[span.offset + i] = fault ? command : 0;
        fault_release(&fault);

        assert_true(marks.count <= MAX_MARKS);
        for (size_t i = 0; i < BYTES; i++) {
            const fault_t *found = marks_find(&marks, &(dev_footprint_t){.span = {i, 1}});
            assert_true(found || !model[i]);
            exact &= (found ? found->command : 0) == model[i];
        }
    }
    marks_set(&marks, &(dev_footprint_t){.span = {0, BYTES}}, NULL);
    assert_int_equal(marks.count, 0);
    marks_destroy(&marks);
    return exact;
}

static void few_marks_are_exact(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 5; seed++)
        assert_true(follow_model(seed, 200));
}

static void too_many_marks_err_on_the_safe_side(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 5; seed++)
        assert_false(follow_model(seed, 4));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(few_marks_are_exact),
        cmocka_unit_test(too_many_marks_err_on_the_safe_side),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
