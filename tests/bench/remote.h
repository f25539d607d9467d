/* An op's operands, on the host and on the device. */
#ifndef DEV_TESTS_BENCH_REMOTE_H
#define DEV_TESTS_BENCH_REMOTE_H

#include "kernels/reference/host.h"
#include "tests/bench/bench.h"

/* Gives `operand` signed random data for its layout, and returns a tensor that holds the same. */
dev_tensor_t remote_random(dev_session_t *session, dev_operand_t *operand, uint64_t seed);

/* Reads `out` and judges it as the result of `op`, whose inputs are on the host. */
bool remote_verify(dev_session_t *session, dev_op_t op, dev_tensor_t out);

/* A side's `finish`, for a context that starts with its session. */
void remote_wait(void *context);

/* Frees the host's operands, and the tensors. */
void remote_free(dev_session_t *session, dev_op_t *op, dev_tensor_t *tensors, size_t count);

#endif
