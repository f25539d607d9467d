/* Reads a matmul's factors, and applies their scales on the way.
 *
 * An element times a power of two is exact, in f32 and in bf16, unless it leaves their range. Then
 * the product with the other factor may still be ordinary, so the reader calls the value extreme,
 * and finish.h computes that tile again in double precision. A qint8 weight gives its scale's
 * exponent here and the rest at the finish. Between two int8 factors no scale is applied here. */
#ifndef DEV_KERNELS_GPU_DEVICE_FACTOR_H
#define DEV_KERNELS_GPU_DEVICE_FACTOR_H

#include "kernels/gpu/device/octet.h"

/* The scales under which every e5m2, from 2^-16 to below 2^16, is a normal number. */
#define LEAST_SCALE 17
#define MOST_SCALE  239
#define UNIT_SCALE  127

/* A run as it was loaded. Nothing waits for memory until it is decoded. */
typedef struct {
    dev_run_t run;
    uint32_t scale; /* e8m0, or for qint8 an f32's bits */
} piece_t;

/* `length` elements, within one MX block, of which the first `count` exist. */
DEV_FN piece_t piece_load(const dev_gpu_tensor_t *factor, int64_t row, int64_t column,
                          uint32_t length, uint32_t count)
{
    piece_t piece;
    piece.run = dev_elements_load(factor, row, column, length, count);
    piece.scale = 0;
    if (count > 0 && dev_is_mx(factor->dtype))
        piece.scale = *dev_mx_scale_at(factor, row, column);
    else if (count > 0 && factor->dtype == DEV_QINT8)
        piece.scale = dev_f32_bits(*dev_row_scale_at(factor, row));
    return piece;
}

/* Octet number `at` of a piece of int8 or a quantised type. Sets *extreme, and never clears it. */
DEV_FN dev_octet_t piece_decode_codes(const piece_t *piece, uint32_t dtype, uint32_t at,
                                      bool *extreme)
{
    dev_octet_t octet = dev_decode_codes(&piece->run, dtype, at);
    uint32_t scale = dtype == DEV_INT8    ? UNIT_SCALE
                     : dtype == DEV_QINT8 ? piece->scale >> 23 & 0xFF
                                          : piece->scale;
    float factor = dev_f32_from_bits(scale << 23);
    if (scale < LEAST_SCALE || scale > MOST_SCALE) {
        /* A block of zeros has scale 0, and a block of NaNs is zeros under 255: both are common. */
        uint32_t bits = 0;
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            bits |= dev_f32_bits(octet.values[i]);
        *extreme |= (bits & DEV_F32_MAGNITUDE) != 0;
    }
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++)
        octet.values[i] *= factor; /* scale 255 makes it Inf, and so a zero NaN */
    return octet;
}

/* The same for any type. */
DEV_FN dev_octet_t piece_decode(const piece_t *piece, uint32_t dtype, uint32_t at, bool *extreme)
{
    if (dev_element_bits(dtype) >= 16)
        return dev_decode_floats(&piece->run, dtype, at);
    return piece_decode_codes(piece, dtype, at, extreme);
}

/* One element with the whole of its scale, exactly and slowly. */
DEV_FN double factor_element(const dev_gpu_tensor_t *factor, int64_t entry, int64_t line, int64_t k)
{
    int64_t row = entry * factor->entry_rows + (factor->k_first ? k : line);
    int64_t column = factor->k_first ? line : k;
    if (dev_element_bits(factor->dtype) >= 16)
        return dev_float_load(factor, row, column);
    uint32_t code = *dev_address(factor, row, column);
    if (dev_is_int8(factor->dtype))
        return (double)(int8_t)code *
               (factor->dtype == DEV_QINT8 ? *dev_row_scale_at(factor, row) : 1);
    float value = factor->dtype == DEV_MXFP4   ? dev_decode_e2m1(code >> (column & 1) * 4, 0)
                  : factor->dtype == DEV_MXFP8 ? dev_decode_e4m3(code, 0)
                                               : dev_decode_e5m2(code, 0);
    return (double)value * dev_e8m0_to_f32(*dev_mx_scale_at(factor, row, column));
}

#endif
