/* What the host and the kernels share. Each kernel takes its op's struct, by value. Changing
 * one, but not adding one, changes DEV_GPU_BUNDLE_VERSION. The file is both C and C++. */
#ifndef DEV_KERNELS_GPU_DEVICE_ARGS_H
#define DEV_KERNELS_GPU_DEVICE_ARGS_H

#include "proto/devclient_types.h"

/* Where a kernel reports on the counts or indices that it was given. It always writes it whole. */
typedef struct {
    int64_t at;      /* the first entry that is out of range, or -1 */
    int64_t value;   /* that entry */
    int64_t taken;   /* counts only: the sum of those before it */
    int64_t operand; /* the number of the operand that has the entry */
} dev_gpu_status_t;

/* A tensor as rows. Both addresses are aligned to their own elements, and perhaps to no more. */
typedef struct {
    uint8_t *data;
    uint8_t *scales;
    int64_t row_bytes;
    int64_t row_scale_bytes;
    uint32_t dtype; /* a dev_dtype_t; 0 for an absent operand */
    /* Matmul's factors only. A line is a row of A or a column of B, and runs along K. */
    uint16_t k_first;     /* 0: each row is a line. 1: each row is one k of every line */
    uint16_t whole_quads; /* each row is aligned pieces of 16 bytes, with nothing but elements */
    int64_t entry_rows;   /* from one batch entry or group to the next; 0 if they share. Bias too */
} dev_gpu_tensor_t;

#define DEV_GPU_COUNTS_OPERAND 4 /* of a grouped matmul */

/* Matmul and grouped matmul. A block computes one tile of `out`, and there are row_tiles ×
 * column_tiles of them. A batch entry or a group starts a new row of tiles. The host does not know
 * the counts, so for a grouped matmul row_tiles is an upper bound. */
typedef struct {
    dev_gpu_tensor_t a, b, bias, counts, out;
    int64_t batch, m, n, k; /* as in dev_matmul_args_t */
    int64_t row_tiles, column_tiles;
    dev_gpu_status_t *status; /* grouped matmul only */
} dev_gpu_matmul_args_t;

/* ---- Ops whose tiles are pieces of one row of `out` ---- */

typedef struct {
    int64_t rows, columns, column_tiles;
} dev_gpu_grid_t;

/* An op with indices gets one more block, the first, which checks them. */
typedef struct {
    dev_gpu_tensor_t values;
    int64_t count, bound, operand;
    dev_gpu_status_t *status;
} dev_gpu_indices_t;

typedef struct {
    int64_t size, in_stride, out_stride; /* strides in bytes */
} dev_gpu_dimension_t;

/* Copy and fill. A row is a run of bytes with no gap, and the rows are laid out in `rank`
 * dimensions, the innermost first. */
typedef struct {
    dev_gpu_grid_t grid;
    const uint8_t *in; /* copy only */
    uint8_t *out;
    uint64_t pattern; /* fill only: the value, repeated to eight bytes */
    int64_t rank;
    dev_gpu_dimension_t dimensions[DEV_MAX_RANK];
} dev_gpu_move_args_t;

typedef struct {
    dev_gpu_grid_t grid; /* in bytes */
    const uint8_t *in;
    uint8_t *out;
    dev_gpu_indices_t indices;
} dev_gpu_gather_args_t;

typedef struct {
    dev_gpu_grid_t grid;
    dev_gpu_tensor_t in, weights, out;
    dev_gpu_indices_t indices;
    int64_t terms; /* for each row of `out` */
} dev_gpu_sum_args_t;

/* Cast and dequantize. */
typedef struct {
    dev_gpu_grid_t grid;
    dev_gpu_tensor_t in, out;
} dev_gpu_convert_args_t;

#define DEV_GPU_MAXIMA 256 /* the blocks of per-tensor quantising's first launch */

typedef struct {
    dev_gpu_grid_t grid;
    dev_gpu_tensor_t in, out;
    uint64_t rounding; /* a dev_scale_rounding_t */
    uint32_t *maxima;  /* with per_tensor, DEV_GPU_MAXIMA words of scratch; else NULL */
} dev_gpu_quantize_args_t;

typedef struct {
    dev_gpu_grid_t grid;
    dev_gpu_tensor_t in, out;
    uint32_t function, gate;
    float alpha, limit;
} dev_gpu_activate_args_t;

#endif
