/* Stands in for kernels/cpu/cpuid.c: with emulated intrinsics, every kernel set runs. */
#include "kernels/cpu/isa.h"

dev_cpuid_t dev_cpuid(void)
{
    return (dev_cpuid_t){.highest = DEV_ISA_END - 1};
}
