/* The tiled matmul's engine for any GPU: fused multiply-adds, or for int8 four products at a time.
 * The 256 threads are a 16 × 16 patch, with one sum each. */
#ifndef DEV_KERNELS_GPU_DEVICE_ENGINE_PLAIN_H
#define DEV_KERNELS_GPU_DEVICE_ENGINE_PLAIN_H

#include "kernels/gpu/device/run.h"

#define PATCH_SIDE  16
#define PATCH_WORDS 4 /* of each line, in one step */

#if WORD_LENGTH == 4
typedef int32_t patch_t;
#else
typedef float patch_t;
#endif

DEV_FN uint32_t patch_a_line(void)
{
    return dev_thread() / PATCH_SIDE;
}

DEV_FN uint32_t patch_b_line(void)
{
    return dev_thread() % PATCH_SIDE;
}

DEV_FN uint32_t patch_word(void)
{
    return 0;
}

DEV_FN patch_t add_product(uint32_t a, uint32_t b, patch_t sum)
{
#if WORD_LENGTH == 1
    return dev_fma(dev_f32_from_bits(a), dev_f32_from_bits(b), sum);
#elif defined(DEV_DOT4)
    return DEV_DOT4(a, b, sum);
#else
    DEV_UNROLLED
    for (uint32_t shift = 0; shift < 32; shift += 8)
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
#endif
}

DEV_FN void patch_multiply(dev_quad_t a, dev_quad_t b, patch_t *patch)
{
    DEV_UNROLLED
    for (uint32_t i = 0; i < 4; i++)
        *patch = add_product(a.words[i], b.words[i], *patch);
}

DEV_FN void patch_store(const patch_t *patch, uint32_t *sums, uint32_t pitch)
{
    __builtin_memcpy(&sums[patch_a_line() * pitch + patch_b_line()], patch, sizeof *patch);
}

#endif
