/* Out of the quantised types. */
#include "kernels/cpu/quantize/parts.h"

DEV_SPECIALIZED void decode_floats(dev_minifloat_t format, const uint8_t *restrict codes,
                                   int64_t count, float *restrict out)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = dev_minifloat_to_f32(format, codes[i]);
}

/* From one code a byte. */
static void decode(dev_element_t element, const uint8_t *restrict codes, int64_t count,
                   float *restrict out)
{
    if (element == DEV_ELEMENT_E2M1)
        decode_floats(dev_format_e2m1(), codes, count, out);
    else if (element == DEV_ELEMENT_E4M3)
        decode_floats(dev_format_e4m3(), codes, count, out);
    else if (element == DEV_ELEMENT_E5M2)
        decode_floats(dev_format_e5m2(), codes, count, out);
    else if (element == DEV_ELEMENT_HIF8)
        for (int64_t i = 0; i < count; i++)
            out[i] = dev_hif8_to_f32(codes[i]);
    else
        for (int64_t i = 0; i < count; i++)
            out[i] = (int8_t)codes[i];
}

/* Stored elements, as whole blocks. */
static void load_elements(dev_element_t element, const uint8_t *restrict codes, int64_t count,
                          dev_strip_t *out)
{
    uint8_t nibbles[DEV_STRIP] = {0};
    for (int64_t i = 0; dev_element_is_nibble(element) && i < (count + 1) / 2; i++) {
        nibbles[2 * i] = codes[i] & 0xF;
        nibbles[2 * i + 1] = codes[i] >> 4;
    }
    decode(element, dev_element_is_nibble(element) ? nibbles : codes, count, out->at);
    dev_strip_pad(out, count);
}

/* The span of the input that a span of the output is decoded from. */
static dev_cells_t source_of(const dev_quantize_job_t *job, const dev_cells_t *span)
{
    dev_cells_t source = *span;
    if (job->indices)
        source.row = dev_index_at(job->indices, span->row);
    return source;
}

/* An element times its scale is exact in f32, or overflows every float type. */
void DEV_ISA_SYMBOL(dev_cells_dequantize_mx)(void *context, const dev_cells_t *span)
{
    const dev_quantize_job_t *job = context;
    const dev_cells_t source = source_of(job, span);
    const parts_t mx = parts_of(job, &job->op->in[DEV_IN_SOURCE], &source);
    dev_strip_t strip;
    load_elements(job->type.element, mx.codes, span->count, &strip);
    for (int64_t block = 0; block < mx.groups; block++) {
        float scale = dev_e8m0_to_f32(mx.scales[block]);
        for (int i = 0; i < BLOCK; i++)
            strip.at[block * BLOCK + i] *= scale;
    }
    dev_strip_store(&job->op->out, dev_cells_at(span), span->count, strip.at);
}

/* ---- Float scales ---------------------------------------------------------------------------- */

static inline dev_group_t load_group(const dev_quantization_t *type, const parts_t *parts,
                                     int64_t at)
{
    const bool nibbles = type->element == DEV_ELEMENT_UINT4;
    dev_group_t group = {0, nibbles ? DEV_UINT4_ZERO : 0};
    uint16_t half;
    if (type->scale_dtype == DEV_F32) {
        memcpy(&group.scale, parts->scales + at * sizeof group.scale, sizeof group.scale);
    } else {
        memcpy(&half, parts->scales + at * sizeof half, sizeof half);
        group.scale = type->scale_dtype == DEV_F16 ? dev_f16_to_f32(half) : dev_bf16_to_f32(half);
    }
    if (parts->zero_points)
        group.zero_point = nibbles ? parts->zero_points[at] & 0xF : (int8_t)parts->zero_points[at];
    return group;
}

/* The exact product, rounded to odd at 13 bits. Those fit in f32 wherever a 16-bit float is not 0,
 * and go on to one as if they had been rounded only once. */
static inline float product_to_odd(float element, float scale)
{
    const uint64_t dropped = (UINT64_C(1) << 40) - 1;
    union {
        double value;
        uint64_t bits;
    } product = {element * (double)scale};
    product.bits = (product.bits | ((product.bits & dropped) + dropped)) & ~dropped;
    return (float)product.value;
}

DEV_SPECIALIZED float value_of(float element, dev_group_t group, bool to_odd)
{
    element -= (float)group.zero_point;
    return to_odd ? product_to_odd(element, group.scale) : element * group.scale;
}

DEV_SPECIALIZED void load_in_order(const dev_quantize_job_t *job, const dev_cells_t *source,
                                   bool to_odd, dev_strip_t *out)
{
    const parts_t parts = parts_of(job, &job->op->in[DEV_IN_SOURCE], source);
    const int64_t size = job->type.group ? job->type.group : DEV_STRIP;
    load_elements(job->type.element, parts.codes, source->count, out);
    for (int64_t index = 0, at = 0; index < parts.groups; index++) {
        const dev_group_t group = load_group(&job->type, &parts, index);
        for (const int64_t end = DEV_MIN(at + size, source->count); at < end; at += BLOCK)
            for (int i = 0; i < BLOCK; i++)
                out->at[at + i] = value_of(out->at[at + i], group, to_odd);
    }
}

/* The ordered types are all integers in groups. */
static void load_by_places(const dev_quantize_job_t *job, const dev_cells_t *source, bool to_odd,
                           dev_strip_t *out)
{
    const dev_operand_t *in = &job->op->in[DEV_IN_SOURCE];
    const dev_cells_t whole_row = {source->row, 0, source->columns, source->columns};
    const parts_t row = parts_of(job, in, &whole_row);
    const char *places = (char *)in->scales + dev_layout_places_offset(&in->layout, source->row);
    const int shift = __builtin_ctz(job->type.group);
    for (int64_t i = 0; i < source->count; i++) {
        const int64_t at = dev_column_place(places, source->first + i, source->columns);
        const int element = dev_element_is_nibble(job->type.element)
                                ? row.codes[at / 2] >> at % 2 * 4 & 0xF
                                : (int8_t)row.codes[at];
        out->at[i] = value_of((float)element, load_group(&job->type, &row, at >> shift), to_odd);
    }
}

void DEV_ISA_SYMBOL(dev_cells_dequantize_scaled)(void *context, const dev_cells_t *span)
{
    const dev_quantize_job_t *job = context;
    const dev_cells_t source = source_of(job, span);
    /* With a 16-bit scale, the product is exact in f32. */
    const bool to_odd = job->type.scale_dtype == DEV_F32 && job->op->out.layout.dtype != DEV_F32;
    dev_strip_t strip;
    if (job->type.ordered)
        load_by_places(job, &source, to_odd, &strip);
    else if (to_odd)
        load_in_order(job, &source, true, &strip);
    else
        load_in_order(job, &source, false, &strip);
    dev_strip_store(&job->op->out, dev_cells_at(span), span->count, strip.at);
}
