/* A run is up to 32 bytes of one row, held in registers. Every access to a tensor's elements goes
 * through one: as vectors where it is whole and aligned, and in small pieces where it is not. */
#ifndef DEV_KERNELS_GPU_DEVICE_RUN_H
#define DEV_KERNELS_GPU_DEVICE_RUN_H

#include "kernels/gpu/device/platform.h"

#define DEV_RUN_WORDS 8
#define DEV_OCTET     8 /* elements that are decoded or encoded at a time */

/* An index into registers must be a constant, so the rolled loops below shift the whole run. */
typedef struct {
    uint32_t words[DEV_RUN_WORDS];
} dev_run_t;

typedef struct __attribute__((aligned(8))) {
    uint32_t words[2];
} dev_pair_t;

typedef struct __attribute__((aligned(16))) {
    uint32_t words[4];
} dev_quad_t;

/* ---- Bytes ----------------------------------------------------------------------------------- */

DEV_FN bool dev_is_aligned(const uint8_t *address, uint32_t size)
{
    return ((uintptr_t)address & (size - 1) & (sizeof(dev_quad_t) - 1)) == 0;
}

DEV_FN void dev_run_set_quad(dev_run_t *run, uint32_t at, dev_quad_t quad)
{
    DEV_UNROLLED
    for (uint32_t i = 0; i < 4; i++)
        run->words[4 * at + i] = quad.words[i];
}

DEV_FN dev_quad_t dev_run_quad(const dev_run_t *run, uint32_t at)
{
    const uint32_t *words = &run->words[4 * (size_t)at];
    dev_quad_t quad = {{words[0], words[1], words[2], words[3]}};
    return quad;
}

/* From 1 to 32 bits. */
DEV_FN uint32_t dev_load_bits(const uint8_t *from, uint32_t bits)
{
    if (bits == 32 && dev_is_aligned(from, 4))
        return *DEV_AS(const uint32_t, from);
    uint32_t word = 0;
    DEV_UNROLLED
    for (uint32_t i = 0; i < 4; i++)
        if (8 * i < bits)
            word |= (uint32_t)from[i] << 8 * i;
    return word & UINT32_MAX >> (32 - bits);
}

/* The first `bits` bits of a run, from any address. The rest read as 0. */
DEV_FN dev_run_t dev_run_load_slowly(const uint8_t *from, uint32_t bits)
{
    dev_run_t run = {{0}};
    DEV_ROLLED
    for (uint32_t word = (bits + 31) / 32; word-- > 0;) {
        DEV_UNROLLED
        for (uint32_t i = DEV_RUN_WORDS - 1; i > 0; i--)
            run.words[i] = run.words[i - 1];
        uint32_t left = bits - 32 * word;
        run.words[0] = dev_load_bits(from + 4 * (size_t)word, left < 32 ? left : 32);
    }
    return run;
}

/* The same for a run of 4, 8, 16 or 32 bytes, and fast if it is whole and aligned. */
DEV_FN dev_run_t dev_run_load(const uint8_t *from, uint32_t size, uint32_t bits)
{
    if (bits < 8 * size || !dev_is_aligned(from, size))
        return dev_run_load_slowly(from, bits);
    dev_run_t run = {{0}};
    if (size == 4) {
        run.words[0] = *DEV_AS(const uint32_t, from);
    } else if (size == 8) {
        dev_pair_t pair = *DEV_AS(const dev_pair_t, from);
        run.words[0] = pair.words[0];
        run.words[1] = pair.words[1];
    } else {
        dev_run_set_quad(&run, 0, DEV_AS(const dev_quad_t, from)[0]);
        if (size == 32)
            dev_run_set_quad(&run, 1, DEV_AS(const dev_quad_t, from)[1]);
    }
    return run;
}

/* From 1 to 4 bytes. */
DEV_FN void dev_store_bytes(uint8_t *to, uint32_t bytes, uint32_t word)
{
    if (bytes == 4 && dev_is_aligned(to, 4)) {
        *DEV_AS(uint32_t, to) = word;
        return;
    }
    DEV_UNROLLED
    for (uint32_t i = 0; i < 4; i++)
        if (i < bytes)
            to[i] = (uint8_t)(word >> 8 * i);
}

