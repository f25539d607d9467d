/* The kernel sets, and which of them this CPU runs. */
#ifndef DEV_KERNELS_CPU_ISA_H
#define DEV_KERNELS_CPU_ISA_H

#include "proto/base/error.h"

/* devd_isa_sources() in isa.cmake compiles a file once for each of several sets. In such a file
 * DEV_ISA_LEVEL is the set's number, for #if, and DEV_ISA_SYMBOL(f) is f_avx2, f_avx512 and so on.
 * Everywhere, DEV_ISA_HIGHEST is the number of the last set that this build has.
 *
 * Each set may use all that those before it use. Another architecture's sets lie past the end, so
 * "at least that set" is simply false. */
#ifdef __aarch64__
#define DEV_LEVEL_NEON 1
#define DEV_LEVEL_END  3
#define DEV_LEVEL_AVX2 4
#else
#define DEV_LEVEL_AVX2 1
#define DEV_LEVEL_END  5
#define DEV_LEVEL_NEON 6
#endif
#define DEV_LEVEL_AVX512      (DEV_LEVEL_AVX2 + 1)
#define DEV_LEVEL_AVX512_VNNI (DEV_LEVEL_AVX2 + 2)
#define DEV_LEVEL_AVX512_BF16 (DEV_LEVEL_AVX2 + 3)
#define DEV_LEVEL_NEON_DOT    (DEV_LEVEL_NEON + 1)

typedef enum {
    DEV_ISA_PORTABLE,
    DEV_ISA_AVX2 = DEV_LEVEL_AVX2,     /* with FMA and F16C */
    DEV_ISA_AVX512 = DEV_LEVEL_AVX512, /* F, BW, DQ and VL */
    DEV_ISA_AVX512_VNNI = DEV_LEVEL_AVX512_VNNI,
    DEV_ISA_AVX512_BF16 = DEV_LEVEL_AVX512_BF16,
    DEV_ISA_NEON = DEV_LEVEL_NEON,
    DEV_ISA_NEON_DOT = DEV_LEVEL_NEON_DOT, /* with Armv8.2's int8 dot product */
    DEV_ISA_END = DEV_LEVEL_END,
} dev_isa_t;

/* Whether a set, by its level or its dev_isa_t, multiplies int8 four to a word; and whether it does
 * so at least if one factor has only four bits. */
#ifdef __aarch64__
#define DEV_ISA_HAS_INT8_QUADS(isa) ((isa) >= DEV_LEVEL_NEON_DOT)
#define DEV_ISA_HAS_INT4_QUADS(isa) ((isa) >= DEV_LEVEL_NEON_DOT)
#else
#define DEV_ISA_HAS_INT8_QUADS(isa) ((isa) >= DEV_LEVEL_AVX512_VNNI)
#define DEV_ISA_HAS_INT4_QUADS(isa) ((isa) >= DEV_LEVEL_AVX2)
#endif

#define DEV_PASTE_(a, b)     a##_##b
#define DEV_PASTE(a, b)      DEV_PASTE_(a, b)
#define DEV_ISA_SYMBOL(name) DEV_PASTE(name, DEV_ISA_SUFFIX)

/* For what devd_vector_sources() compiles: declares NAME_portable and its twins, and gives the
 * address of the one that a set runs. */
#define DEV_VECTOR_DECLARE(type, name) extern type name##_portable, name##_avx2, name##_avx512
#ifdef __x86_64__
#define DEV_VECTOR_CHOOSE(isa, name)                                                               \
    ((isa) >= DEV_ISA_AVX512 ? &name##_avx512                                                      \
     : (isa) == DEV_ISA_AVX2 ? &name##_avx2                                                        \
                             : &name##_portable)
#else
#define DEV_VECTOR_CHOOSE(isa, name) ((void)(isa), &name##_portable)
#endif

/* Such as "portable", "avx512_vnni" or "neon". */
const char *dev_isa_name(dev_isa_t isa);

/* Whether this build has the set, and this CPU and its operating system run it. */
bool dev_isa_usable(dev_isa_t isa);

/* The usable set of that name, or the fastest for NULL or "". The error lists the usable ones. */
dev_status_t dev_isa_choose(const char *name, dev_isa_t *out_isa, dev_error_t *err);

/* What the processor says of itself. */
typedef struct {
    dev_isa_t highest; /* the last set whose instructions and registers are all there */
    bool intel;
} dev_cpuid_t;

dev_cpuid_t dev_cpuid(void);

/* A kernel's name, in a file that is compiled for each set. */
#define DEV_QUOTE_(word)   #word
#define DEV_QUOTE(word)    DEV_QUOTE_(word)
#define DEV_ISA_NAME(name) DEV_QUOTE(DEV_ISA_SYMBOL(name)) /* such as "activate_avx2" */

#endif
