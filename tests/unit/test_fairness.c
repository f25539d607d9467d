/* The device is shared fairly whoever comes and goes. The clock is the fake device's. */
#include <inttypes.h>

#include "tests/test.h"
#include "tests/unit/fake_device.h"

#define MAX_RIVALS 12
#define STEPS      12

typedef struct {
    rig_client_t *client;
    uint64_t ops; /* after which it leaves */
} rival_t;

/* How the rivals arrive. */
typedef struct {
    unsigned seed;
    size_t at_once;
    enum { SAME_USER, OTHER_USER, NEW_USERS, USER_KINDS } users;
    int64_t op_ns;     /* at most */
    unsigned most_ops; /* of each session */
} pattern_t;

static int64_t draw(pattern_t *pattern, int64_t count)
{
    return rand_r(&pattern->seed) % count;
}

static int64_t device_time_ns(void)
{
    return (int64_t)rig.page.total.device_ns;
}

/* Its first command made its tensor. */
static bool has_run(const rig_client_t *client, uint64_t ops)
{
    const session_t *session = client->session;
    return session->command_number == 1 + ops && !session->has_command && !session->jobs;
}

static rival_t arrive(pattern_t *pattern)
{
    user_t user = pattern->users == SAME_USER ? ann : bob;
    if (pattern->users == NEW_USERS)
        snprintf(user.name, sizeof user.name, "user%" PRIu64, rig.sessions);
    rival_t rival = {open_with_tensor(&user, pattern->op_ns >> draw(pattern, 3)),
                     1 + (uint64_t)draw(pattern, pattern->most_ops)};
    for (uint64_t i = 0; i < rival.ops; i++)
        rig_add(rival.client, fill);
    assert_true(rig_send(rival.client, 0));
    return rival;
}

/* A lasting session runs one op after another, while each rival that ends is replaced at once.
 * Before each of its ops, each rival's place may get as much of the device as its last op took, and
 * two ops more, which are in flight before they are counted. */
static void check_pattern(pattern_t pattern, int64_t own_ns)
{
    int64_t limit_ns = (int64_t)(pattern.at_once + 1) * (own_ns + 2 * pattern.op_ns + 2 * DEV_MS);
    rival_t rivals[MAX_RIVALS];
    rig_client_t *lasting = open_with_tensor(&ann, own_ns);
    for (size_t i = 0; i < pattern.at_once; i++)
        rivals[i] = arrive(&pattern);
    uint64_t sessions = rig.sessions;
    for (uint64_t step = 1; step <= STEPS || rig.sessions < sessions + pattern.at_once; step++) {
        int64_t start_ns = device_time_ns();
        rig_add(lasting, fill);
        assert_true(rig_send(lasting, 0));
        while (!has_run(lasting, step)) {
            tick();
            if (device_time_ns() - start_ns > limit_ns)
                fail_msg("an op of %" PRId64 " ns waited over %" PRId64
                         " ns for %zu rivals of kind %d, "
                         "with up to %u ops of %" PRId64 " ns",
                         own_ns, limit_ns, pattern.at_once, pattern.users, pattern.most_ops,
                         pattern.op_ns);
            for (rival_t *rival = rivals; rival < rivals + pattern.at_once; rival++) {
                if (has_run(rival->client, rival->ops)) {
                    rig_close(rival->client);
                    *rival = arrive(&pattern);
                }
            }
        }
        /* Nor do newcomers starve. */
        assert_true(step * (uint64_t)own_ns < (uint64_t)limit_ns * 10 * pattern.most_ops);
    }
    settle();
    for (size_t i = 0; i < pattern.at_once; i++)
        rig_close(rivals[i].client);
    rig_close(lasting);
}

static void no_pattern_of_arrivals_starves_anybody(void **state)
{
    (void)state;
    static const int64_t lengths[] = {8 * SHORT_NS, LONG_NS, 4 * LONG_NS};
    for (unsigned seed = 1; seed <= 60; seed++) {
        pattern_t pattern = {.seed = seed, .users = seed % USER_KINDS};
        pattern.at_once = 1 + (size_t)draw(&pattern, MAX_RIVALS);
        pattern.op_ns = lengths[draw(&pattern, DEV_COUNT(lengths))];
        pattern.most_ops = 1U << draw(&pattern, 3);
        check_pattern(pattern, lengths[draw(&pattern, DEV_COUNT(lengths))]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(no_pattern_of_arrivals_starves_anybody, start_fake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
