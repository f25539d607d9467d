#include "server/backends/ascend/range.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "kernels/reference/host.h"
#include "kernels/reference/reference.h"
#include "server/backends/ascend/memory.h"

/* Under a scale between these, bf16 holds every element of every MX type. */
#define LEAST_SAFE_SCALE 0x1p-117
#define MOST_SAFE_SCALE  0x1p112

#define MOST_HOST_PRODUCTS                                                                         \
    0x1p26 /* a fraction of a second, during which the device stands still                         \
            */

/* ---- The check ------------------------------------------------------------------------------- */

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
                            "hold",
                            chunk.first + at / blocks, dev_layout_text(&mx->layout).text,
                            ilogb(scale / factor), type == ACL_BF16 ? "bf16" : "f32");
    }
    return DEV_OK;
}

static dev_status_t check_rows(npu_t *npu, const dev_operand_t *mx, const float *factors,
                               acl_type_t type, dev_error_t *err)
{
    int64_t columns = dev_layout_columns(&mx->layout);
    dev_status_t status = DEV_OK;
    for (chunk_t chunk = {0};
         status == DEV_OK && chunk_next(npu, &chunk, dev_layout_rows(&mx->layout), columns);) {
        dev_operand_t rows;
        DEV_TRY(dev_operand_alloc(&(dev_layout_t){mx->layout.dtype, 2, {chunk.count, columns}},
                                  &rows, err));
        status = check_chunk(npu, mx, chunk, factors, type, &rows, err);
        dev_operand_free(&rows);
    }
    return status;
}

/* Gives *out_copy, which the caller frees, the bytes of an operand on the device. */
static dev_status_t download(npu_t *npu, const dev_operand_t *from, dev_operand_t *out_copy,
                             dev_error_t *err)
{
    DEV_TRY(dev_operand_alloc(&from->layout, out_copy, err));
    DEV_TRY(gpu_memory_download(npu->tensors, out_copy->data, from->data,
                                dev_layout_data_bytes(&from->layout), err));
    return gpu_memory_download(npu->tensors, out_copy->scales, from->scales,
                               dev_layout_scale_bytes(&from->layout), err);
}

void require_in_range(npu_t *npu, const dev_operand_t *mx, array_t factors, acl_type_t type)
{
    if (npu_failed(npu))
        return;
    dev_operand_t copy = {.data = NULL};
    dev_error_t err;
    dev_status_t status = npu_drain(npu, &err);
    if (status == DEV_OK && factors.shape.rank) {
        dev_operand_t from = {{DEV_F32, 1, {array_elements(factors)}},
                              .data = array_pointer(factors)};
        status = download(npu, &from, &copy, &err);
    }
    if (status == DEV_OK)
        status = check_rows(npu, mx, copy.data, type, &err);
    if (status != DEV_OK)
        npu->error = err;
    dev_operand_free(&copy);
}

/* ---- The exact result ------------------------------------------------------------------------ */

static dev_status_t compute(npu_t *npu, const dev_op_t *op, dev_op_t *host, dev_error_t *err)
{
    DEV_TRY(npu_drain(npu, err));
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        if (op->in[i].layout.dtype)
            DEV_TRY(download(npu, &op->in[i], &host->in[i], err));
    DEV_TRY(dev_operand_alloc(&op->out.layout, &host->out, err));
    DEV_TRY(dev_reference_run(host, err));
    DEV_TRY(gpu_memory_upload(npu->tensors, op->out.data, host->out.data,
                              dev_layout_bytes(&op->out.layout), err));
    return gpu_memory_prepare(npu->tensors, op, err);
}

dev_status_t multiply_on_host(npu_t *npu, const dev_op_t *op, dev_error_t *err)
{
    double products = (double)dev_layout_elements(&op->out.layout) * (double)op->args.matmul.k;
    if (DEV_MAX(products, (double)dev_layout_elements(&op->in[DEV_IN_B].layout)) >
        MOST_HOST_PRODUCTS) {
        dev_error_append(err, ": move a power of two from one operand's scales to the other's");
        return DEV_ERR_RANGE;
    }
    dev_op_t host = *op;
    host.out.data = NULL;
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        host.in[i].data = host.in[i].scales = NULL;
    dev_status_t status = compute(npu, op, &host, err);
    dev_operand_free(&host.out);
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        dev_operand_free(&host.in[i]);
    return status;
}
