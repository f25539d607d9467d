/* What the scheduler and the kernel sets share: one matrix product, and a set's entry points. */
#ifndef DEV_KERNELS_CPU_MATMUL_GEMM_H
#define DEV_KERNELS_CPU_MATMUL_GEMM_H

#include <stdalign.h>
#include <stdatomic.h>

#include "kernels/cpu/isa.h"
#include "kernels/cpu/pool.h"
#include "proto/ops/op.h"

/* Kernels multiply words of 32 bits, each of which holds one, two or four neighbours along K. */
typedef uint32_t dev_word_t;

typedef enum {
    DEV_WORD_F32,
    DEV_WORD_BF16_PAIR,
    DEV_WORD_INT16_PAIR,
    DEV_WORD_INT8_QUAD,
    /* Those of integer/: as the two above, but each 32 elements' sum is scaled, and added in f32.
     */
    DEV_WORD_SCALED_PAIRS,
    DEV_WORD_SCALED_QUADS,
} dev_word_kind_t;

/* The base 2 logarithm of the elements in a word. */
static inline int dev_word_shift(dev_word_kind_t kind)
{
    return kind == DEV_WORD_F32 ? 0 : kind == DEV_WORD_INT8_QUAD ? 2 : 1;
}

static inline bool dev_word_is_scaled(dev_word_kind_t kind)
{
    return kind >= DEV_WORD_SCALED_PAIRS;
}

static inline bool dev_word_is_integer(dev_word_kind_t kind)
{
    return kind == DEV_WORD_INT16_PAIR || kind == DEV_WORD_INT8_QUAD;
}

/* K is cut only at multiples of this many words, which is whole vectors and whole MX blocks. */
#define DEV_DEPTH_STEP 32

/* The words that a packed line of `k` elements has room for. */
static inline int64_t dev_packed_depth(dev_word_kind_t kind, int64_t k)
{
    if (dev_word_is_scaled(kind)) /* whole chunks in any set, with two more words for each block */
        return dev_round_up(dev_divide_up(k, 32), 16) * (kind == DEV_WORD_SCALED_QUADS ? 10 : 18);
    int shift = dev_word_shift(kind);
    return dev_round_up((k + (1 << shift) - 1) >> shift, DEV_DEPTH_STEP);
}

/* One operand, as lines of K elements: the rows of A, or the columns of B. */
typedef struct {
    dev_dtype_t dtype;
    dev_quantization_t quantization;
    bool k_first;  /* stored [K, lines] */
    bool unscaled; /* decoding leaves the scales out, as it does those of whole lines */
    const uint8_t *data, *scales;
    const uint8_t *scales_end;    /* of the whole operand: reading up to it is safe */
    int64_t stride, scale_stride; /* bytes from one stored row to the next */
    int64_t zeros_offset;         /* from a line's scales to its zero points */

    /* Packing bf16 pairs lowers this to the f32 bits of the least magnitude that is not zero. */
    _Atomic uint32_t *least;
} dev_gemm_side_t;

static inline bool dev_gemm_has_line_scales(const dev_gemm_side_t *side)
{
    return side->scales && !side->quantization.group;
}

/* A part of the result, which one thread computes over the whole of K. */
typedef struct {
    int64_t row, column, rows, columns;
} dev_gemm_tile_t;

/* What finish.h keeps while a thread computes one tile. It starts as the tile and zeros. */
typedef struct {
    dev_gemm_tile_t tile;
    bool checked, possible; /* whether the tile's finite values can overflow f32 */
    int64_t exact_products; /* those taken again in double precision */
} dev_gemm_overflow_t;

/* out[m, n] = a × b + bias. */
typedef struct {
    dev_gemm_side_t a, b;
    int64_t m, n, k;
    dev_word_kind_t kind;
    int64_t block_depth, block_columns; /* of B, that the blocked path packs at a time */
    dev_dtype_t out_dtype, bias_dtype;
    uint8_t *out;
    int64_t out_stride;
    bool transposed_out; /* it is stored [n, m], and the bias goes by m */
    const uint8_t *bias; /* NULL if there is none */

    /* All of A, a panel after another, so that row i's panel starts at word i × the packed depth.
     * NULL: the kernel packs what it needs, which those that stream B cannot do. */
    dev_word_t *packed_a;
    dev_gemm_overflow_t *overflow; /* of the tile that is being computed */
} dev_gemm_t;

/* Whether its sums are f32 that need no scale. */
static inline bool dev_gemm_is_of_floats(const dev_gemm_t *gemm)
{
    return dev_dtype_is_float(gemm->a.dtype) && gemm->b.dtype == gemm->a.dtype;
}

/* From a row's sums over one piece of K to those over the next: whole vectors in any set. */
static inline int64_t dev_piece_words(int64_t n)
{
    return dev_round_up(n, 16);
}

