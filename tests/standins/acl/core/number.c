#include "number.h"

#include "kernels/formats.h"

#include <math.h>
#include <string.h>

static const struct {
    int bits;
    const char *name;
} types[SIM_NO_TYPE + 1] = {
    [ACL_F32] = {32, "FLOAT"},
    [ACL_F16] = {16, "FLOAT16"},
    [ACL_I8] = {8, "INT8"},
    [ACL_I32] = {32, "INT32"},
    [ACL_U8] = {8, "UINT8"},
    [ACL_I16] = {16, "INT16"},
    [ACL_U16] = {16, "UINT16"},
    [ACL_U32] = {32, "UINT32"},
    [ACL_I64] = {64, "INT64"},
    [ACL_U64] = {64, "UINT64"},
    [ACL_F64] = {64, "DOUBLE"},
    [ACL_BF16] = {16, "BFLOAT16"},
    [ACL_I4] = {4, "INT4"},
    [ACL_E5M2] = {8, "FLOAT8_E5M2"},
    [ACL_E4M3] = {8, "FLOAT8_E4M3FN"},
    [ACL_E8M0] = {8, "FLOAT8_E8M0"},
    [ACL_E2M1] = {4, "FLOAT4_E2M1"},
    [SIM_NO_TYPE] = {0, "UNDEFINED"},
};

int sim_type_bits(int type)
{
    return type >= 0 && type < SIM_NO_TYPE ? types[type].bits : 0;
}

const char *sim_type_name(int type)
{
    return types[sim_type_bits(type) ? type : SIM_NO_TYPE].name;
}

static bool is_integer(int type)
{
    return sim_is(type, SIM_INTEGERS | SIM_TYPE(I4));
}

int sim_promote(int a, int b)
{
    if (a == b)
        return a;
    if (!sim_is(a, SIM_ARITHMETIC) || !sim_is(b, SIM_ARITHMETIC))
        return SIM_NO_TYPE;
    if (is_integer(a) != is_integer(b))
        return is_integer(a) ? b : a;
    if (types[a].bits == types[b].bits)
        return is_integer(a) ? ACL_I16 : ACL_F32;
    return types[a].bits > types[b].bits ? a : b;
}

int sim_promote_scalar(int tensor, int scalar)
{
    if (!is_integer(tensor) || is_integer(scalar))
        return tensor;
    return sim_is(tensor, SIM_WIDE_UNSIGNED) ? SIM_NO_TYPE : ACL_F32;
}

bool sim_can_store(int result, int out)
{
    return is_integer(result) || !is_integer(out);
}

int64_t sim_integer(int type, uint64_t code)
{
    int spare = 64 - types[type].bits;
    if (sim_is(type, SIM_SIGNED | SIM_TYPE(I4)))
        return (int64_t)(code << spare) >> spare;
    return (int64_t)(code << spare >> spare);
}

double sim_decode(int type, uint64_t code)
{
    double wide;
    switch (type) {
    case ACL_F64:
        memcpy(&wide, &code, sizeof wide);
        return wide;
    case ACL_F32:
        return dev_f32_from_bits((uint32_t)code);
    case ACL_F16:
        return dev_f16_to_f32((uint16_t)code);
    case ACL_BF16:
        return dev_bf16_to_f32((uint16_t)code);
    case ACL_E5M2:
        return dev_e5m2_to_f32((uint8_t)code);
    case ACL_E4M3:
        return dev_e4m3_to_f32((uint8_t)code);
    case ACL_E8M0:
        return dev_e8m0_to_f32((uint8_t)code);
    case ACL_E2M1:
        return dev_e2m1_to_f32((uint8_t)code);
    case ACL_U64:
        return (double)code;
    default:
        return (double)sim_integer(type, code);
    }
}

static uint64_t encode_fp8(dev_minifloat_t format, float value)
{
    uint32_t code = dev_minifloat_round(format, value);
    if (code > format.largest)
        code = isnan(value) ? 0x7F : format.largest + 1;
    return dev_f32_bits(value) >> 31 << 7 | code;
}

/* The device saturates to 32 or 64 bits; narrower types then keep the low bits. */
static uint64_t encode_integer(int type, double value)
{
    bool wide = types[type].bits == 64 || type == ACL_U32;
    double limit = wide ? 0x1p63 : 0x1p31;
    uint64_t largest = wide ? INT64_MAX : INT32_MAX;
    if (isnan(value))
        return 0;
    return value >= limit ? largest : (uint64_t)(int64_t)fmax(value, -limit);
}

uint64_t sim_encode(int type, double value)
{
    uint64_t code;
    float single = (float)value;
    switch (type) {
    case ACL_F64:
        memcpy(&code, &value, sizeof code);
        return code;
    case ACL_F32:
        return dev_f32_bits(single);
    case ACL_F16:
        return dev_f16_from_f32(single);
    case ACL_BF16:
        return dev_bf16_from_f32(single);
    case ACL_E5M2:
        return encode_fp8(dev_format_e5m2(), single);
    case ACL_E4M3:
        return encode_fp8(dev_format_e4m3(), single);
    case ACL_E2M1:
        return isnan(single) ? 0 : dev_minifloat_saturate(dev_format_e2m1(), single);
    default:
        return encode_integer(type, value);
    }
}

uint64_t sim_convert(int from, int to, uint64_t code)
{
    if (from == to)
        return code;
    if (is_integer(from) && is_integer(to))
        return (uint64_t)sim_integer(from, code);
    return sim_encode(to, sim_decode(from, code));
}
