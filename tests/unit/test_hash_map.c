/* The hash map, against an array. */
#include <stdio.h>
#include <string.h>

#include "proto/base/hash_map.h"
#include "tests/test.h"

static void adds_and_removes_agree_with_an_array(void **state)
{
    (void)state;
    enum { KEYS = 3000 };
    static char keys[KEYS][32];
    static bool present[KEYS];
    for (int i = 1; i < KEYS; i++) /* the first is empty, and many start with another */
        snprintf(keys[i], sizeof keys[i], "%.*s%d", i % 16, "model.layers.mlp", i);
    dev_hash_map_t map = {0};
    size_t count = 0;
    uint64_t random = 1;
    for (int step = 0; step < 100 * KEYS; step++) {
        random = random * UINT64_C(6364136223846793005) + 1;
        size_t i = (random >> 33) % KEYS, size = strlen(keys[i]);
        char copy[sizeof keys[i]];
        memcpy(copy, keys[i], sizeof copy);
        void *expected = present[i] ? &present[i] : NULL;
        assert_ptr_equal(dev_hash_map_find(&map, copy, size), expected);
        assert_ptr_equal(dev_hash_map_remove(&map, copy, size), expected);
        count -= present[i];
        present[i] = random >> 62 != 0;
        if (present[i])
            assert_true(dev_hash_map_add(&map, keys[i], size, &present[i]));
        count += present[i];
        assert_int_equal(map.count, count);
    }
    dev_hash_map_clear(&map);
    assert_null(dev_hash_map_find(&map, keys[1], strlen(keys[1])));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(adds_and_removes_agree_with_an_array)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
