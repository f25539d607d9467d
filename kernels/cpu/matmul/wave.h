/* An op is cut into slabs, and as many slabs as fit the scratch form a wave. Each phase of a wave
 * is one run of the pool, so no task waits for another. */
#ifndef DEV_KERNELS_CPU_MATMUL_WAVE_H
#define DEV_KERNELS_CPU_MATMUL_WAVE_H

#include "kernels/cpu/matmul/batch.h"
#include "kernels/cpu/matmul/plan.h"

#define DEV_WAVE_SLABS 256

typedef enum {
    DEV_PHASE_PERMUTE,  /* rows of A, if B is ordered */
    DEV_PHASE_PACK,     /* parts of A, if the tiles share it */
    DEV_PHASE_MULTIPLY, /* tiles */
    DEV_PHASE_ADD,      /* rows of the result, if K is in pieces */
    DEV_PHASE_END,
} dev_gemm_phase_t;

/* A task is several of a phase's items if they are small. */
typedef struct {
    int64_t first_task, items, items_a_task;
} dev_gemm_tasks_t;

/* The same rows of consecutive batch entries, or rows of one group. */
typedef struct {
    int64_t entry, entries;
    int64_t row, rows;
    dev_gemm_plan_t plan;

    /* The wave fills these. */
    dev_word_t *shared;  /* each entry's packed A, or else the sums of its pieces */
    uint8_t *permuted_a; /* NULL unless B is ordered */
    dev_gemm_tasks_t tasks[DEV_PHASE_END];
} dev_gemm_slab_t;

typedef struct {
    dev_pool_t *pool;
    dev_gemm_machine_t machine;
    dev_word_t *shared;
    dev_gemm_workspace_t *workspaces; /* one a thread */

    /* The op that is running. */
    dev_gemm_batch_t batch;
    dev_gemm_side_t permuted; /* A as the kernels see it, if B is ordered */
    uint8_t *permuted_room;   /* else NULL */
    int64_t permuted_rows;    /* that the room holds */
    _Atomic int64_t exact_products;

    dev_gemm_slab_t slabs[DEV_WAVE_SLABS];
    int slab_count;
    int64_t task_counts[DEV_PHASE_END], shared_used, permuted_used;
} dev_gemm_wave_t;

/* Adds as many of the slab's entries as fit, and returns how many. If none would, it first runs the
 * wave. One entry must fit an empty wave. */
int64_t dev_gemm_wave_add(dev_gemm_wave_t *wave, const dev_gemm_slab_t *slab);

/* Leaves it empty. */
void dev_gemm_wave_run(dev_gemm_wave_t *wave);

#endif
