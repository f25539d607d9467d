/* Into the quantised types. Every path gives the bits of the rules in kernels/formats.h. */
#include "kernels/cpu/elementwise/strip.h"

#define BLOCK DEV_MX_BLOCK

/* In signed lanes, which every vector unit can compare. */
static inline uint32_t amax_of(const float *values, int64_t count)
{
    int32_t amax = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t magnitude = (int32_t)(dev_f32_bits(values[i]) & DEV_F32_MAGNITUDE);
        amax = DEV_MAX(amax, magnitude);
    }
    return (uint32_t)amax;
}

/* ---- MX -------------------------------------------------------------------------------------- */

/* One byte an element, whatever the format. The scales come first, in a loop of their own, so that
 * no block waits for its own maximum. */
DEV_SPECIALIZED void encode_blocks(dev_minifloat_t format, const float *restrict values,
                                   int64_t blocks, bool round_up, uint8_t *restrict codes,
                                   uint8_t *restrict scales)
{
    float largest = dev_minifloat_to_f32(format, format.largest);
    for (int64_t block = 0; block < blocks; block++)
        scales[block] = dev_mx_scale(format, amax_of(values + block * BLOCK, BLOCK), round_up);
    for (int64_t block = 0; block < blocks; block++, values += BLOCK, codes += BLOCK) {
        if (scales[block] == DEV_E8M0_NAN) {
            memset(codes, 0, BLOCK);
            continue;
        }
        float inverse = dev_e8m0_to_f32((uint8_t)(254 - scales[block]));
        for (int i = 0; i < BLOCK; i++) {
            float magnitude = fabsf(values[i]) * inverse;
            uint32_t code = dev_round_by_adding(format, DEV_MIN(magnitude, largest));
            codes[i] = (uint8_t)(dev_f32_bits(values[i]) >> 31 << format.sign_at | code);
        }
    }
}

/* bf16 to e2m1 needs no f32, and so gets twice the lanes: dividing by the scale is a subtraction
 * from the exponent field. That is wrong for a subnormal, which rounds to zero all the same unless
 * the scale is one of the three least. */
static inline void encode_bf16_block(const uint16_t *restrict values, uint8_t scale,
                                     uint8_t *restrict codes)
{
    int16_t half = (int16_t)((scale - 1) << 7); /* the bits of 0.5 times the scale */
    for (int i = 0; i < BLOCK; i++) {
        int16_t above_half = (int16_t)((values[i] & 0x7FFF) - half);
        int16_t normal = (int16_t)((int16_t)(above_half + 31 + (above_half >> 6 & 1)) >> 6);
        int16_t subnormal = (int16_t)((above_half > -128) + (above_half >= 64)); /* 0.25, 0.75 */
        int16_t code = (int16_t)DEV_MAX(normal, subnormal);
        code = (int16_t)DEV_MIN(code, 7);
        codes[i] = (uint8_t)(code | (values[i] >> 12 & 8));
    }
}

/* False if a block needs the general path. */
static bool encode_bf16_blocks(const uint16_t *restrict values, int64_t blocks, bool round_up,
                               uint8_t *restrict codes, uint8_t *restrict scales)
{
    enum { LEAST_SCALE = 3 };
    int16_t amaxes[DEV_STRIP / BLOCK];
    for (int64_t block = 0; block < blocks; block++) {
        int16_t amax = 0;
        for (int i = 0; i < BLOCK; i++) {
            int16_t magnitude = (int16_t)(values[block * BLOCK + i] & 0x7FFF);
            amax = (int16_t)DEV_MAX(amax, magnitude);
        }
        amaxes[block] = amax;
    }
    int unusual = 0;
    for (int64_t block = 0; block < blocks; block++) {
        uint8_t scale = dev_mx_scale(dev_format_e2m1(), (uint32_t)amaxes[block] << 16, round_up);
        unusual |= (scale == DEV_E8M0_NAN) | ((scale < LEAST_SCALE) & (amaxes[block] != 0));
        scales[block] = scale;
    }
    if (unusual)
        return false;
    for (int64_t block = 0; block < blocks; block++)
        encode_bf16_block(values + block * BLOCK, (uint8_t)DEV_MAX(scales[block], LEAST_SCALE),
                          codes + block * BLOCK);
    return true;
}

