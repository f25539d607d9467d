/* The check that a kernel passes before its first use: it runs a few of the reference's examples on
 * the device, and each result is verified. */
#ifndef DEV_SERVER_BACKENDS_COMMON_KNOWN_ANSWER_H
#define DEV_SERVER_BACKENDS_COMMON_KNOWN_ANSWER_H

#include "kernels/reference/example.h"
#include "server/backends/common/memory.h"

/* The subnormals that a kernel must keep. Each includes those before it. */
typedef enum {
    KEEPS_NO_SUBNORMALS,
    KEEPS_CONVERTED_SUBNORMALS, /* in an op that only changes a type */
    KEEPS_F16_SUBNORMALS,       /* which start at 6e-5, where real values lie */
    KEEPS_ALL_SUBNORMALS,       /* of bf16 and f32 too, beside a large factor in a matmul */
} known_answer_subnormals_t;

typedef struct {
    backend_device_t *device;
    void *kernel; /* for the next two */
    bool (*serves)(void *kernel, const dev_op_t *op);
    /* Runs an op, and waits for all that it queued, also if it fails. `host` is its host copy. */
    dev_status_t (*run)(void *kernel, const dev_op_t *op, const dev_op_t *host, dev_error_t *err);
    bool reports_bad_indices; /* and counts, with DEV_ERR_RANGE */
    known_answer_subnormals_t subnormals;

    /* The first is used once, and the others in turn. With counts, `rows` are for each group. */
    dev_example_size_t sizes[4];
    unsigned size_count;

    /* What has come up so far, in any op: a bit for each size, each operand's type, and each value
     * of a flag or a choice. These start as zeros. */
    unsigned runs, sizes_seen;
    uint64_t seen[DEV_MAX_OPERANDS + DEV_MAX_OP_PARAMS];
} known_answer_t;

/* Runs at least one example of an op, and more until each size, and each value of `claimed`, that
 * the kernel serves has come up. A wrong result is DEV_ERR_SYSTEM. If the kernel serves no example,
 * it is DEV_ERR_UNSUPPORTED, and says so. */
dev_status_t known_answer_check(known_answer_t *check, const dev_variants_t *claimed,
                                dev_error_t *err);

#endif
