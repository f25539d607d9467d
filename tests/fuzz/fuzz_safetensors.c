/* One safetensors file. An input's first byte is the size of the data and the rest is the header,
 * so that a mutation need not correct the length. After a byte of 255 comes a whole file. */
#include "tests/fuzz/checkpoints.h"

#include <stdio.h>

#define WHOLE_FILE 255
#define TENSOR(name, dtype, shape, offsets)                                                        \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

// clang-format off
static const struct {
    uint8_t data_size;
    const char *header;
} seeds[] = {
    {0, "{}"},
    {23, " {\"__metadata__\":null," TENSOR("b", "F32", "2,2", "7,23") ","
         TENSOR("\\u00e9\\n", "F6_E2M3", "4", "0,3") "," TENSOR("s", "I32", "", "3,7") ","
         TENSOR("e", "F64", "0,3", "3,3") "}  "},
    {4, "{\"__metadata__\":{\"format\":\"pt\",\"b\":\"a\",\"c\":\"b\"},"
        TENSOR("a", "BF16", "1,1,1,1,1,1,1,1,2", "0,4") "}"},
    {51, "{" TENSOR("w_blocks", "U8", "2,1,16", "0,32") "," TENSOR("w_scales", "U8", "2,1", "32,34") ","
         TENSOR("v.blocks", "U8", "1,16", "35,51") "," TENSOR("v.scales", "U8", "1", "34,35") "}"},
    {17, "{\"__metadata__\":{\"devd.quantized.q\":\"qint8 3\",\"devd.quantized.m\":\"mxfp4 3\",\"t\":\"q\"},"
         TENSOR("q_scales", "F32", "2", "0,8") "," TENSOR("q_elements", "I8", "2,3", "8,14") ","
         TENSOR("m_elements", "U8", "1,2", "14,16") "," TENSOR("m_scales", "U8", "1,1", "16,17") "}"},
    {46, "{\"__metadata__\":{\"devd.quantized.o\":\"qint4_g32_zp_ordered 2\",\"t.weight\":\"a.weight\","
         "\"devd.scheme.a.weight\":\"{\\\"scheme\\\":\\\"fp8\\\",\\\"type\\\":\\\"fp8\\\",\\\"group\\\":-1}\"},"
         TENSOR("o_scales", "U8", "12", "0,12") "," TENSOR("o_elements", "U8", "1,1", "12,13") ","
         TENSOR("a.weight", "F8_E4M3", "1,29", "13,42") "," TENSOR("a.weight_scale", "F32", "1", "42,46") "}"},
};
// clang-format on

static bool try_file(const uint8_t *data, size_t size)
{
    if (data[0] == WHOLE_FILE)
        return check_checkpoint(fuzz_file("input", data + 1, size - 1));
    char *file = make_file(data + 1, size - 1, data[0], &size);
    const char *path = fuzz_file("input", file, size);
    free(file);
    return check_checkpoint(path);
}

unsigned fuzz_start(void)
{
    static const char whole[] = "\xFF\x02\0\0\0\0\0\0\0{}";
    fuzz_seed(whole, sizeof whole - 1);
    for (size_t i = 0; i < DEV_COUNT(seeds); i++) {
        uint8_t input[1024] = {seeds[i].data_size};
        size_t size = 1 + (size_t)sprintf((char *)input + 1, "%s", seeds[i].header);
        fuzz_check(try_file(input, size));
        fuzz_seed(input, size);
    }
    return 10000;
}

void fuzz_one(const uint8_t *data, size_t size)
{
    if (size > 0)
        try_file(data, size);
}
