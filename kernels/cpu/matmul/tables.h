/* Look-up tables for decoding MX blocks. */
#ifndef DEV_KERNELS_CPU_MATMUL_TABLES_H
#define DEV_KERNELS_CPU_MATMUL_TABLES_H

#include <stdalign.h>
#include <stdint.h>

/* The first index is a block's scale. With the scale in the table, one shuffle decodes a vector. */
typedef struct {
    alignas(64) float e2m1[256][16];
    uint8_t e2m1_bf16[256][2][16]; /* the same values as bf16: the low bytes, then the high ones */
    float scale[256];
    float scale_by_256[256];    /* for e4m3, which is 256 times the f16 of the same bits */
    float e4m3[256], e5m2[256]; /* by code */
} dev_mx_tables_t;

/* Valid once dev_mx_tables_fill() has returned, which any thread may call at any time. */
extern dev_mx_tables_t dev_mx_tables;
void dev_mx_tables_fill(void);

#endif
