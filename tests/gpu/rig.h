/* Runs ops on the emulator, as a back end would on a device. */
#ifndef DEV_TESTS_GPU_RIG_H
#define DEV_TESTS_GPU_RIG_H

#include "kernels/gpu/host/choice.h"
#include "kernels/gpu/host/ops.h"
#include "kernels/reference/verify.h"

/* The emulator's bundle for that architecture. The caller destroys it. */
dev_gpu_bundle_t *rig_bundle(const char *arch);

const dev_gpu_variant_t *rig_variant(const dev_gpu_bundle_t *bundle, const char *name);

/* Runs a checked op where its operands are. */
dev_status_t rig_launch(const dev_op_t *op, const char *arch, const dev_gpu_variant_t *variant,
                        dev_error_t *err);

/* Only that many of the last blocks of each launch, and those that its grid has to spare. */
dev_status_t rig_launch_last(const dev_op_t *op, const char *arch, const dev_gpu_variant_t *variant,
                             int64_t blocks, dev_error_t *err);

/* rig_launch() on copies of the operands, and then copies the output back. Each copy of elements or
 * of scales ends against a page that cannot be touched, so it is aligned only as far as its size
 * makes it; with `at_start` it begins against one. The output starts as junk, and inputs are
 * read-only.
 */
dev_status_t rig_run(const dev_op_t *op, const char *arch, const dev_gpu_variant_t *variant,
                     bool at_start, dev_error_t *err);

/* Verifies the result of rig_run(), which must succeed. */
dev_verdict_t rig_verify(const dev_op_t *op, const char *arch, const dev_gpu_variant_t *variant,
                         bool at_start);

/* A checked matmul on seeded data. It has `entries` batch entries if that is not 0, or with
 * `counts` that many groups. The caller ends it with free_op(). */
typedef struct {
    dev_dtype_t a, b, out, bias;
    int64_t m, n, k, entries;
    bool transpose_a, transpose_b;
    const int64_t *counts;
} rig_matmul_t;

dev_op_t rig_matmul(rig_matmul_t shape, uint64_t seed);

/* The defined pairs of a matmul that the back end gives its kernels. */
static inline bool rig_has_pair(dev_dtype_t a, dev_dtype_t b)
{
    return dev_matmul_defined(a, b) && !((DEV_TYPE(a) | DEV_TYPE(b)) & DEV_FAMILY_TYPES) &&
           !(a == DEV_QINT8 && b == DEV_MXFP4);
}

#endif
