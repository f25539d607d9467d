/* The number formats, one value at a time. docs/formats.md describes them.
 *
 * Rounding is done on the bits, so no rounding mode changes it. The file is both C and C++ and
 * calls no library: GPU source defines DEV_FORMAT_FN as `static __device__ inline` and includes it.
 */
#ifndef DEV_KERNELS_FORMATS_H
#define DEV_KERNELS_FORMATS_H

#include <stdbool.h>
#include <stdint.h>

#ifndef DEV_FORMAT_FN
#define DEV_FORMAT_FN static inline
#endif

/* ---- f32 and bf16 ---------------------------------------------------------------------------- */

#define DEV_F32_MAGNITUDE 0x7FFFFFFFU
#define DEV_F32_INF       0x7F800000U /* magnitudes order as their bits do, with NaN above this */
#define DEV_F32_NAN       0x7FC00000U

typedef union {
    float value;
    uint32_t bits;
} dev_f32_pun_t;

DEV_FORMAT_FN uint32_t dev_f32_bits(float value)
{
    dev_f32_pun_t pun;
    pun.value = value;
    return pun.bits;
}

DEV_FORMAT_FN float dev_f32_from_bits(uint32_t bits)
{
    dev_f32_pun_t pun;
    pun.bits = bits;
    return pun.value;
}

/* Rounds to the neighbour whose last bit is set, unless `value` fits. Rounding that again, to any
 * narrower format, gives what rounding `value` once would; a plain cast can land on a false tie. */
DEV_FORMAT_FN float dev_f32_round_to_odd(double value)
{
    float nearest = (float)value;
    if (!(nearest < value || nearest > value))
        return nearest;
    bool went_outward = (nearest > value) == (value > 0);
    return dev_f32_from_bits((dev_f32_bits(nearest) - went_outward) | 1);
}

