/* Where a span lies in a quantised operand, and its groups' scales. For the files compiled for each
 * kernel set. */
#ifndef DEV_KERNELS_CPU_QUANTIZE_PARTS_H
#define DEV_KERNELS_CPU_QUANTIZE_PARTS_H

#include "kernels/cpu/elementwise/strip.h"
#include "kernels/cpu/quantize/kernel_set.h"
#include "kernels/cpu/simd/floats.h"

/* Every size of group is whole blocks, and a strip is whole groups. */
#define BLOCK        DEV_MX_BLOCK
#define STRIP_BLOCKS (DEV_STRIP / BLOCK)

/* For a loop over a block, which vectorises only if it has not been unrolled first. */
#define KEEP_LOOP _Pragma("GCC unroll 8")

typedef struct {
    uint8_t *codes, *scales, *zero_points;
    int64_t groups;
} parts_t;

static inline int64_t scale_size(dev_dtype_t dtype)
{
    return dtype == DEV_F32 ? 4 : dtype == DEV_UINT8 ? 1 : 2;
}

static inline parts_t parts_of(const dev_quantize_job_t *job, const dev_operand_t *operand,
                               const dev_cells_t *span)
{
    const dev_quantization_t *type = &job->type;
    const int shift = type->group ? __builtin_ctz(type->group) : 63;
    const int64_t group = span->first >> shift;
    uint8_t *scales =
        (uint8_t *)operand->scales +
        (type->ordered ? (int64_t)dev_layout_scales_offset(&operand->layout, span->row)
                       : span->row * job->row_scale_bytes);
    return (parts_t){
        .codes = (uint8_t *)operand->data + span->row * job->row_bytes +
                 (span->first >> dev_element_is_nibble(type->element)),
        .scales = scales + group * scale_size(type->scale_dtype),
        .zero_points = type->zero_points ? scales + job->row_zeros_offset + group : NULL,
        .groups = ((span->count - 1) >> shift) + 1,
    };
}

#endif
