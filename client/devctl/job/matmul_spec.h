/* A matmul as the command line describes it, for the commands that time one. */
#ifndef DEVCTL_JOB_MATMUL_SPEC_H
#define DEVCTL_JOB_MATMUL_SPEC_H

#include "client/devctl/cli/option.h"
#include "client/devctl/cli/report.h"
#include "client/devctl/job/measure.h"

typedef struct {
    int64_t m, n, k;
} ctl_matmul_shape_t;

typedef struct {
    ctl_matmul_shape_t shape;
    dev_dtype_t dtype, weight_dtype, out_dtype;
    int64_t groups, batch, trans_a, trans_b;
    bool bias;
} ctl_matmul_spec_t;

// clang-format off
#define CTL_MATMUL_DEFAULTS {.shape = {CTL_UNSET, CTL_UNSET, CTL_UNSET}, .dtype = DEV_BF16, .trans_b = 1}

/* Rows for a command's table of options. */
#define CTL_MATMUL_OPTIONS(spec)                                                                   \
    CTL_DIMENSION_OPTION("--m", "M", "Rows of A and of the result", &(spec).shape.m),              \
    CTL_DIMENSION_OPTION("--n", "N", "Columns of the result", &(spec).shape.n),                    \
    CTL_DIMENSION_OPTION("--k", "K", "Length of each sum", &(spec).shape.k),                       \
    {"--dtype", "T", "Type of A (default bf16)", .dtype = &(spec).dtype,                           \
     .dtypes = CTL_FACTOR_TYPES},                                                        \
    {"--weight-dtype", "T", "Type of B (default A's)", .dtype = &(spec).weight_dtype,              \
     .dtypes = CTL_FACTOR_TYPES},                                                        \
    {"--out-dtype", "T", "Type of the result (default A's; int32 for int8 x int8, else bf16)",          \
     .dtype = &(spec).out_dtype, .dtypes = DEV_FLOAT_TYPES | DEV_TYPE(DEV_INT32)},                     \
    {"--groups", "G", "Share the M rows unevenly among G weights, as a layer of experts does",     \
     .integer = &(spec).groups, .least = 1, .most = DEV_MAX_GROUPS},                               \
    {"--batch", "B", "B products in one call, each with its own A and B",                          \
     .integer = &(spec).batch, .least = 1, .most = CTL_MAX_DIMENSION},                             \
    {"--trans-a", "0|1", "0 stores A as [M, K] (default), 1 as [K, M]",                            \
     .integer = &(spec).trans_a, .most = 1},                                                       \
    {"--trans-b", "0|1", "1 stores B as [N, K] (default), 0 as [K, N]",                            \
     .integer = &(spec).trans_b, .most = 1},                                                       \
    {"--bias", NULL, "Add a bias to each row", .flag = &(spec).bias}
// clang-format on

/* Applies the defaults that depend on other options, and refuses options that do not go together.
 * The shape is then all set or all CTL_UNSET. */
dev_status_t ctl_matmul_settle(ctl_matmul_spec_t *spec, dev_error_t *err);

/* As ctl_job_open(). */
dev_status_t ctl_matmul_open(ctl_job_t *job, ctl_target_t *target, const ctl_matmul_spec_t *spec,
                             ctl_matmul_shape_t shape, uint64_t seed, dev_error_t *err);

/* The bytes of weights that one run of an open job reads if its shape is a decode's, else 0. */
uint64_t ctl_matmul_decode_bytes(const ctl_matmul_spec_t *spec, const ctl_job_t *job,
                                 ctl_matmul_shape_t shape);

/* "1x4096x4096" */
dev_text_t ctl_matmul_shape_text(ctl_matmul_shape_t shape);

/* The shape and the options as JSON, and the device and the options in words. */
json_t *ctl_matmul_describe(const ctl_matmul_spec_t *spec, ctl_matmul_shape_t shape);
void ctl_matmul_print_title(const ctl_matmul_spec_t *spec, ctl_report_t *report);

#endif
