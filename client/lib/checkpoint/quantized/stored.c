/* A member's bytes, and the numbers that they hold. */
#include "client/lib/checkpoint/quantized/weight.h"

#include "kernels/formats.h"

#include <stdio.h>
#include <string.h>

dev_status_t dev_stored_read(const dev_packed_weight_t *weight, dev_member_role_t role,
                             dev_region_t region, void *data, dev_error_t *err)
{
    const dev_stored_t *stored = &weight->members[role];
    region = dev_region_merged(region);
    if (!stored->entry) {
        region.offset += stored->piece.offset;
        return dev_file_read_region(stored->piece.file, region, data, err);
    }
    for (size_t i = 0; i < region.count; i++)
        DEV_TRY(dev_entry_read(stored->entry, region.offset + i * region.stride,
                               (char *)data + i * region.run, region.run, err));
    return DEV_OK;
}

dev_status_t dev_stored_write(const dev_packed_weight_t *weight, dev_member_role_t role,
                              dev_region_t region, const void *data, dev_error_t *err)
{
    region = dev_region_merged(region);
    region.offset += weight->members[role].piece.offset;
    int error = 0;
    for (size_t i = 0; i < region.count && !error; i++)
        error = dev_file_write(fileno(weight->draft->stream), (const char *)data + i * region.run,
                               region.run, region.offset + i * region.stride);
    return error ? dev_file_cannot_write(weight->draft->path, error, err) : DEV_OK;
}

dev_number_t dev_number_of(const dev_file_type_t *type, bool is_scale)
{
    if (type->bits == 8)
        return is_scale ? DEV_NUMBER_E8M0 : DEV_NUMBER_INT8;
    if (type->bits == 16)
        return strcmp(type->stored, "F16") == 0 ? DEV_NUMBER_F16 : DEV_NUMBER_BF16;
    return strcmp(type->stored, "I32") == 0 ? DEV_NUMBER_INT32 : DEV_NUMBER_F32;
}

#define F16_INF      0x7C00U
#define F16_MANTISSA 0x03FFU

float dev_number_value(dev_number_t number, uint32_t code)
{
    switch (number) {
    case DEV_NUMBER_F16:
        if ((code & F16_INF) != F16_INF)
            return dev_f16_to_f32((uint16_t)code);
        return dev_f32_from_bits(code >> 15 << 31 | DEV_F32_INF | (code & F16_MANTISSA) << 13);
    case DEV_NUMBER_BF16:
        return dev_bf16_to_f32((uint16_t)code);
    case DEV_NUMBER_E8M0:
        return dev_e8m0_to_f32((uint8_t)code);
    case DEV_NUMBER_INT8:
        return (int8_t)code;
    case DEV_NUMBER_INT32:
        return (float)(int32_t)code;
    default:
        return dev_f32_from_bits(code);
    }
}

uint32_t dev_number_code(dev_number_t number, float value)
{
    uint32_t bits = dev_f32_bits(value);
    switch (number) {
    case DEV_NUMBER_F16:
        if ((bits & DEV_F32_INF) != DEV_F32_INF)
            return dev_f16_from_f32(value);
        return bits >> 31 << 15 | F16_INF | (bits >> 13 & F16_MANTISSA);
    case DEV_NUMBER_BF16:
        return bits >> 16;
    case DEV_NUMBER_E8M0:
        return bits >> 23 & 0xFF;
    case DEV_NUMBER_INT8:
    case DEV_NUMBER_INT32:
        return value > -0x1p31F && value < 0x1p31F ? (uint32_t)(int32_t)value : 0;
    default:
        return bits;
    }
}
