/* Into the quantised types. Every path gives the bits of the rules in kernels/formats.h. */
#include "kernels/cpu/elementwise/strip.h"

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX2
#include "kernels/cpu/elementwise/quantize_bf16.h"
#endif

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

/* One word a code. Each step has a loop of its own, so that no block waits for its own maximum and
 * the scales vectorise too. */
DEV_SPECIALIZED void encode_blocks(dev_minifloat_t format, const float *restrict values,
                                   int64_t blocks, bool round_up, uint32_t *restrict codes,
                                   uint8_t *restrict scales)
{
    float largest = dev_minifloat_to_f32(format, format.largest);
    uint32_t amaxes[DEV_STRIP / BLOCK];
    for (int64_t block = 0; block < blocks; block++)
        amaxes[block] = amax_of(values + block * BLOCK, BLOCK);
    for (int64_t block = 0; block < blocks; block++)
        scales[block] = dev_mx_scale(format, amaxes[block], round_up);
    for (int64_t block = 0; block < blocks; block++, values += BLOCK, codes += BLOCK) {
        const bool is_nan = scales[block] == DEV_E8M0_NAN;
        const uint32_t kept = is_nan ? 0 : UINT32_MAX; /* a NaN block has codes of 0 */
        float inverse = is_nan ? 1 : dev_e8m0_to_f32((uint8_t)(254 - scales[block]));
        for (int i = 0; i < BLOCK; i++) {
            float magnitude = fabsf(values[i]) * inverse;
            codes[i] = kept & (dev_f32_bits(values[i]) >> 31 << format.sign_at |
                               dev_round_by_adding(format, DEV_MIN(magnitude, largest)));
        }
    }
}

/* As whole blocks: zeros fill the last. */
static void quantize_as_f32(const dev_op_t *op, const dev_cells_t *span, bool round_up)
{
    dev_strip_t strip;
    const float *values =
        dev_strip_load(&op->in[DEV_IN_SOURCE], dev_cells_at(span), span->count, strip.at);
    if (span->count % BLOCK) {
        values = memmove(strip.at, values, span->count * sizeof *values);
        dev_strip_pad(&strip, span->count);
    }
    dev_mx_cells_t mx = dev_mx_cells(&op->out, span);
    alignas(64) uint32_t codes[DEV_STRIP];
    int64_t count = span->count;
    /* NOLINTBEGIN(clang-analyzer-core.*): it does not see that the blocks cover `count` codes */
    if (op->out.layout.dtype == DEV_MXFP4) {
        encode_blocks(dev_format_e2m1(), values, mx.blocks, round_up, codes, mx.scales);
        for (int64_t i = 0; i < (count + 1) / 2; i++)
            mx.codes[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
        return;
    }
    if (op->out.layout.dtype == DEV_MXFP8)
        encode_blocks(dev_format_e4m3(), values, mx.blocks, round_up, codes, mx.scales);
    else
        encode_blocks(dev_format_e5m2(), values, mx.blocks, round_up, codes, mx.scales);
    for (int64_t i = 0; i < count; i++)
        mx.codes[i] = (uint8_t)codes[i];
    /* NOLINTEND(clang-analyzer-core.*) */
}

void DEV_ISA_SYMBOL(dev_cells_quantize_mx)(void *context, const dev_cells_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    bool round_up = op->args.quantize.scale_rounding == DEV_SCALE_CEIL;
    dev_cells_t rest = *span;
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX2
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    if (in->layout.dtype == DEV_BF16 && op->out.layout.dtype == DEV_MXFP4) {
        int64_t done = quantize_bf16_to_mxfp4((const uint16_t *)in->data + dev_cells_at(span),
                                              span->count, round_up, dev_mx_cells(&op->out, span));
        rest.first += done;
        rest.count -= done;
    }
#endif
    if (rest.count > 0)
        quantize_as_f32(op, &rest, round_up);
}

/* ---- qint8 ----------------------------------------------------------------------------------- */

static uint32_t amax_of_span(const dev_operand_t *in, const dev_cells_t *span)
{
    dev_strip_t strip;
    uint32_t amax = 0;
    for (int64_t done = 0; done < span->count && dev_checkpoint(); done += DEV_STRIP) {
        int64_t count = DEV_MIN(DEV_STRIP, span->count - done);
        uint32_t part =
            amax_of(dev_strip_load(in, dev_cells_at(span) + done, count, strip.at), count);
        amax = DEV_MAX(amax, part);
    }
    return amax;
}

static void encode_int8(const dev_op_t *op, const dev_cells_t *span, float scale)
{
    /* In a sum with this, the last place is 1 and the low byte is the integer. */
    const float adder = 0x1.8p23F;
    int64_t at = dev_cells_at(span), end = at + span->count;
    uint8_t *codes = op->out.data;
    dev_strip_t strip;
    for (; at < end && dev_checkpoint(); at += DEV_STRIP) {
        int64_t count = DEV_MIN(DEV_STRIP, end - at);
        if (!(scale > 0)) {
            memset(codes + at, 0, count);
            continue;
        }
        const float *values = dev_strip_load(&op->in[DEV_IN_SOURCE], at, count, strip.at);
        for (int64_t i = 0; i < count; i++) {
            float quotient = values[i] / scale;
            quotient = DEV_MIN(quotient, 127.0F);
            codes[at + i] = (uint8_t)dev_f32_bits(DEV_MAX(quotient, -127.0F) + adder);
        }
    }
}

void DEV_ISA_SYMBOL(dev_cells_quantize_int8_row)(void *context, const dev_cells_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    float scale = dev_qint8_scale(amax_of_span(&op->in[DEV_IN_SOURCE], span));
    memcpy((char *)op->out.scales + span->row * sizeof scale, &scale, sizeof scale);
    encode_int8(op, span, scale);
}

void DEV_ISA_SYMBOL(dev_cells_find_amax)(void *context, const dev_cells_t *span)
{
    dev_elementwise_job_t *job = context;
    uint32_t amax = amax_of_span(&job->op->in[DEV_IN_SOURCE], span), seen = atomic_load(&job->amax);
    while (seen < amax && !atomic_compare_exchange_weak(&job->amax, &seen, amax))
        continue;
}

void DEV_ISA_SYMBOL(dev_cells_quantize_int8_tensor)(void *context, const dev_cells_t *span)
{
    dev_elementwise_job_t *job = context;
    encode_int8(job->op, span, dev_qint8_scale(atomic_load(&job->amax)));
}
