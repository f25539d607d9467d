/* How the integer path for many rows packs its operands. Zero points are subtracted in packing, so
 * a block's products need only its two scales. */
#ifndef DEV_KERNELS_CPU_MATMUL_INTEGER_PANELS_H
#define DEV_KERNELS_CPU_MATMUL_INTEGER_PANELS_H

#include "kernels/cpu/matmul/integer/blocks.h"

#define dev_integer_pack_a DEV_ISA_SYMBOL(dev_integer_pack_a)
#define dev_integer_pack_b DEV_ISA_SYMBOL(dev_integer_pack_b)

/* The words that hold a block's elements. */
TEMPLATE int64_t block_words(dev_word_kind_t kind)
{
    return kind == DEV_WORD_SCALED_QUADS ? BLOCK_QUADS : 2 * BLOCK_QUADS;
}

/* A panel of MICRO_ROWS rows has this many words for each block: each row's, and then the scales.
 * Quads are packed plus UNSIGNED_OFFSET. */
TEMPLATE int64_t panel_step(dev_word_kind_t kind)
{
    return MICRO_ROWS * (block_words(kind) + 1);
}

/* A strip of LANES lines has this many vectors for each block: the lines' words, their scales, and
 * the partial sums to start from, which make up for A's offset. */
TEMPLATE int64_t strip_vectors(dev_word_kind_t kind)
{
    return block_words(kind) + 2;
}

/* As dev_gemm_path_t.pack_rows. */
void dev_integer_pack_a(const dev_gemm_t *gemm, int64_t row, int64_t rows);

/* Packs whole chunks from block `first` of up to LANES lines from `line`. The blocks are `step`
 * vectors apart. Lines that B lacks repeat its last. */
void dev_integer_pack_b(const dev_gemm_t *gemm, const lines_t *lines, int64_t line, int64_t first,
                        int64_t blocks, vec_t *to, int64_t step);

#endif