/* Stores the first `bytes` of a run of 4, 8, 16 or 32. */
DEV_FN void dev_run_store(uint8_t *to, uint32_t size, uint32_t bytes, dev_run_t run)
{
    if (bytes < size || !dev_is_aligned(to, size)) {
        DEV_ROLLED
        for (uint32_t at = 0; at < bytes; at += 4) {
            dev_store_bytes(to + at, bytes - at < 4 ? bytes - at : 4, run.words[0]);
            DEV_UNROLLED
            for (uint32_t i = 0; i + 1 < DEV_RUN_WORDS; i++)
                run.words[i] = run.words[i + 1];
        }
    } else if (size == 4) {
        *DEV_AS(uint32_t, to) = run.words[0];
    } else if (size == 8) {
        dev_pair_t pair = {{run.words[0], run.words[1]}};
        *DEV_AS(dev_pair_t, to) = pair;
    } else {
        DEV_AS(dev_quad_t, to)[0] = dev_run_quad(&run, 0);
        if (size == 32)
            DEV_AS(dev_quad_t, to)[1] = dev_run_quad(&run, 1);
    }
}

/* ---- Elements -------------------------------------------------------------------------------- */

DEV_FN bool dev_is_mx(uint32_t dtype)
{
    return dtype == DEV_MXFP8 || dtype == DEV_MXFP8_E5M2 || dtype == DEV_MXFP4;
}

DEV_FN bool dev_is_int8(uint32_t dtype)
{
    return (1U << DEV_INT8 | 1U << DEV_QINT8) >> dtype & 1;
}

/* A table of two bits a type, since comparisons would compile to a tree of branches. */
DEV_FN uint32_t dev_element_bits(uint32_t dtype)
{
    const uint32_t table = 3 << 2 * DEV_F32 | 3 << 2 * DEV_INT32 | 2 << 2 * DEV_F16 |
                           2 << 2 * DEV_BF16 | 1 << 2 * DEV_INT8 | 1 << 2 * DEV_QINT8 |
                           1 << 2 * DEV_MXFP8 | 1 << 2 * DEV_MXFP8_E5M2;
    return 4U << (table >> 2 * dtype & 3);
}

DEV_FN uint8_t *dev_address(const dev_gpu_tensor_t *tensor, int64_t row, int64_t column)
{
    return tensor->data +
           (row * tensor->row_bytes + (column * dev_element_bits(tensor->dtype) >> 3));
}

/* A run of `length` elements, from an even column, of which the first `count` exist. */
DEV_FN dev_run_t dev_elements_load(const dev_gpu_tensor_t *tensor, int64_t row, int64_t column,
                                   uint32_t length, uint32_t count)
{
    uint32_t bits = dev_element_bits(tensor->dtype);
    return dev_run_load(dev_address(tensor, row, column), length * bits / 8, count * bits);
}

/* The first `count` elements of an octet. */
DEV_FN void dev_elements_store(const dev_gpu_tensor_t *tensor, int64_t row, int64_t column,
                               uint32_t count, dev_run_t run)
{
    uint32_t bits = dev_element_bits(tensor->dtype);
    dev_run_store(dev_address(tensor, row, column), DEV_OCTET * bits / 8, (count * bits + 7) / 8,
                  run);
}

DEV_FN uint8_t *dev_mx_scale_at(const dev_gpu_tensor_t *tensor, int64_t row, int64_t column)
{
    return tensor->scales + (row * tensor->row_scale_bytes + (column >> 5));
}

DEV_FN float *dev_row_scale_at(const dev_gpu_tensor_t *tensor, int64_t row)
{
    return DEV_AS(float, tensor->scales) + row;
}

/* An entry of the counts or the indices. */
DEV_FN int64_t dev_index_load(const dev_gpu_tensor_t *tensor, int64_t at)
{
    return tensor->dtype == DEV_INT32 ? DEV_AS(const int32_t, tensor->data)[at]
                                      : DEV_AS(const int64_t, tensor->data)[at];
}

#endif
