/* The tiny path: an f32 product so small that planning and packing it would cost several times its
 * arithmetic. Both operands are read where they lie. */
#include "kernels/cpu/simd/simd.h"

#define TINY_ROWS    4
#define TINY_VECTORS 2

TEMPLATE vec_t load_some(const float *from, int64_t count)
{
    return count >= LANES ? vec_load(from) : vec_load_bytes((const uint8_t *)from, 4 * count);
}

/* `columns` fills all but perhaps the last vector. Rows past the end repeat the last one. */
TEMPLATE void multiply_part(int64_t vectors, int64_t columns, const dev_op_t *op, int64_t row,
                            int64_t column)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    const int64_t m = args->m, n = args->n, k = args->k;
    const int64_t row_step = args->transpose_a ? 1 : k, k_step = args->transpose_a ? m : 1;
    const float *b = (const float *)op->in[DEV_IN_B].data + column;
    const dev_word_t *a[TINY_ROWS];
    vec_t sums[TINY_ROWS][TINY_VECTORS];
    UNROLL
    for (int64_t i = 0; i < TINY_ROWS; i++) {
        a[i] = (const dev_word_t *)op->in[DEV_IN_A].data + DEV_MIN(row + i, m - 1) * row_step;
        UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[i][v] = (vec_t){0};
    }
    for (int64_t at = 0; at < k; at++) {
        UNROLL
        for (int64_t v = 0; v < vectors; v++) {
            vec_t line = load_some(b + at * n + v * LANES, columns - v * LANES);
            UNROLL
            for (int64_t i = 0; i < TINY_ROWS; i++)
                sums[i][v] = vec_fma(vec_splat(a[i][at * k_step]), line, sums[i][v]);
        }
    }

    const float *bias = op->in[DEV_IN_BIAS].layout.dtype ? op->in[DEV_IN_BIAS].data : NULL;
    float *out = (float *)op->out.data + column;
    UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        const int64_t count = DEV_MIN(columns - v * LANES, LANES);
        const vec_t added = bias ? load_some(bias + column + v * LANES, count) : (vec_t){0};
        UNROLL
        for (int64_t i = 0; i < TINY_ROWS; i++) {
            const vec_t result = sums[i][v] + added;
            float *to = out + DEV_MIN(row + i, m - 1) * n + v * LANES;
            if (count == LANES)
                vec_store(to, result);
            else
                memcpy(to, &result, 4 * count);
        }
    }
}

void dev_gemm_tiny(const dev_op_t *op)
{
    const int64_t m = op->args.matmul.m, n = op->args.matmul.n;
    for (int64_t row = 0; row < m; row += TINY_ROWS) {
        int64_t column = 0;
        for (; column + TINY_VECTORS * LANES <= n; column += TINY_VECTORS * LANES)
            multiply_part(TINY_VECTORS, TINY_VECTORS * LANES, op, row, column);
        for (; column + LANES <= n; column += LANES)
            multiply_part(1, LANES, op, row, column);
        if (column < n)
            multiply_part(1, n - column, op, row, column);
    }
}