/* Any span, as whole blocks: zeros fill the last. */
static void encode_span(const dev_op_t *op, const dev_span_t *span, dev_mx_span_t mx,
                        uint8_t *codes)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    bool round_up = op->args.quantize.scale_rounding == DEV_SCALE_CEIL;
    bool whole = span->count % BLOCK == 0;
    if (whole && in->layout.dtype == DEV_BF16 && op->out.layout.dtype == DEV_MXFP4 &&
        encode_bf16_blocks((const uint16_t *)in->data + dev_span_at(span), mx.blocks, round_up,
                           codes, mx.scales))
        return;

    dev_strip_t strip;
    const float *values = dev_strip_load(in, dev_span_at(span), span->count, strip.at);
    if (!whole) {
        values = memmove(strip.at, values, span->count * sizeof *values);
        dev_strip_pad(&strip, span->count);
    }
    if (op->out.layout.dtype == DEV_MXFP4)
        encode_blocks(dev_format_e2m1(), values, mx.blocks, round_up, codes, mx.scales);
    else if (op->out.layout.dtype == DEV_MXFP8)
        encode_blocks(dev_format_e4m3(), values, mx.blocks, round_up, codes, mx.scales);
    else
        encode_blocks(dev_format_e5m2(), values, mx.blocks, round_up, codes, mx.scales);
}

void DEV_ISA_SYMBOL(dev_span_quantize_mx)(void *context, const dev_span_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    dev_mx_span_t mx = dev_mx_span(&op->out, span);
    alignas(64) uint16_t pairs[DEV_STRIP / 2]; /* of codes, the even one in the low byte */
    encode_span(op, span, mx, (uint8_t *)pairs);
    if (op->out.layout.dtype != DEV_MXFP4) {
        memcpy(mx.codes, pairs, span->count);
        return;
    }
    int64_t bytes = (span->count + 1) / 2;
    for (int64_t i = 0; i < bytes; i++)
        mx.codes[i] = (uint8_t)(pairs[i] | pairs[i] >> 4);
}

/* ---- qint8 ----------------------------------------------------------------------------------- */

static uint32_t amax_of_span(const dev_operand_t *in, const dev_span_t *span)
{
    dev_strip_t strip;
    uint32_t amax = 0;
    for (int64_t done = 0; done < span->count; done += DEV_STRIP) {
        int64_t count = DEV_MIN(DEV_STRIP, span->count - done);
        uint32_t part =
            amax_of(dev_strip_load(in, dev_span_at(span) + done, count, strip.at), count);
        amax = DEV_MAX(amax, part);
    }
    return amax;
}

static void encode_int8(const dev_op_t *op, const dev_span_t *span, float scale)
{
    /* In a sum with this, the last place is 1 and the low byte is the integer. */
    const float adder = 0x1.8p23F;
    int64_t at = dev_span_at(span), end = at + span->count;
    uint8_t *codes = op->out.data;
    if (!(scale > 0)) {
        memset(codes + at, 0, span->count);
        return;
    }
    dev_strip_t strip;
    for (; at < end; at += DEV_STRIP) {
        int64_t count = DEV_MIN(DEV_STRIP, end - at);
        const float *values = dev_strip_load(&op->in[DEV_IN_SOURCE], at, count, strip.at);
        for (int64_t i = 0; i < count; i++) {
            float quotient = values[i] / scale;
            quotient = DEV_MIN(quotient, 127.0F);
            codes[at + i] = (uint8_t)dev_f32_bits(DEV_MAX(quotient, -127.0F) + adder);
        }
    }
}

void DEV_ISA_SYMBOL(dev_span_quantize_int8_row)(void *context, const dev_span_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    float scale = dev_qint8_scale(amax_of_span(&op->in[DEV_IN_SOURCE], span));
    memcpy((char *)op->out.scales + span->row * sizeof scale, &scale, sizeof scale);
    encode_int8(op, span, scale);
}

void DEV_ISA_SYMBOL(dev_span_find_amax)(void *context, const dev_span_t *span)
{
    dev_elementwise_job_t *job = context;
    uint32_t amax = amax_of_span(&job->op->in[DEV_IN_SOURCE], span), seen = atomic_load(&job->amax);
    while (seen < amax && !atomic_compare_exchange_weak(&job->amax, &seen, amax))
        continue;
}

void DEV_ISA_SYMBOL(dev_span_quantize_int8_tensor)(void *context, const dev_span_t *span)
{
    dev_elementwise_job_t *job = context;
    encode_int8(job->op, span, dev_qint8_scale(atomic_load(&job->amax)));
}
