/* Tracks the least magnitude, other than zero, that is packed into bf16 pairs. For other kinds of
 * word, and in sets without them, these compile to nothing. */
#ifndef DEV_KERNELS_CPU_MATMUL_LEAST_H
#define DEV_KERNELS_CPU_MATMUL_LEAST_H

#include "kernels/cpu/matmul/simd.h"

/* Each lane holds the f32 bits of a magnitude less one, so that zero counts as the greatest. */
#define LEAST_START (~(uvec_t){0})

TEMPLATE void least_note(dev_word_kind_t kind, vec_t floats, uvec_t *least)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
    if (kind == DEV_WORD_BF16_PAIR)
        *least = vec_min_unsigned(*least, ((uvec_t)floats & DEV_F32_MAGNITUDE) - 1);
#else
    (void)kind, (void)floats, (void)least;
#endif
}

TEMPLATE void least_note_pairs(dev_word_kind_t kind, vec_t pairs, uvec_t *least)
{
    least_note(kind, (vec_t)((uvec_t)pairs << 16), least);
    least_note(kind, (vec_t)((uvec_t)pairs & 0xFFFF0000), least);
}

TEMPLATE void least_publish(dev_word_kind_t kind, const dev_gemm_side_t *side, uvec_t least)
{
    if (kind != DEV_WORD_BF16_PAIR)
        return;
    uint32_t known = atomic_load_explicit(side->least, memory_order_relaxed);
    if (!vec_any(least < known - 1))
        return;
    for (int i = 0; i < LANES; i++)
        while (least[i] < known - 1 &&
               !atomic_compare_exchange_weak(side->least, &known, least[i] + 1))
            ;
}

#endif
