/* Between the float types, and out of the quantised ones. */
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

DEV_SPECIALIZED void decode(dev_minifloat_t format, const uint8_t *restrict codes, int64_t count,
                            float *restrict out)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = dev_minifloat_to_f32(format, codes[i]);
}

static void decode_e2m1(const uint8_t *restrict pairs, int64_t count, float *restrict out)
{
    uint8_t codes[DEV_STRIP] = {0};
    int64_t bytes = (count + 1) / 2;
    for (int64_t i = 0; i < bytes; i++) {
        codes[2 * i] = pairs[i] & 0xF;
        codes[2 * i + 1] = pairs[i] >> 4;
    }
    decode(dev_format_e2m1(), codes, count, out);
}

/* The span of the input that a span of the output is decoded from. */
static dev_cells_t source_of(const dev_elementwise_job_t *job, const dev_cells_t *span)
{
    dev_cells_t source = *span;
    if (job->indices)
        source.row = dev_index_at(job->indices, span->row);
    return source;
}

/* An element times its scale is exact in f32, or overflows every float type. */
void DEV_ISA_SYMBOL(dev_cells_dequantize_mx)(void *context, const dev_cells_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    const dev_cells_t source = source_of(context, span);
    dev_mx_cells_t mx = dev_mx_cells(in, &source);
    dev_strip_t strip;
    if (in->layout.dtype == DEV_MXFP4)
        decode_e2m1(mx.codes, span->count, strip.at);
    else if (in->layout.dtype == DEV_MXFP8)
        decode(dev_format_e4m3(), mx.codes, span->count, strip.at);
    else
        decode(dev_format_e5m2(), mx.codes, span->count, strip.at);

    dev_strip_pad(&strip, span->count);
    for (int64_t block = 0; block < mx.blocks; block++) {
        float scale = dev_e8m0_to_f32(mx.scales[block]);
        for (int i = 0; i < DEV_MX_BLOCK; i++)
            strip.at[block * DEV_MX_BLOCK + i] *= scale;
    }
    dev_strip_store(&op->out, dev_cells_at(span), span->count, strip.at);
}

/* dev_f32_round_to_odd() of a product that is exact wherever f32 is subnormal. */
static inline float product_to_odd(int8_t code, float scale)
{
    const uint64_t dropped = (UINT64_C(1) << 29) - 1;
    union {
        double value;
        uint64_t bits;
    } product = {code * (double)scale};
    product.bits = (product.bits | ((product.bits & dropped) + dropped)) & ~dropped;
    return (float)product.value;
}

void DEV_ISA_SYMBOL(dev_cells_dequantize_int8)(void *context, const dev_cells_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    const dev_cells_t source = source_of(context, span);
    int64_t at = dev_cells_at(span), count = span->count;
    const int8_t *codes = (const int8_t *)in->data + dev_cells_at(&source);
    float scale;
    memcpy(&scale, (const char *)in->scales + source.row * sizeof scale, sizeof scale);
    if (op->out.layout.dtype == DEV_F32) {
        float *restrict out = dev_strip_at(&op->out, at);
        for (int64_t i = 0; i < count; i++)
            out[i] = (float)codes[i] * scale;
        return;
    }
    dev_strip_t strip;
    for (int64_t i = 0; i < count; i++)
        strip.at[i] = product_to_odd(codes[i], scale);
    dev_strip_store(&op->out, at, count, strip.at);
}
