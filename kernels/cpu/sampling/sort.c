/* A stable sort of keys and their indices. */
#include "kernels/cpu/sampling/selection.h"
#include "kernels/cpu/simd/simd.h"

#define SHORT      (64 + 8 * LANES)
#define DIGIT_BITS 11

/* A key's place is the number of keys that come before it. There is no branch to mispredict. */
void dev_keys_place(const int32_t *keys, int32_t count, int32_t *out_places)
{
    static const int32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int32_t first = 0; first < count; first += (int32_t)LANES) {
        const ivec_t own = (ivec_t)vec_load(keys + first), at = (ivec_t)vec_load(lanes) + first;
        ivec_t places = {0};
        for (int32_t j = 0; j < count; j++)
            places -= (keys[j] > own) | ((keys[j] == own) & (j < at));
        vec_store(out_places + first, (vec_t)places);
    }
}

static void sort_by_counting(int32_t *keys, int32_t *indices, int32_t count)
{
    int32_t old_keys[SHORT], old_indices[SHORT], places[SHORT];
    memcpy(old_keys, keys, count * sizeof *keys);
    memcpy(old_indices, indices, count * sizeof *indices);
    dev_keys_place(old_keys, count, places);
    for (int32_t i = 0; i < count; i++) {
        keys[places[i]] = old_keys[i];
        indices[places[i]] = old_indices[i];
    }
}

/* A radix sort from the lowest digit, of only the bits in which the keys differ. */
static void sort_by_digits(int32_t *keys, int32_t *indices, int64_t count, int32_t *spare)
{
    int32_t most = INT32_MIN;
    uint32_t varying = 0, next[1 << DIGIT_BITS];
    DEV_FOR_EACH_STRIP (at, n, count)
        most = DEV_MAX(most, dev_largest_key(keys + at, n));
    DEV_FOR_EACH_STRIP (at, n, count)
        for (int64_t i = at; i < at + n; i++)
            varying |= (uint32_t)most - (uint32_t)keys[i];
    if (!varying)
        return;
    const int low = __builtin_ctz(varying), high = 32 - __builtin_clz(varying);
    const int64_t passes = dev_divide_up(high - low, count < 2048 ? 8 : DIGIT_BITS);
    const int bits = (int)dev_divide_up(high - low, passes);
    const uint32_t mask = (1U << bits) - 1;
    int32_t *from[2] = {keys, indices}, *to[2] = {spare, spare + count};
    for (int shift = low; shift < high; shift += bits) {
        memset(next, 0, sizeof *next << bits);
        DEV_FOR_EACH_STRIP (at, n, count)
            for (int64_t i = at; i < at + n; i++)
                next[((uint32_t)most - (uint32_t)from[0][i]) >> shift & mask]++;
        for (uint32_t digit = 0, place = 0; digit <= mask; digit++) {
            const uint32_t found = next[digit];
            next[digit] = place;
            place += found;
        }
        DEV_FOR_EACH_STRIP (at, n, count)
            for (int64_t i = at; i < at + n; i++) {
                const int32_t key = from[0][i];
                const uint32_t place = next[((uint32_t)most - (uint32_t)key) >> shift & mask]++;
                to[0][place] = key;
                to[1][place] = from[1][i];
            }
        for (int i = 0; i < 2; i++) {
            int32_t *filled = to[i];
            to[i] = from[i];
            from[i] = filled;
        }
    }
    if (from[0] != keys)
        DEV_FOR_EACH_STRIP (at, n, count) {
            memcpy(keys + at, from[0] + at, n * sizeof *keys);
            memcpy(indices + at, from[1] + at, n * sizeof *indices);
        }
}

void dev_keys_sort(int32_t *keys, int32_t *indices, int64_t count, int32_t *spare)
{
    if (count <= SHORT)
        sort_by_counting(keys, indices, (int32_t)count);
    else
        sort_by_digits(keys, indices, count, spare);
}
