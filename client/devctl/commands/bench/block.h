/* A block of a transformer as a chain of ops, with every tensor both on the host and on the device,
 * so that each op can be verified on the very inputs that the device gave it. */
#ifndef DEVCTL_COMMANDS_BENCH_BLOCK_H
#define DEVCTL_COMMANDS_BENCH_BLOCK_H

#include "client/devctl/job/remote.h"
#include "kernels/reference/verify.h"

#define CTL_BLOCK_TENSORS 16
#define CTL_BLOCK_OPS     5

typedef struct {
    int64_t tokens, hidden, inner;
    int64_t experts, top; /* no experts: a gated MLP */
    dev_dtype_t dtype, weight_dtype;
    uint64_t seed;
} ctl_block_spec_t;

/* The fields are private. */
typedef struct {
    ctl_block_spec_t spec;
    dev_session_t *session;
    size_t tensor_count, op_count;
    struct {
        dev_operand_t host;
        dev_tensor_t device;
        enum { CTL_WEIGHT, CTL_STEP_INPUT, CTL_RESULT } role;
    } tensors[CTL_BLOCK_TENSORS]; /* the first is "none", and the last the block's output */
    struct {
        dev_op_t op;
        size_t in[DEV_MAX_INPUTS], out;
    } ops[CTL_BLOCK_OPS];
    size_t order, counts, places; /* a mixture's routing tensors */
    dev_graph_t graph;
    uint64_t steps;
} ctl_block_t;

/* Puts seeded weights on the device, and records the ops as a graph. A block that makes no sense is
 * bad usage. The caller ends it with ctl_block_close(), also after a failure. */
dev_status_t ctl_block_open(ctl_block_t *block, ctl_target_t *target, const ctl_block_spec_t *spec,
                            dev_error_t *err);
void ctl_block_close(ctl_block_t *block);

/* Sends the inputs and queues the graph; and reads the output, which is the one round trip. */
dev_status_t ctl_block_start_step(ctl_block_t *block, dev_error_t *err);
dev_status_t ctl_block_finish_step(ctl_block_t *block, dev_error_t *err);

/* Verifies every op of the latest step. */
dev_status_t ctl_block_verify(ctl_block_t *block, dev_verdict_t *out_verdict, dev_error_t *err);

#endif