/* bits / 2^shift, to nearest even, for a shift from 1 to 31. */
DEV_FORMAT_FN uint32_t dev_shift_to_even(uint32_t bits, uint32_t shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

DEV_FORMAT_FN float dev_bf16_to_f32(uint16_t code)
{
    return dev_f32_from_bits((uint32_t)code << 16);
}

DEV_FORMAT_FN uint16_t dev_bf16_from_f32(float value)
{
    uint32_t bits = dev_f32_bits(value);
    bool is_nan = (int32_t)(bits & DEV_F32_MAGNITUDE) > (int32_t)DEV_F32_INF;
    return (uint16_t)dev_shift_to_even(is_nan ? DEV_F32_NAN : bits, 16);
}

/* ---- Floats with a shorter exponent than f32's ----------------------------------------------- */

typedef struct {
    uint32_t sign_at; /* the number of the sign bit */
    uint32_t mantissa_bits;
    uint32_t bias;
    uint32_t largest; /* the code of the largest finite value */
    bool has_inf;     /* it is the next code; any other above `largest` is NaN */
} dev_minifloat_t;

DEV_FORMAT_FN dev_minifloat_t dev_format_f16(void)
{
    dev_minifloat_t format = {15, 10, 15, 0x7BFF, true};
    return format;
}

DEV_FORMAT_FN dev_minifloat_t dev_format_e5m2(void)
{
    dev_minifloat_t format = {7, 2, 15, 0x7B, true};
    return format;
}

DEV_FORMAT_FN dev_minifloat_t dev_format_e4m3(void)
{
    dev_minifloat_t format = {7, 3, 7, 0x7E, false};
    return format;
}

DEV_FORMAT_FN dev_minifloat_t dev_format_e2m1(void)
{
    dev_minifloat_t format = {3, 1, 1, 0x7, false};
    return format;
}

/* Exact. Bits of `code` above the sign are ignored. */
DEV_FORMAT_FN float dev_minifloat_to_f32(dev_minifloat_t format, uint32_t code)
{
    uint32_t magnitude = code & ((1U << format.sign_at) - 1);
    uint32_t bits = (magnitude << (23 - format.mantissa_bits)) + ((127 - format.bias) << 23);
    float least = dev_f32_from_bits((128 - format.bias - format.mantissa_bits) << 23);
    if (magnitude >> format.mantissa_bits == 0)
        bits = dev_f32_bits((float)(int32_t)magnitude * least);
    if (magnitude > format.largest)
        bits = format.has_inf && magnitude == format.largest + 1 ? DEV_F32_INF : DEV_F32_NAN;
    return dev_f32_from_bits(bits | code >> format.sign_at << 31);
}

/* The code of the magnitude, to nearest even, as if the exponent field had no upper end. */
DEV_FORMAT_FN uint32_t dev_minifloat_round(dev_minifloat_t format, float value)
{
    uint32_t magnitude = dev_f32_bits(value) & DEV_F32_MAGNITUDE;
    uint32_t exponent = magnitude >> 23, least_normal = 128 - format.bias;
    uint32_t shift = 23 - format.mantissa_bits;
    if (exponent >= least_normal)
        return dev_shift_to_even(magnitude - ((least_normal - 1) << 23), shift);
    shift += least_normal - exponent;
    return shift > 24 ? 0 : dev_shift_to_even((magnitude & 0x7FFFFF) | 0x800000, shift);
}

/* A power of two whose last place is the format's at that magnitude, so that adding it rounds. */
DEV_FORMAT_FN float dev_minifloat_adder(dev_minifloat_t format, float magnitude)
{
    int32_t least_normal = (int32_t)(128 - format.bias) << 23;
    int32_t exponent = (int32_t)(dev_f32_bits(magnitude) & DEV_F32_INF);
    exponent = exponent > least_normal ? exponent : least_normal;
    return dev_f32_from_bits((uint32_t)exponent + ((23 - format.mantissa_bits) << 23));
}

/* To nearest even. A magnitude that is too large, Inf or NaN becomes the largest finite one. */
DEV_FORMAT_FN uint32_t dev_minifloat_saturate(dev_minifloat_t format, float value)
{
    uint32_t code = dev_minifloat_round(format, value);
    uint32_t sign = dev_f32_bits(value) >> 31 << format.sign_at;
    return sign | (code < format.largest ? code : format.largest);
}

DEV_FORMAT_FN float dev_f16_to_f32(uint16_t code)
{
    return dev_minifloat_to_f32(dev_format_f16(), code);
}

/* To nearest even, overflowing to Inf. */
DEV_FORMAT_FN uint16_t dev_f16_from_f32(float value)
{
    uint32_t bits = dev_f32_bits(value), code = dev_minifloat_round(dev_format_f16(), value);
    if (code > 0x7C00)
        code = (bits & DEV_F32_MAGNITUDE) > DEV_F32_INF ? 0x7E00 : 0x7C00;
    return (uint16_t)(bits >> 31 << 15 | code);
}

DEV_FORMAT_FN float dev_e5m2_to_f32(uint8_t code)
{
    return dev_minifloat_to_f32(dev_format_e5m2(), code);
}

DEV_FORMAT_FN float dev_e4m3_to_f32(uint8_t code)
{
    return dev_minifloat_to_f32(dev_format_e4m3(), code);
}

/* Decodes the low nibble. */
DEV_FORMAT_FN float dev_e2m1_to_f32(uint8_t code)
{
    return dev_minifloat_to_f32(dev_format_e2m1(), code);
}

/* HiFloat8 has more bits of mantissa the nearer its exponent is to 0. Its leading bits say how many
 * bits the exponent's magnitude has: its sign stands in the place of the first, which is 1. */
DEV_FORMAT_FN float dev_hif8_to_f32(uint8_t code)
{
    uint32_t rest = code & 0x7FU, sign = (uint32_t)code >> 7 << 31;
    if (rest == 0 || rest == 0x6F)
        return dev_f32_from_bits(rest ? sign | DEV_F32_INF : sign ? DEV_F32_NAN : 0);
    if (rest < 8)
        return dev_f32_from_bits(sign | (127 - 23 + rest) << 23);
    uint32_t width = rest < 16 ? 0 : 1 + (rest >> 5), mantissa_bits = width < 3 ? 3 : 5 - width;
    uint32_t field = rest >> mantissa_bits & ((1U << width) - 1), top = 1U << width >> 1;
    uint32_t exponent = field & top ? 127 - field : 127 + (field | top);
    uint32_t mantissa = rest & ((1U << mantissa_bits) - 1);
    return dev_f32_from_bits(sign | exponent << 23 | mantissa << (23 - mantissa_bits));
}

/* ---- MX blocks ------------------------------------------------------------------------------- */

#define DEV_E8M0_NAN 255

/* 2^(code - 127), which for code 0 is an f32 subnormal. */
DEV_FORMAT_FN float dev_e8m0_to_f32(uint8_t code)
{
    if (code == DEV_E8M0_NAN)
        return dev_f32_from_bits(DEV_F32_NAN);
    return dev_f32_from_bits(code ? (uint32_t)code << 23 : 0x00400000);
}

/* The scale of a block whose largest magnitude has the f32 bits `amax`. It gives that magnitude the
 * format's top exponent; with `round_up`, one lower if it would otherwise clip. */
DEV_FORMAT_FN uint8_t dev_mx_scale(dev_minifloat_t format, uint32_t amax, bool round_up)
{
    if (amax >= DEV_F32_INF)
        return DEV_E8M0_NAN;
    uint32_t largest = dev_f32_bits(dev_minifloat_to_f32(format, format.largest));
    int32_t code = (int32_t)(amax >> 23) - (int32_t)(largest >> 23) + 127;
    code += round_up && (amax & 0x7FFFFF) > (largest & 0x7FFFFF);
    return (uint8_t)(code < 0 ? 0 : code);
}

/* An element of a block whose scale came from dev_mx_scale(). */
DEV_FORMAT_FN uint8_t dev_mx_encode(dev_minifloat_t format, float value, uint8_t scale)
{
    if (scale == DEV_E8M0_NAN)
        return 0;
    return (uint8_t)dev_minifloat_saturate(format, value * dev_e8m0_to_f32((uint8_t)(254 - scale)));
}

/* ---- qint8 rows ------------------------------------------------------------------------------ */

/* The f32 quotient, to the nearest even integer within ±127; 0 under a scale of 0 or NaN. */
DEV_FORMAT_FN int8_t dev_qint8_encode(float value, float scale)
{
    /* The subnormals of this format are the integers up to 127, and are their own codes. */
    dev_minifloat_t integers = {7, 7, (uint32_t)-6, 127, false};
    if (!(scale > 0))
        return 0;
    int32_t code = (int32_t)dev_minifloat_saturate(integers, value / scale);
    return (int8_t)(code > 127 ? 128 - code : code);
}

#endif
