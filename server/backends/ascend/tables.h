/* Number formats that an SoC lacks, or rounds differently, are converted by looking each value up.
 * The tables are made from kernels/formats.h at their first use, so they agree with the reference
 * bit for bit. */
#ifndef DEV_SERVER_ASCEND_TABLES_H
#define DEV_SERVER_ASCEND_TABLES_H

#include "server/backends/ascend/npu.h"

typedef enum {
    /* From the bytes of MX elements. An mxfp4 byte gives two results, along the last axis. */
    TABLE_VALUE, /* f32 */
    TABLE_E4M3,  /* u8: the same value's e4m3 code */

    /* From the bytes of MX scales. */
    TABLE_SCALE,     /* f32 */
    TABLE_INVERSE,   /* f32; NaN for NaN */
    TABLE_IS_NUMBER, /* u8: 1, or 0 for NaN */

    /* From f32, to u8. */
    TABLE_CODE,        /* the nearest element of a quantised type, saturated; 0 for NaN */
    TABLE_FLOOR_SCALE, /* the MX scale of a block with that largest magnitude */
    TABLE_CEIL_SCALE,
    TABLE_COUNT,
} table_t;

/* Looks up each element of `keys` in the table for `dtype`. The result is in scratch. */
array_t table_look_up(npu_t *npu, table_t table, dev_dtype_t dtype, array_t keys);

/* Their memory goes with npu_memory_close(). */
void tables_close(npu_t *npu);

#endif
