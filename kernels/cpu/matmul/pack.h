/* Decodes blocks of A and B into the order in which the kernels read them. Both functions take the
 * words of K from `start` for `depth`, in multiples of DEV_DEPTH_STEP, and give zeros past K. */
#ifndef DEV_KERNELS_CPU_MATMUL_PACK_H
#define DEV_KERNELS_CPU_MATMUL_PACK_H

#include "kernels/cpu/matmul/simd.h"

#define dev_pack_lines   DEV_ISA_SYMBOL(dev_pack_lines)
#define dev_pack_columns DEV_ISA_SYMBOL(dev_pack_columns)

#define MICRO_COLUMNS (MICRO_VECTORS * LANES)

typedef struct {
    dev_word_kind_t kind;
    int64_t k;            /* the elements in a whole line */
    int64_t start, depth; /* in words */
    int64_t first_line, lines;
} dev_pack_block_t;

/* The words of a block that kernels read: whole vectors, up to the end of K. */
static inline int64_t dev_pack_used_depth(const dev_pack_block_t *block)
{
    int shift = dev_word_shift(block->kind);
    int64_t words = (block->k + (1 << shift) - 1) >> shift;
    return DEV_MIN(block->depth, dev_round_up(words - block->start, LANES));
}

/* Writes [depth / LANES][height][LANES]: a vector of each line in turn, and zeros for the lines
 * from block->lines to `height`. That takes no transposition when K is last. */
void dev_pack_lines(const dev_gemm_side_t *side, const dev_pack_block_t *block, int64_t height,
                    dev_word_t *to);

/* Writes panels of [depth][MICRO_COLUMNS], `panel_step` words apart. The last is padded with zeros.
 */
void dev_pack_columns(const dev_gemm_side_t *side, const dev_pack_block_t *block,
                      int64_t panel_step, dev_word_t *to);

#endif
