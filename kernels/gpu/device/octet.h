/* Eight elements of any type as floats, and back. The type is a run-time value that the whole grid
 * shares, so choosing it costs a scalar branch, and one kernel serves every type. */
#ifndef DEV_KERNELS_GPU_DEVICE_OCTET_H
#define DEV_KERNELS_GPU_DEVICE_OCTET_H

#include "kernels/gpu/device/run.h"

typedef struct {
    float values[DEV_OCTET];
} dev_octet_t;

/* ---- Decoding. Every MX element is exact as an f16, which the hardware converts. ------------- */

DEV_FN float dev_decode_e5m2(uint32_t word, uint32_t byte)
{
    return dev_half_to_f32((byte % 2 ? word & 0xFF00FF00 : word << 8 & 0xFF00FF00) >>
                           byte / 2 * 16);
}

/* Moved under f16's exponent, a code has 1/256 of its value. Only the NaN's magnitude carries out
 * when 1 is added, and that bit completes an f16 NaN. */
DEV_FN float dev_decode_e4m3(uint32_t word, uint32_t byte)
{
    uint32_t two = word >> byte % 2 * 8, magnitudes = two & 0x007F007F;
    uint32_t nans = (magnitudes + 0x00010001) & 0x00800080;
    return 256 *
           dev_half_to_f32(((magnitudes | nans) << 7 | (two & 0x00800080) << 8) >> byte / 2 * 16);
}

/* Four nibbles at a time become e5m2 codes. */
DEV_FN float dev_decode_e2m1(uint32_t word, uint32_t nibble)
{
    uint32_t four = word >> nibble % 2 * 4;
    uint32_t codes = dev_lookup4(0x464442403E3C3800, four & 0x07070707) | (four << 4 & 0x80808080);
    return dev_decode_e5m2(codes, nibble / 2);
}

/* Element `at` of a run, without its scale. The wrap only keeps dead branches in range. */
DEV_FN float dev_decode_one(const dev_run_t *run, uint32_t dtype, uint32_t at)
{
    uint32_t word = run->words[at * dev_element_bits(dtype) / 32 % DEV_RUN_WORDS];
    switch (dtype) {
    case DEV_F32:
        return dev_f32_from_bits(word);
    case DEV_F16:
        return dev_half_to_f32(word >> at % 2 * 16);
    case DEV_BF16:
        return dev_f32_from_bits(at % 2 ? word & 0xFFFF0000 : word << 16);
    case DEV_MXFP8:
        return dev_decode_e4m3(word, at % 4);
    case DEV_MXFP8_E5M2:
        return dev_decode_e5m2(word, at % 4);
    case DEV_MXFP4:
        return dev_decode_e2m1(word, at % 8);
    default:
        return (float)(int8_t)(word >> at % 4 * 8);
    }
}

DEV_FN dev_octet_t dev_decode_as(const dev_run_t *run, uint32_t dtype, uint32_t at)
{
    dev_octet_t octet;
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++)
        octet.values[i] = dev_decode_one(run, dtype, DEV_OCTET * at + i);
    return octet;
}

/* Octet number `at` of a run of a float type. */
DEV_FN dev_octet_t dev_decode_floats(const dev_run_t *run, uint32_t dtype, uint32_t at)
{
    if (dtype == DEV_BF16)
        return dev_decode_as(run, DEV_BF16, at);
    return dtype == DEV_F16 ? dev_decode_as(run, DEV_F16, at) : dev_decode_as(run, DEV_F32, at);
}

/* The same for int8 or a quantised type, without the scale. */
DEV_FN dev_octet_t dev_decode_codes(const dev_run_t *run, uint32_t dtype, uint32_t at)
{
    if (dtype == DEV_MXFP4)
        return dev_decode_as(run, DEV_MXFP4, at);
    if (dtype == DEV_MXFP8)
        return dev_decode_as(run, DEV_MXFP8, at);
    return dtype == DEV_MXFP8_E5M2 ? dev_decode_as(run, DEV_MXFP8_E5M2, at)
                                   : dev_decode_as(run, DEV_INT8, at);
}

/* ---- Tensors of a float type ----------------------------------------------------------------- */

/* Those past `count` are 0. */
DEV_FN dev_octet_t dev_floats_load(const dev_gpu_tensor_t *tensor, int64_t row, int64_t column,
                                   uint32_t count)
{
    dev_run_t run = dev_elements_load(tensor, row, column, DEV_OCTET, count);
    return dev_decode_floats(&run, tensor->dtype, 0);
}

DEV_FN float dev_float_load(const dev_gpu_tensor_t *tensor, int64_t row, int64_t column)
{
    const uint8_t *from = dev_address(tensor, row, column);
    if (tensor->dtype == DEV_F32)
        return *DEV_AS(const float, from);
    uint16_t code = *DEV_AS(const uint16_t, from);
    return tensor->dtype == DEV_F16 ? dev_half_to_f32(code) : dev_bf16_to_f32(code);
}

DEV_FN void dev_floats_store(const dev_gpu_tensor_t *tensor, int64_t row, int64_t column,
                             uint32_t count, dev_octet_t octet)
{
    dev_run_t run = {{0}};
    if (tensor->dtype == DEV_F32) {
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            run.words[i] = dev_f32_bits(octet.values[i]);
    } else if (tensor->dtype == DEV_F16) {
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            run.words[i / 2] |= dev_half_from_f32(octet.values[i]) << i % 2 * 16;
    } else {
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            run.words[i / 2] |= (uint32_t)dev_bf16_from_f32(octet.values[i]) << i % 2 * 16;
    }
    dev_elements_store(tensor, row, column, count, run);
}

#endif
