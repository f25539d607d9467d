/* The names of the matmul kernels. */
#ifndef DEV_KERNELS_CPU_MATMUL_NAMES_H
#define DEV_KERNELS_CPU_MATMUL_NAMES_H

#include "kernels/cpu/matmul/gemm.h"

/* A static string such as "f32_blocked_avx2" or "bf16_mxfp4_dot_avx512", for a pair of types that
 * matmul is defined for. Any thread may call it. */
const char *dev_gemm_name(dev_dtype_t a, dev_dtype_t b, dev_gemm_path_id_t path, dev_isa_t isa);

#endif
