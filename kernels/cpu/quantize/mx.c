/* Into the MX types. Every path gives the bits of the rules in kernels/formats.h. */
#include "kernels/cpu/quantize/encode.h"
#include "kernels/cpu/quantize/measure.h"

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX2
#include "kernels/cpu/quantize/mx_bf16.h"
#endif

DEV_SPECIALIZED void choose_scales(dev_quantization_t type, dev_scale_rounding_t rounding,
                                   const float *values, const groups_t *blocks,
                                   uint8_t *restrict out)
{
    const dev_minifloat_t format = dev_element_format(type.element);
    choices_t chosen = {0};
    FOR_EACH_GROUP (i, blocks) { /* each code as the exponent of an f32 */
        const uint32_t code = dev_mx_scale(format, blocks->above.at[i], rounding == DEV_SCALE_CEIL);
        chosen.scales[i] = dev_f32_from_bits(code << 23);
    }
    if (rounding == DEV_SCALE_SEARCH)
        search_groups(type, values, blocks, &chosen);
    for (int64_t i = 0; i < blocks->count; i++)
        out[i] = (uint8_t)(dev_f32_bits(chosen.scales[i]) >> 23);
}

DEV_SPECIALIZED void quantize(const dev_quantize_job_t *job, const dev_cells_t *span,
                              dev_element_t element)
{
    const dev_quantization_t type = {element, BLOCK, DEV_UINT8, false, false};
    const encoding_t how = {element, dev_element_levels(element, false), false, false};
    const parts_t mx = parts_of(job, &job->op->out, span);
    dev_strip_t strip;
    groups_t blocks;
    codes_t buffer;
    const float *values = load_padded(job->op, span, BLOCK, &strip);
    uint8_t *codes = room_for_codes(element, span->count, BLOCK, mx.codes, &buffer);
    find_ranges(type, values, mx.groups, &blocks);
    choose_scales(type, job->op->args.quantize.scale_rounding, values, &blocks, mx.scales);
    for (int64_t i = 0; i < mx.groups; i++)
        if (mx.scales[i] == DEV_E8M0_NAN)
            memset(codes + i * BLOCK, 0, BLOCK);
        else
            encode_block(how, values + i * BLOCK, dev_e8m0_to_f32((uint8_t)(254 - mx.scales[i])), 0,
                         codes + i * BLOCK);
    store_codes(element, codes, span->count, mx.codes);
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
    if (rest.count == 0)
        return;
    if (job->type.element == DEV_ELEMENT_E2M1)
        quantize(job, &rest, DEV_ELEMENT_E2M1);
    else if (job->type.element == DEV_ELEMENT_E4M3)
        quantize(job, &rest, DEV_ELEMENT_E4M3);
    else
        quantize(job, &rest, DEV_ELEMENT_E5M2);
}
