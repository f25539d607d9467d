#include <pthread.h>

#include "kernels/cpu/matmul/gemm.h"
#include "kernels/formats.h"

dev_mx_tables_t dev_mx_tables;

static void set_nibble(int code, float value, float values[16], uint8_t bf16[32])
{
    values[code] = value;
    bf16[code] = (uint8_t)dev_bf16_from_f32(value);
    bf16[16 + code] = (uint8_t)(dev_bf16_from_f32(value) >> 8);
}

static void fill(void)
{
    dev_mx_tables_t *tables = &dev_mx_tables;
    for (int byte = 0; byte < 256; byte++) {
        float scale = dev_e8m0_to_f32((uint8_t)byte);
        tables->scale[byte] = scale;
        tables->scale_by_256[byte] = scale * 256;
        tables->e4m3_over_256[byte] = dev_e4m3_to_f32((uint8_t)byte) / 256;
        tables->e5m2[byte] = dev_e5m2_to_f32((uint8_t)byte);
        tables->hif8_bf16[byte] = dev_bf16_from_f32(dev_hif8_to_f32((uint8_t)byte));
        for (int code = 0; code < 16; code++)
            set_nibble(code, dev_e2m1_to_f32((uint8_t)code) * scale, tables->e2m1[byte],
                       tables->e2m1_bf16[byte]);
    }
    for (int zero = 0; zero < 16; zero++)
        for (int code = 0; code < 16; code++)
            set_nibble(code, (float)(code - zero), tables->uint4[zero], tables->uint4_bf16[zero]);
}

void dev_mx_tables_fill(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill);
}
