/* Into the MX types. Every path gives the bits of the rules in kernels/formats.h. */
#include "kernels/cpu/quantize/encode.h"

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX2
#include "kernels/cpu/quantize/mx_bf16.h"
#endif

/* Each step has a loop of its own, so that no block waits for its own maximum and the scales
 * vectorise too. */
DEV_SPECIALIZED void encode_blocks(dev_element_t element, const float *restrict values,
                                   int64_t blocks, dev_scale_rounding_t rounding,
                                   uint32_t *restrict codes, uint8_t *restrict scales)
{
    const dev_minifloat_t format = dev_element_format(element);
    const dev_levels_t levels = dev_element_levels(element, false);
    uint32_t amaxes[STRIP_BLOCKS];
    for (int64_t block = 0; block < blocks; block++)
        amaxes[block] = extreme_of(MAGNITUDES, values + block * BLOCK, BLOCK);
    for (int64_t block = 0; block < blocks; block++)
        scales[block] = dev_mx_scale(format, amaxes[block], rounding == DEV_SCALE_CEIL);
    for (int64_t block = 0; block < blocks; block++, values += BLOCK, codes += BLOCK) {
        const bool is_nan = scales[block] == DEV_E8M0_NAN;
        const uint32_t kept = is_nan ? 0 : UINT32_MAX; /* a NaN block has codes of 0 */
        float inverse = is_nan ? 1 : dev_e8m0_to_f32((uint8_t)(254 - scales[block]));
        for (int i = 0; i < BLOCK; i++)
            codes[i] = kept & code_of(element, levels, values[i] * inverse, 0);
    }
}

static void quantize_as_f32(const dev_quantize_job_t *job, const dev_cells_t *span)
{
    const dev_scale_rounding_t rounding = job->op->args.quantize.scale_rounding;
    const dev_element_t element = job->type.element;
    const parts_t mx = parts_of(job, &job->op->out, span);
    dev_strip_t strip;
    codes_t codes;
    const float *values = load_padded(job->op, span, BLOCK, &strip);
    if (element == DEV_ELEMENT_E2M1)
        encode_blocks(DEV_ELEMENT_E2M1, values, mx.groups, rounding, codes.at, mx.scales);
    else if (element == DEV_ELEMENT_E4M3)
        encode_blocks(DEV_ELEMENT_E4M3, values, mx.groups, rounding, codes.at, mx.scales);
    else
        encode_blocks(DEV_ELEMENT_E5M2, values, mx.groups, rounding, codes.at, mx.scales);
    store_codes(element, codes.at, span->count, mx.codes);
}

void DEV_ISA_SYMBOL(dev_cells_quantize_mx)(void *context, const dev_cells_t *span)
{
    const dev_quantize_job_t *job = context;
    dev_cells_t rest = *span;
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX2
    const dev_op_t *op = job->op;
    const dev_scale_rounding_t rounding = op->args.quantize.scale_rounding;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    if (in->layout.dtype == DEV_BF16 && op->out.layout.dtype == DEV_MXFP4 &&
        rounding != DEV_SCALE_SEARCH) {
        int64_t done =
            quantize_bf16_to_mxfp4((const uint16_t *)in->data + dev_cells_at(span), span->count,
                                   rounding == DEV_SCALE_CEIL, parts_of(job, &op->out, span));
        rest.first += done;
        rest.count -= done;
    }
#endif
    if (rest.count > 0)
        quantize_as_f32(job, &rest);
}
