/* The list of ops: each one's constant, its code on the wire, and its name. The name finds its
 * description, dev_op_NAME; its reference, dev_reference_NAME; and its CPU row, dev_cpu_NAME. */
#ifndef DEV_PROTO_OPS_LIST_H
#define DEV_PROTO_OPS_LIST_H

/* The codes are 16 to 31, and then from 64. Take the next, and never reuse one. */
#define DEV_OPS(X)                                                                                 \
    X(DEV_OP_COPY, 16, copy)                                                                       \
    X(DEV_OP_FILL, 17, fill)                                                                       \
    X(DEV_OP_CAST, 18, cast)                                                                       \
    X(DEV_OP_MATMUL, 19, matmul)                                                                   \
    X(DEV_OP_GROUPED_MATMUL, 20, grouped_matmul)                                                   \
    X(DEV_OP_QUANTIZE, 21, quantize)                                                               \
    X(DEV_OP_DEQUANTIZE, 22, dequantize)                                                           \
    X(DEV_OP_ACTIVATE, 23, activate)                                                               \
    X(DEV_OP_GATHER_ROWS, 24, gather_rows)                                                         \
    X(DEV_OP_SUM_ROWS, 25, sum_rows)                                                               \
    X(DEV_OP_UNARY, 26, unary)                                                                     \
    X(DEV_OP_BINARY, 27, binary)                                                                   \
    X(DEV_OP_SELECT, 28, select)                                                                   \
    X(DEV_OP_ARANGE, 29, arange)                                                                   \
    X(DEV_OP_REDUCE, 30, reduce)                                                                   \
    X(DEV_OP_GATHER, 31, gather)                                                                   \
    X(DEV_OP_SCATTER, 64, scatter)                                                                 \
    X(DEV_OP_RMS_NORM, 65, rms_norm)                                                               \
    X(DEV_OP_LAYER_NORM, 66, layer_norm)                                                           \
    X(DEV_OP_SOFTMAX, 67, softmax)                                                                 \
    X(DEV_OP_ROPE, 68, rope)                                                                       \
    X(DEV_OP_ATTENTION, 69, attention)                                                             \
    X(DEV_OP_CACHE_WRITE, 70, cache_write)                                                         \
    X(DEV_OP_TOP_K, 71, top_k)                                                                     \
    X(DEV_OP_ROUTE, 72, route)                                                                     \
    X(DEV_OP_SAMPLE, 73, sample)

#define DEV_OP_CONSTANT(constant, code, name) constant = (code),
typedef enum { DEV_OPS(DEV_OP_CONSTANT) } dev_opcode_t;

/* Tables and sets go by an op's index, which counts from 0 with no gap. */
#define DEV_MAX_OPS        64
#define DEV_OP_CODES_END   (DEV_MAX_OPS + 48)
#define DEV_OP_INDEX(code) ((code) < 32 ? (code)-16 : (code)-48)

#endif
