/* The paths of the kernel set being compiled. */
#ifndef DEV_KERNELS_CPU_MATMUL_PATHS_H
#define DEV_KERNELS_CPU_MATMUL_PATHS_H

#include "kernels/cpu/matmul/gemm.h"

#define dev_gemm_blocked DEV_ISA_SYMBOL(dev_gemm_blocked)
#define dev_gemm_dot     DEV_ISA_SYMBOL(dev_gemm_dot)
#define dev_gemm_axpy    DEV_ISA_SYMBOL(dev_gemm_axpy)
#define dev_gemm_tiny    DEV_ISA_SYMBOL(dev_gemm_tiny)

extern const dev_gemm_path_t dev_gemm_blocked, dev_gemm_dot, dev_gemm_axpy;
void dev_gemm_tiny(const dev_op_t *op);

#endif
