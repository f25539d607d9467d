/* The activation functions in f32, for the CPU and GPU kernels. They are written out, without
 * branches: the C library's do not vectorise, and the GPU kernels have no library. Like formats.h,
 * the file is both C and C++. */
#ifndef DEV_KERNELS_ACTIVATIONS_H
#define DEV_KERNELS_ACTIVATIONS_H

#include "kernels/formats.h"

/* e^x is 2^n · (1 + f), with 1 + f from about √½ to √2. Returns f, for an x within ±128. */
DEV_FORMAT_FN float dev_exp_split(float x, int32_t *out_n)
{
    const float adder = 0x1.8p23F;
    const float ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F; /* n · ln2_high is exact */
    float rounded = x * 1.44269504F + adder, n = rounded - adder;
    float r = x - n * ln2_high - n * ln2_low;
    /* A least-squares fit of (e^r - 1 - r) / r² for |r| ≤ ln 2 / 2. */
    float p =
        0.5F + r * (0.166665778F + r * (0.0416669436F + r * (0.0083631305F + r * 0.00138938322F)));
    *out_n = (int32_t)(dev_f32_bits(rounded) - dev_f32_bits(adder));
    return r + r * r * p;
}

/* 2^n, where that is normal. */
DEV_FORMAT_FN float dev_exp2_of_integer(int32_t n)
{
    return dev_f32_from_bits(((uint32_t)n + 127) << 23);
}

/* e^x for x ≤ 0, to about an ulp; 0 where it would be subnormal, and for NaN. */
DEV_FORMAT_FN float dev_exp_of_negative(float x)
{
    bool in_range = x > -87.3F;
    x = in_range ? x : 0; /* arithmetic that ends in a subnormal is slow */
    int32_t n;
    float rest = dev_exp_split(x, &n);
    return in_range ? (1 + rest) * dev_exp2_of_integer(n) : 0;
}

/* The sigmoid in two steps, for a loop that is faster as two. */
DEV_FORMAT_FN float dev_sigmoid_begin(float x)
{
    return dev_exp_of_negative(-__builtin_fabsf(x));
}

DEV_FORMAT_FN float dev_sigmoid_end(float x, float begun)
{
    return (x < 0 ? begun : 1) / (1 + begun);
}

DEV_FORMAT_FN float dev_sigmoid(float x)
{
    return dev_sigmoid_end(x, dev_sigmoid_begin(x));
}

/* The normal distribution function. Its tail is e^(-x²/2) · t · p(t), where p is a least-squares
 * fit with a relative error of 2.4e-7 for |x| ≤ 13.3; beyond that the tail underflows. */
DEV_FORMAT_FN float dev_normal_cdf(float x)
{
    float t = 1 / (1 + 0.3125F * __builtin_fabsf(x));
    float p = -0.00697996281F + t * (0.143135369F + t * (-0.137463599F + t * 0.0357357822F));
    p = 0.124659404F + t * (0.124954209F + t * (0.109324247F + t * (0.106634669F + t * p)));
    float tail = dev_exp_of_negative(-0.5F * x * x) * t * p;
    return x < 0 ? tail : 1 - tail;
}

DEV_FORMAT_FN float dev_relu(float x)
{
    return x < 0 ? 0 : x;
}

DEV_FORMAT_FN float dev_gelu(float x)
{
    return x * dev_normal_cdf(x);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), and 2u is x · (linear + cubic · x²). */
DEV_FORMAT_FN float dev_gelu_tanh(float x)
{
    const float linear = 1.59576912F, cubic = 0.0713548163F;
    return x * dev_sigmoid(x * (linear + cubic * x * x));
}

DEV_FORMAT_FN float dev_silu(float x)
{
    return x * dev_sigmoid(x);
}

/* The two factors of the clamped SwiGLU. Both keep a NaN. */
DEV_FORMAT_FN float dev_clamped_gate(float x, float alpha, float limit)
{
    float gate = x > limit ? limit : x;
    return gate * dev_sigmoid(alpha * gate);
}

DEV_FORMAT_FN float dev_clamped_value(float x, float limit)
{
    float value = x > limit ? limit : x;
    return (value < -limit ? -limit : value) + 1;
}

#endif
