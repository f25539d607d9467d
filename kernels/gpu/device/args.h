/* What the host and the kernels share. Every kernel takes one of these structs, by value.
 * Changing one changes DEV_GPU_BUNDLE_VERSION. The file is both C and C++. */
#ifndef DEV_KERNELS_GPU_DEVICE_ARGS_H
#define DEV_KERNELS_GPU_DEVICE_ARGS_H

#include "proto/devclient_types.h"

/* Where a kernel reports on the counts or indices that it was given. It always writes all three. */
typedef struct {
    int64_t at;    /* the first entry that is out of range, or -1 */
    int64_t value; /* that entry */
    int64_t taken; /* counts only: the sum of those before it */
} dev_gpu_status_t;

/* A tensor as rows. Both addresses are aligned to their own elements, and perhaps to no more. */
typedef struct {
    uint8_t *data;
    uint8_t *scales;
    int64_t row_bytes;
    int64_t row_scale_bytes;
    uint32_t dtype; /* a dev_dtype_t; 0 for an absent operand */
    /* Matmul's factors only. A line is a row of A or a column of B, and runs along K. */
    uint32_t k_first;   /* 0: each row is a line. 1: each row is one k of every line */
    int64_t entry_rows; /* from one batch entry or group to the next; 0 if they share. Bias too */
} dev_gpu_tensor_t;

/* Matmul and grouped matmul. A block computes one tile of `out`, and there are row_tiles ×
 * column_tiles of them. A batch entry or a group starts a new row of tiles. The host does not know
 * the counts, so for a grouped matmul row_tiles is an upper bound. */
typedef struct {
    dev_gpu_tensor_t a, b, bias, counts, out;
    int64_t batch, m, n, k; /* as in dev_matmul_args_t */
    int64_t row_tiles, column_tiles;
    dev_gpu_status_t *status; /* grouped matmul only */
} dev_gpu_matmul_args_t;

#define DEV_GPU_MAXIMA 256 /* the blocks of per-tensor quantising's first launch */

/* Every other op. A tile is a piece of one row of `out`. Copy, gather_rows and fill see every
 * tensor as uint8. An op with indices gets one more block, the first, which checks them. */
typedef struct {
    dev_gpu_tensor_t in, indices, weights, out;
    int64_t rows, columns; /* of `out` */
    int64_t column_tiles;
    int64_t in_rows;         /* what the indices may choose from */
    int64_t terms;           /* indices for each row of `out` */
    uint64_t pattern;        /* fill: the value, repeated to eight bytes */
    uint32_t function, gate; /* activate, as are the next two */
    float alpha, limit;
    uint64_t round_up; /* quantize to MX */
    uint32_t *maxima;  /* quantize with per_tensor: DEV_GPU_MAXIMA words of scratch; else NULL */
    dev_gpu_status_t *status;
} dev_gpu_rows_args_t;

#endif
