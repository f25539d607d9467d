/* Between the float types. */
#include "kernels/cpu/elementwise/strip.h"

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX2
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

static void widen_f16(const uint16_t *restrict in, int64_t count, float *restrict out)
{
    int64_t i = 0;
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
    for (; i + 16 <= count; i += 16)
        _mm512_storeu_ps(out + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(in + i))));
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(in + i))));
#elif defined(__aarch64__)
    for (; i + 4 <= count; i += 4)
        vst1q_f32(out + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(in + i))));
#endif
    for (; i < count; i++)
        out[i] = dev_f16_to_f32(in[i]);
}

static void narrow_f16(const float *restrict in, int64_t count, uint16_t *restrict out)
{
    int64_t i = 0;
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
    for (; i + 16 <= count; i += 16)
        _mm256_storeu_si256((void *)(out + i),
                            _mm512_cvtps_ph(_mm512_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(out + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    for (; i + 4 <= count; i += 4)
        vst1_u16(out + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(in + i))));
#endif
    for (; i < count; i++) {
        uint32_t bits = dev_f32_bits(in[i]);
        float magnitude = dev_f32_from_bits(bits & DEV_F32_MAGNITUDE);
        uint32_t code = dev_round_by_adding(dev_format_f16(), DEV_MIN(magnitude, 0x1p16F));
        out[i] = (uint16_t)(bits >> 31 << 15 | code | (isnan(magnitude) ? 0x200 : 0));
    }
}

const float *dev_widen(dev_dtype_t dtype, const void *in, int64_t count, float *restrict buffer)
{
    if (dtype == DEV_F32)
        return in;
    const uint16_t *codes = in;
    if (dtype == DEV_F16)
        widen_f16(codes, count, buffer);
    else
        for (int64_t i = 0; i < count; i++)
            buffer[i] = dev_bf16_to_f32(codes[i]);
    return buffer;
}

void dev_narrow(dev_dtype_t dtype, const float *restrict values, int64_t count, void *out)
{
    uint16_t *codes = out;
    if (dtype == DEV_F32)
        memcpy(out, values, count * sizeof *values);
    else if (dtype == DEV_F16)
        narrow_f16(values, count, codes);
    else
        for (int64_t i = 0; i < count; i++)
            codes[i] = dev_bf16_from_f32(values[i]);
}
