/* Stands in for the compiler's <immintrin.h>: SIMDe, and below it the intrinsics that SIMDe lacks.
 * A masked load or store touches only its own lanes, so that ASan sees what the CPU would do. */
#ifndef DEV_TESTS_EMULATION_IMMINTRIN_H
#define DEV_TESTS_EMULATION_IMMINTRIN_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "kernels/formats.h"

typedef union {
    simde__m512 floats;
    simde__m512i integers;
    simde__m256i half;
    simde__m128i quarter;
    float f32[16];
    uint64_t u64[8];
    uint32_t u32[16];
    int32_t i32[16];
    uint16_t u16[32];
    int16_t i16[32];
    uint8_t u8[64];
    int8_t i8[64];
} lanes_t;

/* Defines a function whose result has `count` lanes, each given by `lane`, an expression of i and
 * of x, the argument. SIMDe's versions differ in which of these they have. */
#define EMULATE_UNARY(name, result, out_lanes, argument, count, lane)                              \
    static inline __typeof__(((lanes_t *)0)->result) name(__typeof__(((lanes_t *)0)->argument) in) \
    {                                                                                              \
        lanes_t x = {.argument = in}, out;                                                         \
        for (int i = 0; i < (count); i++)                                                          \
            out.out_lanes[i] = (lane);                                                             \
        return out.result;                                                                         \
    }

EMULATE_UNARY(emulate_cvtph_ps, floats, f32, half, 16, dev_f16_to_f32(x.u16[i]))
EMULATE_UNARY(emulate_cvtps_ph, half, u16, floats, 16, dev_f16_from_f32(x.f32[i]))
EMULATE_UNARY(emulate_cvtepi32_ps, floats, f32, integers, 16, (float)x.i32[i])
EMULATE_UNARY(emulate_cvtepi32_epi16, half, u16, integers, 16, (uint16_t)x.u32[i])
EMULATE_UNARY(emulate_cvtepu16_epi32, integers, u32, half, 16, x.u16[i])
EMULATE_UNARY(emulate_cvtepi8_epi32, integers, i32, quarter, 16, x.i8[i])
EMULATE_UNARY(emulate_cvtepu8_epi32, integers, u32, quarter, 16, x.u8[i])
EMULATE_UNARY(emulate_cvtepu8_epi64, integers, u64, quarter, 8, x.u8[i])

static inline simde__m512i emulate_maskz_loadu_epi8(uint64_t mask, const void *from)
{
    lanes_t out;
    for (int i = 0; i < 64; i++)
        out.u8[i] = mask >> i & 1 ? ((const uint8_t *)from)[i] : 0;
    return out.integers;
}

static inline float emulate_reduce_add_ps(simde__m512 floats)
{
    lanes_t x = {floats};
    for (int width = 8; width; width /= 2)
        for (int i = 0; i < width; i++)
            x.f32[i] += x.f32[i + width];
    return x.f32[0];
}

static inline simde__m512 emulate_shuffle_ps(simde__m512 a, simde__m512 b, int choice)
{
    lanes_t from[2] = {{a}, {b}}, out;
    for (int i = 0; i < 16; i++)
        out.u32[i] = from[i / 2 % 2].u32[i / 4 * 4 + (choice >> i % 4 * 2 & 3)];
    return out.floats;
}

static inline simde__m512 emulate_vpdpwssd(simde__m512 sum, simde__m512 a, simde__m512 b)
{
    lanes_t out = {sum}, x = {a}, y = {b};
    for (int i = 0; i < 32; i++)
        out.u32[i / 2] += (uint32_t)(x.i16[i] * y.i16[i]);
    return out.floats;
}

static inline simde__m512 emulate_vpdpbusd(simde__m512 sum, simde__m512 a, simde__m512 b)
{
    lanes_t out = {sum}, x = {a}, y = {b};
    for (int i = 0; i < 64; i++)
        out.u32[i / 4] += (uint32_t)(x.u8[i] * y.i8[i]);
    return out.floats;
}

static inline float flushed(float value)
{
    return fabsf(value) < 0x1p-126F ? copysignf(0, value) : value;
}

/* Two fused steps, the odd element first, with every subnormal flushed. */
static inline simde__m512 emulate_vdpbf16ps(simde__m512 sum, simde__m512 a, simde__m512 b)
{
    lanes_t out = {sum}, x = {a}, y = {b};
    for (int i = 31; i >= 0; i--)
        out.f32[i / 2] = flushed(fmaf(flushed(dev_bf16_to_f32(x.u16[i])),
                                      flushed(dev_bf16_to_f32(y.u16[i])), flushed(out.f32[i / 2])));
    return out.floats;
}

static inline simde__m512i emulate_cvtne2ps_pbh(simde__m512 high, simde__m512 low)
{
    lanes_t from[2] = {{low}, {high}}, out;
    for (int i = 0; i < 32; i++)
        out.u16[i] = dev_bf16_from_f32(flushed(from[i / 16].f32[i % 16]));
    return out.integers;
}

EMULATE_UNARY(emulate_cvtneps_pbh, half, u16, floats, 16, dev_bf16_from_f32(flushed(x.f32[i])))

/* Only the class of subnormals. */
static inline uint16_t emulate_fpclass_ps_mask(simde__m512 floats, int classes)
{
    lanes_t x = {floats};
    unsigned mask = 0;
    for (int i = 0; i < 16; i++)
        mask |= (unsigned)(classes & 0x20 && fpclassify(x.f32[i]) == FP_SUBNORMAL) << i;
    return (uint16_t)mask;
}

#undef _mm512_cvtneps_pbh
#undef _mm512_fpclass_ps_mask
#undef _mm512_cvtne2ps_pbh
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepi32_epi16
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepu8_epi64
#undef _mm512_maskz_loadu_epi8
#undef _mm512_reduce_add_ps
#undef _mm512_shuffle_ps
#undef _mm512_madd_epi16
#define _mm512_cvtne2ps_pbh               emulate_cvtne2ps_pbh
#define _mm512_cvtneps_pbh                emulate_cvtneps_pbh
#define _mm512_fpclass_ps_mask            emulate_fpclass_ps_mask
#define _mm512_cvtph_ps                   emulate_cvtph_ps
#define _mm512_cvtepi32_ps                emulate_cvtepi32_ps
#define _mm512_cvtepi32_epi16             emulate_cvtepi32_epi16
#define _mm512_cvtepu16_epi32             emulate_cvtepu16_epi32
#define _mm512_cvtepi8_epi32              emulate_cvtepi8_epi32
#define _mm512_cvtepu8_epi32              emulate_cvtepu8_epi32
#define _mm512_cvtepu8_epi64              emulate_cvtepu8_epi64
#define _mm512_maskz_loadu_epi8           emulate_maskz_loadu_epi8
#define _mm512_reduce_add_ps              emulate_reduce_add_ps
#define _mm512_shuffle_ps                 emulate_shuffle_ps
#define _mm512_cvtps_ph(floats, rounding) emulate_cvtps_ph(floats)
#define _mm512_madd_epi16                 simde_mm512_madd_epi16

#endif
