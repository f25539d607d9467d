/* Decodes blocks of A and B into the order in which the kernels read them. */
#ifndef DEV_KERNELS_CPU_MATMUL_PACK_H
#define DEV_KERNELS_CPU_MATMUL_PACK_H

#include "kernels/cpu/simd/simd.h"

#define dev_pack_lines      DEV_ISA_SYMBOL(dev_pack_lines)
#define dev_pack_strips     DEV_ISA_SYMBOL(dev_pack_strips)
#define dev_pack_transposed DEV_ISA_SYMBOL(dev_pack_transposed)

/* A part of an operand. What lies past K packs as zeros, up to the used depth, or in a strip with
 * groups as what code 0 decodes to. A packer may write anything from there to the full depth. */
typedef struct {
    dev_word_kind_t kind;
    int64_t k;            /* the elements in a whole line */
    int64_t start, depth; /* in words, and multiples of DEV_DEPTH_STEP */
    int64_t first_line, lines;
} dev_pack_block_t;

static inline int64_t dev_pack_first_element(const dev_pack_block_t *block)
{
    return block->start << dev_word_shift(block->kind);
}

/* The elements of each line that lie within K. */
static inline int64_t dev_pack_elements(const dev_pack_block_t *block)
{
    return DEV_MIN(block->depth << dev_word_shift(block->kind),
                   block->k - dev_pack_first_element(block));
}

/* The words of a block that kernels read: whole vectors, up to the end of K. */
static inline int64_t dev_pack_used_depth(const dev_pack_block_t *block)
{
    int shift = dev_word_shift(block->kind);
    return (((dev_pack_elements(block) - 1) >> shift) + LANES) & -LANES;
}

/* Writes a panel of [depth / LANES][height][LANES] for each `height` lines: a vector of each line
 * in turn, with zeros for the lines that the last lacks. That takes no transposing if K is last. */
void dev_pack_lines(const dev_gemm_side_t *side, const dev_pack_block_t *block, int64_t height,
                    dev_word_t *to);

/* Writes a strip of [depth][LANES] for each LANES lines, `strip_step` words apart, with zeros for
 * the lines that the last one lacks. The block is at most DEV_BLOCK_DEPTH deep. */
void dev_pack_strips(const dev_gemm_side_t *side, const dev_pack_block_t *block, int64_t strip_step,
                     dev_word_t *to);

/* The half of dev_pack_strips() for an operand stored K-last. */
void dev_pack_transposed(const dev_gemm_side_t *side, const dev_pack_block_t *block,
                         int64_t strip_step, dev_word_t *to);

/* The least magnitude, other than zero, that has gone into bf16 pairs. For other kinds of word, and
 * in sets without them, the functions below compile to nothing. */
typedef struct {
    uvec_t
        of_floats;   /* the f32 bits of a magnitude less one, so that zero counts as the greatest */
    hvec_t of_pairs; /* as negated() gives them */
} least_t;

#define LEAST_START ((least_t){~(uvec_t){0}, {0}})

/* Each half's magnitude, negated modulo 2^15: the least that is not zero becomes the greatest. */
TEMPLATE hvec_t negated(hvec_t pairs)
{
    return (hvec_t)(-(uhvec_t)pairs & 0x7FFF);
}

TEMPLATE void least_note(dev_word_kind_t kind, vec_t floats, least_t *least)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
    if (kind == DEV_WORD_BF16_PAIR)
        least->of_floats =
            vec_min_unsigned(least->of_floats, ((uvec_t)floats & DEV_F32_MAGNITUDE) - 1);
#else
    (void)kind, (void)floats, (void)least;
#endif
}

TEMPLATE void least_note_pairs(dev_word_kind_t kind, vec_t pairs, least_t *least)
{
    if (kind == DEV_WORD_BF16_PAIR)
        least->of_pairs = vec_max_int16(least->of_pairs, negated((hvec_t)pairs));
}

TEMPLATE void least_publish(dev_word_kind_t kind, const dev_gemm_side_t *side, least_t noted)
{
    if (kind != DEV_WORD_BF16_PAIR)
        return;
    const uvec_t pairs = (uvec_t)negated(noted.of_pairs);
    least_note(kind, (vec_t)(pairs << 16), &noted);
    least_note(kind, (vec_t)(pairs & 0xFFFF0000), &noted);
    const uvec_t least = noted.of_floats;
    uint32_t known = atomic_load_explicit(side->least, memory_order_relaxed);
    if (!vec_any(least < known - 1))
        return;
    for (int i = 0; i < LANES; i++)
        while (least[i] < known - 1 &&
               !atomic_compare_exchange_weak(side->least, &known, least[i] + 1))
            ;
}

#endif
