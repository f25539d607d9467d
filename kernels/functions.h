/* The elementary functions in f32, for the CPU and GPU kernels. Like those of activations.h, they
 * have no branches and call no library. Each polynomial is a minimax fit unless it is a series. */
#ifndef DEV_KERNELS_FUNCTIONS_H
#define DEV_KERNELS_FUNCTIONS_H

#include "kernels/activations.h"

#define DEV_F32_SIGN 0x80000000U

/* Adding this to a double rounds it to an integer, which is then in the low bits of the sum. */
#define DEV_F64_ROUNDER 0x1.8p52

typedef union {
    double value;
    uint64_t bits;
} dev_f64_pun_t;

DEV_FORMAT_FN uint64_t dev_f64_bits(double value)
{
    dev_f64_pun_t pun;
    pun.value = value;
    return pun.bits;
}

DEV_FORMAT_FN double dev_f64_from_bits(uint64_t bits)
{
    dev_f64_pun_t pun;
    pun.bits = bits;
    return pun.value;
}

DEV_FORMAT_FN float dev_exp(float x)
{
    bool vanishes = x < -104; /* arithmetic that underflows is slow, and masked scores are common */
    int32_t n;
    float fraction = 1 + dev_exp_split(vanishes ? 0 : x > 89 ? 89 : x, &n);
    /* 2^n itself may overflow or be subnormal. */
    float value = fraction * dev_exp2_of_integer(n >> 1) * dev_exp2_of_integer(n - (n >> 1));
    return vanishes ? 0 : value;
}

/* 1 - e^-x for x from 0 to 80, with a small relative error near 0 too. */
DEV_FORMAT_FN float dev_one_minus_exp(float x)
{
    int32_t n;
    float rest = dev_exp_split(-x, &n), power = dev_exp2_of_integer(n);
    return (1 - power) - rest * power;
}

DEV_FORMAT_FN float dev_tanh(float x)
{
    float size = __builtin_fabsf(x), rise = dev_one_minus_exp(2 * (size > 10 ? 10 : size));
    return __builtin_copysignf(rise / (2 - rise), x);
}

/* erf(a) is 1 - e^(-a·p(a)), and rounds to 1 from 4 on. */
DEV_FORMAT_FN float dev_erf(float x)
{
    float a = __builtin_fabsf(x) > 4 ? 4 : __builtin_fabsf(x);
    float p = 0.000205848846F + a * (0.00125165365F + a * (-0.000380968646F + a * 4.07036714e-05F));
    p = 1.12837923F + a * (0.636616468F + a * (0.102814443F + a * (-0.0193218142F + a * p)));
    return __builtin_copysignf(dev_one_minus_exp(a * p), x);
}

/* A positive, finite x is 2^n · (1 + f), with 1 + f from √½ to √2. Returns f. */
DEV_FORMAT_FN float dev_log_split(float x, float *out_n)
{
    const uint32_t root_half = 0x3F3504F3;
    bool subnormal = x < 0x1p-126F;
    uint32_t above = dev_f32_bits(subnormal ? x * 0x1p23F : x) - root_half;
    *out_n = (float)((int32_t)above >> 23) - (subnormal ? 23.0F : 0.0F);
    return dev_f32_from_bits((above & 0x7FFFFF) + root_half) - 1;
}

DEV_FORMAT_FN float dev_log(float x)
{
    float n, f = dev_log_split(x, &n);
    float p = -0.165773615F + f * (0.149150908F + f * (-0.142695621F + f * 0.0870224163F));
    p = -0.5F + f * (0.333339125F + f * (-0.250013441F + f * (0.199630156F + f * p)));
    float value = n * 0.693147181F + (f + f * f * p);
    value = x < __builtin_inff() ? value : x;
    return x < 0 ? __builtin_nanf("") : x == 0 ? -__builtin_inff() : value;
}

/* The largest magnitude that dev_sin_turned() takes. */
#define DEV_SIN_LIMIT 0x1p28F

/* sin(x + turns·π/2), so the cosine with one turn. The argument is reduced in double precision. */
DEV_FORMAT_FN float dev_sin_turned(float x, uint32_t turns)
{
    const double quarter_high = 0x1.921fb5p0, quarter_low = 0x1.110b4611a6263p-26;
    double size = __builtin_fabsf(x), rounded = size * 0x1.45f306dc9c883p-1 + DEV_F64_ROUNDER;
    double n = rounded - DEV_F64_ROUNDER; /* n · quarter_high is exact */
    float r = (float)(size - n * quarter_high - n * quarter_low), s = r * r;
    float sine = r + r * s * (-0.166666552F + s * (0.0083321603F + s * -0.000195152592F));
    float cosine = 1 + s * (-0.5F + s * (0.0416666456F + s * (-0.00138873165F + s * 2.44331e-05F)));
    uint32_t quadrant = (uint32_t)dev_f64_bits(rounded) + turns;
    uint32_t sign = (quadrant << 30 ^ (turns ? 0 : dev_f32_bits(x))) & DEV_F32_SIGN;
    return dev_f32_from_bits(dev_f32_bits(quadrant & 1 ? cosine : sine) ^ sign);
}

/* C's powf(). The logarithm and the exponential are series in double precision, so a power that f32
 * holds comes out exactly. */
DEV_FORMAT_FN float dev_pow(float x, float y)
{
    const float inf = __builtin_inff();
    float size = __builtin_fabsf(x), n;
    double f = dev_log_split(size, &n), z = f / (2 + f), s = z * z;
    double series = 2 + s * (2. / 3 + s * (2. / 5 + s * (2. / 7 + s * (2. / 9 + s * (2. / 11)))));
    n = size == 0 ? -inf : size < inf ? n : size;
    double t = y * (n + z * series * 0x1.71547652b82fep0);
    t = t > 200 ? 200 : t;
    t = t < -200 ? -200 : t;

    double rounded = t + DEV_F64_ROUNDER,
           r = (t - (rounded - DEV_F64_ROUNDER)) * 0x1.62e42fefa39efp-1;
    series = 1. / 24 + r * (1. / 120 + r * (1. / 720 + r * (1. / 5040 + r * (1. / 40320))));
    series = 1 + r * (1 + r * (1. / 2 + r * (1. / 6 + r * series)));
    float value = (float)(series * dev_f64_from_bits((dev_f64_bits(rounded) + 1023) << 52));
    value = size == 1 ? 1 : value;
    value = y == 0 ? 1 : value;

    /* Every float from 2^24 on is even, and NaN counts as a fraction. */
    int32_t whole = (int32_t)(__builtin_fabsf(y) < 0x1p24F ? y : 0);
    float fraction = __builtin_fabsf(y) >= 0x1p24F ? 0 : y - (float)whole;
    uint32_t sign = fraction == 0 ? dev_f32_bits(x) & (uint32_t)whole << 31 : 0;
    value = ((x < 0) & (x > -inf) & (fraction != 0)) ? __builtin_nanf("") : value;
    return dev_f32_from_bits(dev_f32_bits(value) | sign);
}

#endif
