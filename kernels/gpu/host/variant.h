/* What a bundle says in JSON: its variants, each a kernel with what it can do and how it is
 * launched, and the tuning table that chooses among them. docs/gpu-kernels.md has the keys. */
#ifndef DEV_KERNELS_GPU_HOST_VARIANT_H
#define DEV_KERNELS_GPU_HOST_VARIANT_H

#include "proto/ops/op.h"

#define DEV_GPU_MAX_VARIANTS  128 /* in a bundle, and on a device */
#define DEV_GPU_MAX_SYMBOLS   8
#define DEV_GPU_MAX_THREADS   1024
#define DEV_GPU_MAX_RULES     4096
#define DEV_GPU_MAX_PREFERRED 12

/* From 1 to 63 letters, digits and underscores: safe in a message, a log line or a path. */
typedef struct {
    char text[64];
} dev_gpu_name_t;

dev_status_t dev_gpu_name_parse(const char *text, size_t size, const char *what,
                                dev_gpu_name_t *out_name, dev_error_t *err);

typedef struct {
    int64_t least, most;
} dev_gpu_range_t;

/* The ops that a variant can do, or that a tuning rule applies to. */
typedef struct {
    dev_op_set_t ops;
    uint64_t a, b, out; /* a bit for each type, of the first two inputs and of the output */
    /* For a grouped matmul, m is the rows divided by the groups, rounded up. For an op that is no
     * matmul, m and n are the rows and columns of the output, and the others do not apply. */
    dev_gpu_range_t transpose_a, transpose_b, m, n, k;
    bool searches; /* it admits a quantize with DEV_SCALE_SEARCH */
} dev_gpu_filter_t;

/* `op` is checked. Its addresses do not matter. */
bool dev_gpu_filter_matches(const dev_gpu_filter_t *filter, const dev_op_t *op);

/* A code object, for hipModuleLoadData() or cuModuleLoadData(). It lives as long as its bundle. */
typedef struct {
    dev_gpu_name_t name;
    void *image; /* aligned, and followed by a zero byte */
    size_t size;
} dev_gpu_code_t;

typedef struct {
    dev_gpu_name_t name;                         /* "mfma_bf16_128x128" */
    dev_gpu_name_t code_name;                    /* of the code object that holds the symbols */
    dev_gpu_name_t symbols[DEV_GPU_MAX_SYMBOLS]; /* "symbol", then "more_symbols" */
    size_t symbol_count;
    const dev_gpu_code_t *code; /* set by the bundle reader */

    dev_gpu_filter_t serves;
    bool portable; /* the fallback for what it serves. The others are fast paths */

    uint32_t threads; /* in a block */
    uint32_t tile_rows;
    uint32_t tile_columns; /* 0, for an op other than the matmuls: a whole row */
    uint32_t tiles_per_block;
} dev_gpu_variant_t;

typedef struct {
    size_t count;
    dev_gpu_variant_t list[DEV_GPU_MAX_VARIANTS];
} dev_gpu_variants_t;

/* `text` may be anything. */
dev_status_t dev_gpu_variants_parse(const char *text, size_t size, dev_gpu_variants_t *out_variants,
                                    dev_error_t *err);

typedef struct {
    dev_gpu_filter_t when;
    size_t count;
    dev_gpu_name_t prefer[DEV_GPU_MAX_PREFERRED]; /* best first; they need not all exist */
} dev_gpu_rule_t;

/* Earlier rules win. All zeros is an empty table. */
typedef struct {
    size_t count;
    dev_gpu_rule_t *rules;
} dev_gpu_tuning_t;

/* `text` may be anything. The caller ends *out_tuning with dev_gpu_tuning_free(). */
dev_status_t dev_gpu_tuning_parse(const char *text, size_t size, dev_gpu_tuning_t *out_tuning,
                                  dev_error_t *err);
void dev_gpu_tuning_free(dev_gpu_tuning_t *tuning);

#endif
