/* When the front gives a worker up, on a simulated clock. */
#include "server/front/devices/watchdog.h"
#include "tests/test.h"

#define LIMIT_NS (8 * DEV_S)

/* Checks each second, for at most a minute. Gives the seconds until it fires, or -1. */
static int seconds_to_fire(watchdog_t *watchdog, int64_t *now_ns, bool waiting, uint64_t step)
{
    for (int second = 0; second < 60; second++, *now_ns += DEV_S)
        if (watchdog_check(watchdog, *now_ns, waiting, watchdog->progress + step, LIMIT_NS))
            return second;
    return -1;
}

static void it_fires_only_if_work_waits_and_nothing_moves(void **state)
{
    (void)state;
    watchdog_t watchdog = {.waiting = false};
    int64_t now_ns = 1000 * DEV_S;
    assert_int_equal(seconds_to_fire(&watchdog, &now_ns, true, 1), -1);
    assert_int_equal(seconds_to_fire(&watchdog, &now_ns, false, 0), -1);
    assert_int_equal(seconds_to_fire(&watchdog, &now_ns, true, 0), 8);
}

static void a_pause_of_any_length_counts_as_one_check(void **state)
{
    (void)state;
    watchdog_t watchdog = {.waiting = false};
    int64_t now_ns = 0;
    assert_false(watchdog_check(&watchdog, now_ns, true, 7, LIMIT_NS));
    now_ns += 100 * LIMIT_NS;
    assert_int_equal(seconds_to_fire(&watchdog, &now_ns, true, 0), 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_fires_only_if_work_waits_and_nothing_moves),
        cmocka_unit_test(a_pause_of_any_length_counts_as_one_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
