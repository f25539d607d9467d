/* Moves a strip of a float tensor into f32 and back. For the files compiled for each kernel set. */
#ifndef DEV_KERNELS_CPU_ELEMENTWISE_STRIP_H
#define DEV_KERNELS_CPU_ELEMENTWISE_STRIP_H

#include <math.h>
#include <stdalign.h>
#include <string.h>

#include "kernels/cpu/elementwise/kernel_set.h"
#include "kernels/formats.h"

/* For a function whose loops vectorise only once an argument is a constant. */
#define DEV_SPECIALIZED static inline __attribute__((always_inline))

typedef struct {
    alignas(64) float at[DEV_STRIP];
} dev_strip_t;

/* `count` elements of a float type, as f32: `in` itself if it is f32, else `buffer`. */
#define dev_widen DEV_ISA_SYMBOL(dev_widen)
const float *dev_widen(dev_dtype_t dtype, const void *in, int64_t count, float *buffer);

/* Rounds to nearest even. */
#define dev_narrow DEV_ISA_SYMBOL(dev_narrow)
void dev_narrow(dev_dtype_t dtype, const float *values, int64_t count, void *out);

static inline void *dev_strip_at(const dev_operand_t *operand, int64_t at)
{
    return (char *)operand->data + at * (operand->layout.dtype == DEV_F32 ? 4 : 2);
}

/* The same two for a tensor's elements from the index `at`. */
static inline const float *dev_strip_load(const dev_operand_t *in, int64_t at, int64_t count,
                                          float *buffer)
{
    return dev_widen(in->layout.dtype, dev_strip_at(in, at), count, buffer);
}

static inline void dev_strip_store(const dev_operand_t *out, int64_t at, int64_t count,
                                   const float *values)
{
    dev_narrow(out->layout.dtype, values, count, dev_strip_at(out, at));
}

/* Zeroes the rest of the MX block in which `count` elements end. */
static inline void dev_strip_pad(dev_strip_t *strip, int64_t count)
{
    memset(strip->at + count, 0, -(size_t)count % DEV_MX_BLOCK * sizeof(float));
}

/* dev_minifloat_round() of a magnitude no further than just past the format's range, in a form that
 * vectorises. The adder leaves the mantissa and its leading bit at the bottom of the sum. */
DEV_SPECIALIZED uint32_t dev_round_by_adding(dev_minifloat_t format, float magnitude)
{
    const float adder = dev_minifloat_adder(format, magnitude);
    const uint32_t binades = dev_f32_bits(adder) - dev_f32_bits(dev_minifloat_adder(format, 0));
    const uint32_t significand = dev_f32_bits(magnitude + adder) - dev_f32_bits(adder);
    return (binades >> (23 - format.mantissa_bits)) + significand;
}

#endif
