#include <pthread.h>

#include "kernels/cpu/matmul/gemm.h"
#include "kernels/formats.h"

dev_mx_tables_t dev_mx_tables;

static void fill(void)
{
    dev_mx_tables_t *tables = &dev_mx_tables;
    for (int byte = 0; byte < 256; byte++) {
        float scale = dev_e8m0_to_f32((uint8_t)byte);
        tables->scale[byte] = scale;
        tables->scale_by_256[byte] = scale * 256;
        tables->e4m3[byte] = dev_e4m3_to_f32((uint8_t)byte);
        tables->e5m2[byte] = dev_e5m2_to_f32((uint8_t)byte);
        for (int code = 0; code < 16; code++) {
            float value = dev_e2m1_to_f32((uint8_t)code) * scale;
            tables->e2m1[byte][code] = value;
            tables->e2m1_bf16[byte][0][code] = (uint8_t)dev_bf16_from_f32(value);
            tables->e2m1_bf16[byte][1][code] = (uint8_t)(dev_bf16_from_f32(value) >> 8);
        }
    }
}

void dev_mx_tables_fill(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill);
}
