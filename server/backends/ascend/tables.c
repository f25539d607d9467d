/* Number formats that an SoC lacks, or rounds differently, are converted by looking each value up.
 * The tables are made from kernels/formats.h at their first use, so they agree with the reference
 * bit for bit. */
#include <stdlib.h>

#include "kernels/reference/host.h"
#include "server/backends/ascend/operators.h"

/* An f32 key keeps its top 17 bits, the last of them set if any lower one is. That leaves the 7
 * bits of mantissa that rounding to int8 reads, and tells a tie from what lies beyond one. */
#define DROPPED_BITS 15
#define FLOAT_KEYS   (1 << (32 - DROPPED_BITS))

static float value_entry(table_t table, dev_dtype_t dtype, uint8_t code)
{
    if (table == TABLE_VALUE)
        return dev_minifloat_to_f32(dev_mx_format(dtype), code);
    bool invert = table == TABLE_INVERSE && code != DEV_E8M0_NAN;
    return dev_e8m0_to_f32(invert ? (uint8_t)(254 - code) : code);
}

static uint8_t byte_entry(table_t table, dev_dtype_t dtype, uint32_t key)
{
    uint32_t bits = key << DROPPED_BITS, magnitude = bits & DEV_F32_MAGNITUDE;
    switch (table) {
    case TABLE_E4M3:
        return (uint8_t)dev_minifloat_saturate(dev_format_e4m3(), dev_e2m1_to_f32((uint8_t)key));
    case TABLE_IS_NUMBER:
        return key != DEV_E8M0_NAN;
    case TABLE_CODE:
        if (magnitude > DEV_F32_INF)
            return 0;
        if (dtype == DEV_QINT8)
            return (uint8_t)dev_qint8_encode(dev_f32_from_bits(bits), 1);
        return (uint8_t)dev_minifloat_saturate(dev_mx_format(dtype), dev_f32_from_bits(bits));
    default:
        return dev_mx_scale(dev_mx_format(dtype), magnitude, table == TABLE_CEIL_SCALE);
    }
}

/* [keys, results of a key], with no address yet. */
static array_t describe(table_t table, dev_dtype_t dtype)
{
    bool of_values = table == TABLE_VALUE || table == TABLE_SCALE || table == TABLE_INVERSE;
    return array_dense(0, of_values ? ACL_F32 : ACL_U8,
                       SHAPE(table >= TABLE_CODE ? FLOAT_KEYS : 256,
                             table <= TABLE_E4M3 && dtype == DEV_MXFP4 ? 2 : 1));
}

static dev_status_t build(npu_t *npu, table_t table, dev_dtype_t dtype, void **out_address,
                          dev_error_t *err)
{
    array_t entries = describe(table, dtype);
    size_t size = array_bytes(entries);
    void *host = malloc(size), *address = NULL;
    if (!host)
        return dev_out_of_memory(err);
    for (uint32_t i = 0; i < array_elements(entries); i++) {
        uint32_t key = entries.shape.dims[1] == 2 ? i / 2 >> i % 2 * 4 : i;
        if (entries.type == ACL_F32)
            ((float *)host)[i] = value_entry(table, dtype, (uint8_t)key);
        else
            ((uint8_t *)host)[i] = byte_entry(table, dtype, key);
    }
    dev_status_t status = npu_alloc(&npu->ring.base, size, &address, err);
    if (status == DEV_OK)
        status = gpu_memory_upload(&npu->ring.base, address, host, size, err);
    if (status == DEV_OK)
        status = gpu_memory_prepare(&npu->ring.base, npu->op, err);
    free(host);
    if (status == DEV_OK)
        *out_address = address;
    else if (address)
        npu_free(&npu->ring.base, address, size);
    return status;
}

/* Whatever the keys hold, the result is within the table. */
static array_t indices_of(npu_t *npu, array_t keys)
{
    if (keys.type == ACL_U8)
        return nn_cast(npu, keys, ACL_I32);
    int32_t dropped = (1 << DROPPED_BITS) - 1;
    array_t bits = array_retype(keys, ACL_I32);
    array_t carry = nn_plus(npu, nn_and(npu, bits, dropped), dropped);
    return nn_and(npu, nn_shift_right(npu, nn_or(npu, bits, carry), DROPPED_BITS), FLOAT_KEYS - 1);
}

array_t table_look_up(npu_t *npu, table_t table, dev_dtype_t dtype, array_t keys)
{
    array_t entries = describe(table, dtype);
    void **address = &npu->tables[table][dtype];
    dev_error_t err;
    if (!*address && !npu_failed(npu) && build(npu, table, dtype, address, &err) != DEV_OK)
        npu->error = err;
    entries.address = (uintptr_t)*address;
    int64_t count = array_elements(keys), width = entries.shape.dims[1];
    array_t found = scratch_array(npu, entries.type, SHAPE(count, width));
    size_t mark = scratch_mark(npu);
    nn_select(npu, entries, array_reshape(indices_of(npu, keys), SHAPE(count)), found);
    scratch_release(npu, mark);
    keys.shape.dims[keys.shape.rank - 1] *= width;
    return array_reshape(found, keys.shape);
}
