/* The source here hands out numbers, not memory, so a pool that touched a block would crash. */
#include "server/backends/common/memory_pool.h"
#include "tests/test.h"

#define MAX_SLABS 256

typedef struct {
    uintptr_t start, end;
} range_t;

typedef struct {
    memory_pool_t pool;
    size_t capacity, held, calls;
    uintptr_t next;
    range_t slabs[MAX_SLABS], zeroed;
    dev_status_t alloc_status, zero_status;
} device_t;

static dev_status_t source_alloc(void *context, size_t size, void **out_address, dev_error_t *err)
{
    device_t *device = context;
    device->calls++;
    if (device->alloc_status != DEV_OK)
        return dev_fail(err, device->alloc_status, "injected");
    if (size > device->capacity - device->held)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "the device is full");
    range_t *slab = device->slabs;
    while (slab->start)
        assert_true(++slab < device->slabs + MAX_SLABS);
    *slab = (range_t){device->next, device->next + size};
    device->next += size + 64; /* aligned as badly as a vendor may */
    device->held += size;
    *out_address = (void *)slab->start;
    return DEV_OK;
}

static range_t *slab_of(device_t *device, uintptr_t address)
{
    range_t *slab = device->slabs;
    while (address < slab->start || address >= slab->end)
        assert_true(++slab < device->slabs + MAX_SLABS);
    return slab;
}

static void source_free(void *context, void *address)
{
    device_t *device = context;
    range_t *slab = slab_of(device, (uintptr_t)address);
    assert_ptr_equal(slab->start, address);
    device->held -= slab->end - slab->start;
    *slab = (range_t){0};
}

static dev_status_t source_zero(void *context, void *address, size_t size, dev_error_t *err)
{
    device_t *device = context;
    device->zeroed = (range_t){(uintptr_t)address, (uintptr_t)address + size};
    assert_true(device->zeroed.end <= slab_of(device, device->zeroed.start)->end);
    return device->zero_status == DEV_OK ? DEV_OK : dev_fail(err, device->zero_status, "injected");
}

static int set_up(void **state)
{
    static device_t device;
    device = (device_t){.capacity = SIZE_MAX, .next = 0x10040};
    memory_source_t source = {&device, source_alloc, source_free, source_zero};
    *state = &device;
    device.pool = (memory_pool_t){.source = source};
    return 0;
}

static int tear_down(void **state)
{
    device_t *device = *state;
    memory_pool_clear(&device->pool);
    return device->held != 0;
}

static void *take(device_t *device, size_t size)
{
    void *address = NULL;
    dev_error_t err;
    assert_int_equal(memory_pool_alloc(&device->pool, size, &address, &err), DEV_OK);
    return address;
}

static void blocks_are_aligned_zeroed_and_apart(void **state)
{
    device_t *device = *state;
    range_t live[100] = {0};
    uint64_t random = 1;
    for (int step = 0; step < 5000; step++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        range_t *block = &live[(random >> 57) % DEV_COUNT(live)];
        memory_pool_free(&device->pool, (void *)block->start);
        size_t size = 1 + (random >> 20) % (2U << (random >> 50) % 25);
        block->start = (uintptr_t)take(device, size);
        block->end = block->start + size + MEMORY_POOL_SPARE;
        assert_int_equal(block->start % MEMORY_POOL_ALIGNMENT, 0);
        assert_true(device->zeroed.start == block->start && device->zeroed.end >= block->end);
        for (const range_t *other = live; other < live + DEV_COUNT(live); other++)
            assert_true(other == block || other->end <= block->start ||
                        other->start >= device->zeroed.end);
    }
    assert_in_range(device->calls, 1, 100);
    for (size_t i = 0; i < DEV_COUNT(live); i++)
        memory_pool_free(&device->pool, (void *)live[i].start);
    size_t held = device->held;
    assert_int_equal(memory_pool_trim(&device->pool), held);
}

static void a_small_block_never_pins_a_large_slab(void **state)
{
    device_t *device = *state;
    void *large = take(device, 1000 * DEV_MIB);
    memory_pool_free(&device->pool, large);
    assert_ptr_equal(take(device, 990 * DEV_MIB), large);
    memory_pool_free(&device->pool, large);
    take(device, 1);
    take(device, 100 * DEV_MIB);
    assert_true(memory_pool_trim(&device->pool) >= 1000 * DEV_MIB);
}

static void a_full_device_gets_the_cache_back(void **state)
{
    device_t *device = *state;
    device->capacity = 100 * DEV_MIB + 2048;
    memory_pool_free(&device->pool, take(device, 60 * DEV_MIB));
    take(device, 100 * DEV_MIB);
    take(device, 500); /* in what is left, which is no whole slab */

    void *address = NULL;
    dev_error_t err;
    assert_int_equal(memory_pool_alloc(&device->pool, 2048, &address, &err), DEV_ERR_NO_MEMORY);
    assert_string_equal(err.message, "the device is full");
    assert_int_equal(memory_pool_alloc(&device->pool, SIZE_MAX, &address, &err), DEV_ERR_NO_MEMORY);
    assert_null(address);
}

static void other_failures_pass_through(void **state)
{
    device_t *device = *state;
    void *address = NULL;
    dev_error_t err;
    device->alloc_status = DEV_ERR_DEVICE_LOST;
    assert_int_equal(memory_pool_alloc(&device->pool, 1, &address, &err), DEV_ERR_DEVICE_LOST);
    assert_int_equal(device->calls, 1);

    device->alloc_status = DEV_OK;
    device->zero_status = DEV_ERR_DEVICE_LOST;
    assert_int_equal(memory_pool_alloc(&device->pool, 1, &address, &err), DEV_ERR_DEVICE_LOST);
    assert_int_equal(memory_pool_trim(&device->pool), MEMORY_POOL_SLAB);
    assert_int_equal(memory_pool_alloc_scratch(&device->pool, 1, &address, &err), DEV_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(blocks_are_aligned_zeroed_and_apart, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_small_block_never_pins_a_large_slab, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_full_device_gets_the_cache_back, set_up, tear_down),
        cmocka_unit_test_setup_teardown(other_failures_pass_through, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
