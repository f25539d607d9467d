/* Matmul in OpenBLAS and oneDNN. */
#ifndef DEV_TESTS_BENCH_PEERS_H
#define DEV_TESTS_BENCH_PEERS_H

#include "tests/bench/bench.h"

/* Sets the threads of both. Returns their versions. */
dev_text_t peers_start(int threads);

/* f32 is OpenBLAS's sgemm; bf16, and int8 into int32, are oneDNN's matmul. The operands are plain
 * row-major arrays of signed random data, with B in whichever layout that peer is faster on. The
 * caller ends it with peer_matmul_end(). */
side_t peer_matmul(dev_dtype_t dtype, int64_t m, int64_t n, int64_t k);
void peer_matmul_end(side_t side);

typedef struct {
    dev_dtype_t dtype;
    const char *name;
} peer_kind_t;

/* The peer of that type if the CPU has instructions for it, less any that a forced kernel set
 * leaves out. Otherwise it is sgemm. */
peer_kind_t peer_for(dev_dtype_t dtype);

#endif
