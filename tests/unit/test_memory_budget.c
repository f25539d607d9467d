/* Devices that share the host's memory. */
#include <pthread.h>

#include "server/worker/device.h"
#include "tests/test.h"

#define TOTAL 1000

static memory_budget_t budget = {.slot_count = 2};
static backend_device_t handle = {.info.memory_total = TOTAL};
static status_page_t pages[2];
static device_t devices[2];

static int start_devices(void **state)
{
    (void)state;
    for (size_t i = 0; i < DEV_COUNT(devices); i++) {
        pages[i].budget_slot = i;
        devices[i] =
            (device_t){.name = "cpu", .handle = &handle, .page = &pages[i], .budget = &budget};
    }
    return 0;
}

static void one_device_may_have_all_that_the_other_leaves(void **state)
{
    (void)state;
    dev_error_t err;
    assert_int_equal(device_claim_memory(&devices[0], TOTAL, &err), DEV_OK);
    assert_int_equal(device_claim_memory(&devices[1], 1, &err), DEV_ERR_NO_MEMORY);
    device_release_memory(&devices[0], 300);
    assert_int_equal(device_claim_memory(&devices[1], 301, &err), DEV_ERR_NO_MEMORY);
    assert_contains(err.message, "300 B of its 300 B is free, and other CPU devices hold 700 B");
    assert_int_equal(device_claim_memory(&devices[1], 300, &err), DEV_OK);
    assert_int_equal(device_claim_memory(&devices[0], 1, &err), DEV_ERR_NO_MEMORY);
    device_release_memory(&devices[0], 700);
    device_release_memory(&devices[1], 300);
    assert_int_equal(memory_budget_share(&budget, 0, TOTAL), TOTAL);
}

/* As when the other device took the room just after this one's check. */
static void a_claim_that_comes_second_is_taken_back(void **state)
{
    (void)state;
    assert_true(memory_budget_claim(&budget, 0, 600, TOTAL));
    assert_false(memory_budget_claim(&budget, 1, 600, TOTAL));
    assert_int_equal(memory_budget_share(&budget, 0, TOTAL), TOTAL);
    memory_budget_release(&budget, 0, 0);
}

static atomic_int holders, overlaps;

static void *claim_most(void *device)
{
    dev_error_t err;
    for (int i = 0; i < 100000; i++) {
        if (device_claim_memory(device, TOTAL / 2 + 1, &err) != DEV_OK)
            continue;
        overlaps += ++holders > 1;
        holders--;
        device_release_memory(device, TOTAL / 2 + 1);
    }
    return NULL;
}

static void two_that_race_never_pass_the_total(void **state)
{
    (void)state;
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, claim_most, &devices[1]), 0);
    claim_most(&devices[0]);
    pthread_join(other, NULL);
    assert_int_equal(overlaps, 0);
    assert_int_equal(budget.used[0] + budget.used[1], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_device_may_have_all_that_the_other_leaves),
        cmocka_unit_test(a_claim_that_comes_second_is_taken_back),
        cmocka_unit_test(two_that_race_never_pass_the_total),
    };
    return cmocka_run_group_tests(tests, start_devices, NULL);
}
