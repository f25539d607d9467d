#include "kernels/cpu/isa.h"

#ifdef __x86_64__
#include <cpuid.h>

#define LEAF_7_1_AVX512_BF16 (1U << 5)

/* The compiler's own test also asks whether the kernel saves the registers, but gcc 8's does not
 * know F16C or BF16. */
static dev_isa_t highest(void)
{
    unsigned eax, ebx, ecx, edx;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_F16C))
        return DEV_ISA_PORTABLE;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return DEV_ISA_AVX2;
    if (!__builtin_cpu_supports("avx512vnni"))
        return DEV_ISA_AVX512;
    if (!__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) || !(eax & LEAF_7_1_AVX512_BF16))
        return DEV_ISA_AVX512_VNNI;
    return DEV_ISA_AVX512_BF16;
}

dev_cpuid_t dev_cpuid(void)
{
    return (dev_cpuid_t){.highest = highest(), .intel = __builtin_cpu_is("intel") != 0};
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

#define HWCAP_DOT_PRODUCT (1UL << 20) /* HWCAP_ASIMDDP, which older C libraries lack */

dev_cpuid_t dev_cpuid(void)
{
    bool dot_product = getauxval(AT_HWCAP) & HWCAP_DOT_PRODUCT;
    return (dev_cpuid_t){.highest = dot_product ? DEV_ISA_NEON_DOT : DEV_ISA_NEON};
}
#else
dev_cpuid_t dev_cpuid(void)
{
    return (dev_cpuid_t){.highest = DEV_ISA_PORTABLE};
}
#endif
