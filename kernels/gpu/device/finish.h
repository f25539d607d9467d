/* The end of every matmul kernel: from sums in shared memory to the output, an octet at a time. */
#ifndef DEV_KERNELS_GPU_DEVICE_FINISH_H
#define DEV_KERNELS_GPU_DEVICE_FINISH_H

#include "kernels/gpu/device/factor.h"
#include "kernels/gpu/device/tile.h"

/* Whether any thread met an extreme value. The whole block calls it, once it has cleared *flag and
 * passed a barrier. It is a barrier too. */
DEV_FN bool any_extreme(bool extreme, uint32_t *flag)
{
    if (extreme)
        *flag = 1;
    dev_barrier();
    return *flag != 0;
}

DEV_FN float exact_element(const dev_gpu_matmul_args_t *args, const tile_t *tile, int64_t line,
                           int64_t column)
{
    double sum = 0;
    /* A NaN ends the loop. A second condition would take scalar registers that are not free. */
    DEV_ROLLED
    for (int64_t k = 0; k < args->k; k = sum == sum ? k + 1 : args->k)
        sum = dev_fma_double(factor_element(&args->a, tile->entry, line, k),
                             factor_element(&args->b, tile->entry, column, k), sum);
    if (args->bias.dtype)
        sum += dev_float_load(&args->bias, tile->entry * args->bias.entry_rows, column);
    return (float)sum;
}

/* Of `count` lines of a factor; 1 unless it is qint8. */
DEV_FN dev_octet_t line_scales(const dev_gpu_tensor_t *factor, int64_t entry, int64_t line,
                               uint32_t count)
{
    dev_octet_t scales = {{1, 1, 1, 1, 1, 1, 1, 1}};
    if (factor->dtype == DEV_QINT8) {
        const float *first = dev_row_scale_at(factor, entry * factor->entry_rows + line);
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            scales.values[i] = first[i < count ? i : 0];
    }
    return scales;
}

/* `sums` are int32 between int8 factors, and otherwise the bits of floats. */
DEV_FN dev_octet_t scale_and_add(const dev_gpu_matmul_args_t *args, const uint32_t *sums,
                                 float a_scale, dev_octet_t b_scales, dev_octet_t octet,
                                 bool *extreme)
{
    if (dev_is_int8(args->a.dtype)) {
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++) {
            double scale = (double)a_scale * b_scales.values[i];
            *extreme |= scale == scale && scale * 0 != 0; /* Inf does not factor out of a sum */
            octet.values[i] = (float)((int32_t)sums[i] * scale + octet.values[i]);
        }
        return octet;
    }
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++) {
        uint32_t bits = dev_f32_bits(b_scales.values[i]);
        uint32_t significand = is_nan_bits(bits) ? bits : (bits & ~DEV_F32_INF) | UNIT_SCALE << 23;
        octet.values[i] =
            dev_fma(dev_f32_from_bits(sums[i]), dev_f32_from_bits(significand), octet.values[i]);
    }
    return octet;
}

/* `row` and `first` count within the tile, and may lie past its edge. The eight `sums` are this
 * thread's to overwrite. */
DEV_FN void finish_octet(const dev_gpu_matmul_args_t *args, const tile_t *tile, uint32_t row,
                         uint32_t first, uint32_t *sums, bool extreme)
{
    if (row >= tile->rows || first >= tile->columns)
        return;
    uint32_t count = dev_within(tile->columns - first, DEV_OCTET);
    int64_t line = tile->a_line + row, column = tile->column + first;
    bool has_weights = tile->entry < args->batch;
    dev_run_t bias = {{0}};
    if (args->bias.dtype && has_weights)
        bias = dev_elements_load(&args->bias, tile->entry * args->bias.entry_rows, column,
                                 DEV_OCTET, count);
    if (args->out.dtype == DEV_INT32) {
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            bias.words[i] += sums[i];
        dev_elements_store(&args->out, tile->out_row + row, column, count, bias);
        return;
    }

    dev_octet_t octet = dev_decode_floats(&bias, args->bias.dtype, 0);
    if (has_weights && args->k > 0)
        octet = scale_and_add(args, sums, line_scales(&args->a, tile->entry, line, 1).values[0],
                              line_scales(&args->b, tile->entry, column, count), octet, &extreme);
    if (extreme) {
        DEV_ROLLED
        for (uint32_t i = 0; i < count; i++)
            sums[i] = dev_f32_bits(exact_element(dev_args_afresh(args), tile, line, column + i));
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            octet.values[i] = dev_f32_from_bits(sums[i]);
    }
    dev_floats_store(&args->out, tile->out_row + row, column, count, octet);
}

/* Finishes `rows` rows of the tile from `first_row`, whose sums lie `pitch` apart. */
DEV_FN void finish_rows(const dev_gpu_matmul_args_t *args, const tile_t *tile, uint32_t first_row,
                        uint32_t rows, uint32_t *sums, uint32_t pitch, bool extreme)
{
    const uint32_t octets = TILE_COLUMNS / DEV_OCTET;
    DEV_ROLLED
    for (uint32_t at = dev_thread(); at < rows * octets; at += DEV_THREADS) {
        uint32_t row = at / octets, first = dev_pin(at % octets * DEV_OCTET);
        finish_octet(dev_args_afresh(args), tile, first_row + row, first,
                     &sums[row * pitch + first], extreme);
    }
}

#endif
