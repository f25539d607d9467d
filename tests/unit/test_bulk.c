/* Copying chunks, and choosing the way. The times are made up: nothing here is measured. */
#include "proto/base/error.h"
#include "proto/transport/bulk.h"
#include "proto/wire/wire.h"
#include "tests/test.h"

#define CHUNKS 320
#define TRIALS 10 /* among them */
#define MARGIN ((size_t)64)

/* Returns how many of the chunks went past the cache. */
static int count_streamed(dev_handover_t *handover, int64_t cached_ns, int64_t streamed_ns)
{
    int count = 0;
    for (int i = 0; i < CHUNKS; i++) {
        bool streams = dev_handover_streams(handover);
        dev_handover_learn(handover, streams ? streamed_ns : cached_ns);
        count += streams;
    }
    return count;
}

static void the_faster_way_is_followed_as_threads_move(void **state)
{
    (void)state;
    dev_handover_t handover = {0};
    for (int move = 0; move < 3; move++) {
        assert_in_range(count_streamed(&handover, 20000, 28000), TRIALS, 5 * TRIALS);
        assert_int_equal(count_streamed(&handover, 20000, 28000), TRIALS);
        assert_in_range(count_streamed(&handover, 45000, 28000), CHUNKS - 2 * TRIALS, CHUNKS);
        assert_int_equal(count_streamed(&handover, 45000, 28000), CHUNKS - TRIALS);
    }
}

static void one_stall_does_not_change_the_way(void **state)
{
    (void)state;
    dev_handover_t handover = {0};
    count_streamed(&handover, 20000, 28000);
    dev_handover_learn(&handover, 5000000);
    assert_int_equal(count_streamed(&handover, 20000, 28000), TRIALS);
}

static void either_way_copies_exactly_the_bytes_at_any_alignment(void **state)
{
    (void)state;
    static char from[DEV_MAX_BULK + MARGIN], to[DEV_MAX_BULK + 2 * MARGIN], wanted[sizeof to];
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (char)(1 + i % 251);
    const size_t sizes[] = {0, 1, DEV_MAX_BULK - 1, DEV_MAX_BULK};
    for (size_t shift = 0; shift < MARGIN; shift++) {
        for (size_t i = 0; i < 2 * DEV_COUNT(sizes); i++) {
            dev_handover_t handover = {.cached_ns = 2, .streamed_ns = i % 2 ? 1 : 3};
            assert_int_equal(dev_handover_streams(&handover), i % 2);
            memset(to, 0, sizeof to);
            memset(wanted, 0, sizeof wanted);
            memcpy(wanted + shift, from + shift / 3, sizes[i / 2]);
            dev_bulk_hand_over(&handover, to + shift, from + shift / 3, sizes[i / 2]);
            assert_int_equal(memcmp(to, wanted, sizeof to), 0);
            assert_int_equal(handover.chunks, sizes[i / 2] == DEV_MAX_BULK);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_faster_way_is_followed_as_threads_move),
        cmocka_unit_test(one_stall_does_not_change_the_way),
        cmocka_unit_test(either_way_copies_exactly_the_bytes_at_any_alignment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