#define DEV_SMALL_M     16  /* the most rows that the dot and axpy paths take */
#define DEV_FEW_ROWS    64  /* up to this, the blocked path's A and sums stay in the cache */
#define DEV_BLOCK_DEPTH 512 /* the most words of K that the blocked path packs at a time */

#define DEV_INTEGER_DOT_ROWS 4         /* beyond these, packing B is faster */
#define DEV_INTEGER_K        (1 << 18) /* the longest line that the integer paths take */
#define DEV_DOT_GROUPS       3056 /* the most float scales in a line of B that the dot path takes */

/* Panels that are packed together from an A stored K-first, so as to read whole cache lines. */
#define DEV_K_FIRST_PANELS INT64_C(8)

/* A thread's own scratch, in words. */
#define DEV_WORKSPACE_A    (24 << 10)  /* panels, one block deep */
#define DEV_WORKSPACE_B    (272 << 10) /* a block, with room for each panel's starting sums */
#define DEV_WORKSPACE_SUMS (728 << 10) /* a tile */

typedef struct {
    dev_word_t a[DEV_WORKSPACE_A], b[DEV_WORKSPACE_B], sums[DEV_WORKSPACE_SUMS];
} dev_gemm_workspace_t;

typedef enum {
    DEV_PATH_BLOCKED,         /* packs both operands for a microkernel */
    DEV_PATH_DOT,             /* few rows, and B stored [N, K] */
    DEV_PATH_AXPY,            /* few rows, and B stored [K, N] */
    DEV_PATH_INTEGER_BLOCKED, /* the first two again, for integers with a scale for each group */
    DEV_PATH_INTEGER_DOT,
    DEV_PATH_DIRECT, /* floats, with a short K or a small result */
    DEV_PATH_END,
} dev_gemm_path_id_t;

/* Such a path has all of A packed for it, and does not cut between its rows. */
static inline bool dev_path_streams_b(dev_gemm_path_id_t path)
{
    return path == DEV_PATH_DOT || path == DEV_PATH_AXPY || path == DEV_PATH_INTEGER_DOT;
}

typedef struct {
    /* A tile starts at a multiple of each, and its sums take whole multiples of each. */
    int64_t panel_rows, panel_columns;

    /* Packs rows of A, from the start of a panel, into their places in gemm->packed_a. */
    void (*pack_rows)(const dev_gemm_t *gemm, int64_t row, int64_t rows);
    void (*multiply)(const dev_gemm_t *gemm, dev_gemm_tile_t tile, dev_gemm_workspace_t *workspace);
} dev_gemm_path_t;

typedef struct {
    const dev_gemm_path_t *paths[DEV_PATH_END];

    /* Adds up a row's sums over each piece of K, in order and in place, and finishes the row. */
    void (*finish_pieces)(const dev_gemm_t *gemm, int64_t row, dev_word_t *sums, int64_t pieces);
} dev_gemm_kernels_t;

extern const dev_gemm_kernels_t dev_gemm_kernels_portable, dev_gemm_kernels_avx2,
    dev_gemm_kernels_avx512, dev_gemm_kernels_avx512_vnni, dev_gemm_kernels_avx512_bf16,
    dev_gemm_kernels_neon, dev_gemm_kernels_neon_dot;

/* The paths of the kernel set being compiled. */
#define dev_gemm_blocked         DEV_ISA_SYMBOL(dev_gemm_blocked)
#define dev_gemm_dot             DEV_ISA_SYMBOL(dev_gemm_dot)
#define dev_gemm_axpy            DEV_ISA_SYMBOL(dev_gemm_axpy)
#define dev_gemm_integer_blocked DEV_ISA_SYMBOL(dev_gemm_integer_blocked)
#define dev_gemm_integer_dot     DEV_ISA_SYMBOL(dev_gemm_integer_dot)
#define dev_gemm_direct          DEV_ISA_SYMBOL(dev_gemm_direct)

extern const dev_gemm_path_t dev_gemm_blocked, dev_gemm_dot, dev_gemm_axpy,
    dev_gemm_integer_blocked, dev_gemm_integer_dot, dev_gemm_direct;

/* Look-up tables for decoding. The first index is an MX block's scale, or a group's zero point.
 * With that in the table, one shuffle decodes a vector. */
typedef struct {
    alignas(64) float e2m1[256][16];
    uint8_t e2m1_bf16[256][32]; /* the same values as bf16: the low bytes, then the high ones */
    float uint4[16][16];
    uint8_t uint4_bf16[16][32];
    uint16_t hif8_bf16[256]; /* by code */
    float scale[256];
    float scale_by_256[256];             /* for e4m3, which is 256 times the f16 of the same bits */
    float e4m3_over_256[256], e5m2[256]; /* by code */
} dev_mx_tables_t;

/* Valid once dev_mx_tables_fill() has returned, which any thread may call at any time. */
extern dev_mx_tables_t dev_mx_tables;
void dev_mx_tables_fill(void);

#endif
