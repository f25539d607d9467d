#include "server/backends/ascend/range.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "kernels/reference/host.h"
#include "server/backends/ascend/memory.h"

/* Under a scale between these, bf16 holds every element of every MX type. */
#define LEAST_SAFE_SCALE 0x1p-117
#define MOST_SAFE_SCALE  0x1p112

static bool holds(acl_type_t type, double value)
{
    float narrowed = (float)value;
    if (type == ACL_BF16)
        narrowed = dev_bf16_to_f32(dev_bf16_from_f32(narrowed));
    return narrowed == value || isnan(value);
}

/* The device multiplies a scale by its factor first, in f32. Where that underflows, a block of
 * zeros alone is right, and where it overflows not even that. */
static bool block_fits(const dev_operand_t *rows, int64_t row, int64_t block, double scale,
                       double factor, acl_type_t type)
{
    double values[DEV_MX_BLOCK];
    int64_t first = block * DEV_MX_BLOCK;
    int64_t count = DEV_MIN(DEV_MX_BLOCK, dev_layout_columns(&rows->layout) - first);
    dev_operand_get_run(rows, row, first, count, values);
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 0 && !(holds(ACL_F32, scale) && holds(type, values[i] * factor)))
            return false;
    return scale <= FLT_MAX;
}

/* `rows` is room on the host for the chunk. Elements are read only if a scale is extreme. */
static dev_status_t check_chunk(npu_t *npu, const dev_operand_t *mx, chunk_t chunk,
                                const float *factors, acl_type_t type, const dev_operand_t *rows,
                                dev_error_t *err)
{
    array_t scales = chunk_of(array_of_scale_bytes(mx), chunk);
    array_t codes = chunk_of(array_of_bytes(mx), chunk);
    DEV_TRY(gpu_memory_download(npu->tensors, rows->scales, array_pointer(scales),
                                array_bytes(scales), err));
    bool has_codes = false;
    for (int64_t at = 0, blocks = scales.shape.dims[1]; at < chunk.count * blocks; at++) {
        double factor = factors ? factors[at % blocks] : 1;
        double scale = dev_e8m0_to_f32(((const uint8_t *)rows->scales)[at]) * factor;
        if (isnan(scale) || (scale >= LEAST_SAFE_SCALE && scale <= MOST_SAFE_SCALE))
            continue;
        if (!has_codes)
            DEV_TRY(gpu_memory_download(npu->tensors, rows->data, array_pointer(codes),
                                        array_bytes(codes), err));
        has_codes = true;
        if (!block_fits(rows, at / blocks, at % blocks, scale, factor, type))
            return dev_fail(err, DEV_ERR_RANGE,
                            "row %" PRId64 " of %s has values under a scale of 2^%d that %s cannot "
                            "hold: move a power of two from one operand's scales to the other's",
                            chunk.first + at / blocks, dev_layout_text(&mx->layout).text,
                            ilogb(scale / factor), type == ACL_BF16 ? "bf16" : "f32");
    }
    return DEV_OK;
}

void require_in_range(npu_t *npu, const dev_operand_t *mx, array_t factors, acl_type_t type)
{
    dev_error_t *err = &npu->error;
    dev_operand_t copy = {.data = NULL}, rows = copy;
    if (npu_failed(npu) || npu_drain(npu, err) != DEV_OK)
        return;
    if (factors.shape.rank &&
        dev_operand_alloc(&(dev_layout_t){DEV_F32, 1, {array_elements(factors)}}, &copy, err) ==
            DEV_OK)
        gpu_memory_download(npu->tensors, copy.data, array_pointer(factors), array_bytes(factors),
                            err);
    int64_t columns = dev_layout_columns(&mx->layout);
    for (chunk_t chunk = {0}; chunk_next(npu, &chunk, dev_layout_rows(&mx->layout), columns);) {
        if (dev_operand_alloc(&(dev_layout_t){mx->layout.dtype, 2, {chunk.count, columns}}, &rows,
                              err) == DEV_OK)
            check_chunk(npu, mx, chunk, copy.data, type, &rows, err);
        dev_operand_free(&rows);
    }
    dev_operand_free(&copy);
}
