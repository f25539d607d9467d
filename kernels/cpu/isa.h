/* The kernel sets, and which of them this CPU runs. */
#ifndef DEV_KERNELS_CPU_ISA_H
#define DEV_KERNELS_CPU_ISA_H

#include "proto/error.h"

/* Each set may use all that those before it use. */
typedef enum {
    DEV_ISA_PORTABLE,
    DEV_ISA_AVX2,   /* with FMA and F16C */
    DEV_ISA_AVX512, /* F, BW, DQ and VL */
    DEV_ISA_AVX512_VNNI,
    DEV_ISA_AVX512_BF16,
    DEV_ISA_END,
} dev_isa_t;

/* devd_isa_sources() in isa.cmake compiles a file once for each of several sets. In such a file
 * DEV_ISA_LEVEL is the set's number, for #if, and DEV_ISA_SYMBOL(f) is f_avx2, f_avx512 and so on.
 * Everywhere, DEV_ISA_HIGHEST is the number of the last set that this build has. */
#define DEV_LEVEL_PORTABLE    0
#define DEV_LEVEL_AVX2        1
#define DEV_LEVEL_AVX512      2
#define DEV_LEVEL_AVX512_VNNI 3
#define DEV_LEVEL_AVX512_BF16 4

#define DEV_PASTE_(a, b)     a##_##b
#define DEV_PASTE(a, b)      DEV_PASTE_(a, b)
#define DEV_ISA_SYMBOL(name) DEV_PASTE(name, DEV_ISA_SUFFIX)

/* "portable", "avx2", "avx512", "avx512_vnni" or "avx512_bf16". */
const char *dev_isa_name(dev_isa_t isa);

/* Whether this build has the set, and this CPU and its operating system run it. */
bool dev_isa_usable(dev_isa_t isa);

/* The usable set of that name, or the fastest for NULL or "". The error lists the usable ones. */
dev_status_t dev_isa_choose(const char *name, dev_isa_t *out_isa, dev_error_t *err);

#endif
