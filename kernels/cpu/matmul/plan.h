/* Chooses a product's path, and cuts its result into tiles. */
#ifndef DEV_KERNELS_CPU_MATMUL_PLAN_H
#define DEV_KERNELS_CPU_MATMUL_PLAN_H

#include "kernels/cpu/matmul/gemm.h"

/* What a plan must fit. */
typedef struct {
    dev_isa_t isa;
    const dev_gemm_kernels_t *kernels;
    int64_t block_words;  /* of B, that stay in a core's L2 */
    int64_t shared_words; /* of packed A */
    int64_t threads;
} dev_gemm_machine_t;

typedef struct {
    dev_gemm_path_id_t path;
    dev_word_kind_t kind;
    int64_t pieces, piece_k; /* of K, which are summed apart; the last may be shorter */
    int64_t block_depth, block_columns;
    int64_t tile_rows, tile_columns;
    int64_t row_tiles, column_tiles;
    int64_t pack_rows;    /* of A, that are packed at a time */
    int64_t packed_words; /* that all of A takes */
    bool shares_a;        /* A is packed once, for all tiles, before any of them starts */
} dev_gemm_plan_t;

/* About the multiply-adds that take as long as the product: fetching B counts too. */
static inline double dev_gemm_work(int64_t m, int64_t n, int64_t k)
{
    return (double)(m + 8) * (double)(n + 8) * (double)(k + 8);
}

/* Below this, a task is not worth another thread's trouble: some ten microseconds. */
#define DEV_TASK_WORK 0x1p19

/* The next three alone decide the order of the additions. They depend on nothing but the kernel
 * set, the types and the shape. */

/* Whether to compute the transpose, which exchanges the operands' roles. */
bool dev_gemm_prefers_transpose(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm);

/* The length of a piece of K, which is all of it unless the result is too small to share out. The
 * calls below take the product of one piece. */
int64_t dev_gemm_piece_k(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm);

/* The path and the kind of word. */
dev_gemm_plan_t dev_gemm_choose_path(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm,
                                     bool allow_bf16);

/* The most rows whose packed A fits the shared space, evened out over the product. */
int64_t dev_gemm_slab_rows(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm,
                           const dev_gemm_plan_t *plan);

/* Fills the rest of the plan for `rows` rows, with `tiles` tiles or more if they stay efficient. */
void dev_gemm_cut(const dev_gemm_machine_t *machine, const dev_gemm_t *gemm, int64_t rows,
                  double tiles, dev_gemm_plan_t *plan);

#endif
