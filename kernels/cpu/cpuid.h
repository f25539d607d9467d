/* What the processor says of itself. */
#ifndef DEV_KERNELS_CPU_CPUID_H
#define DEV_KERNELS_CPU_CPUID_H

#include "kernels/cpu/isa.h"

typedef struct {
    dev_isa_t highest; /* the last set whose instructions and registers are all there */
    bool intel;
} dev_cpuid_t;

dev_cpuid_t dev_cpuid(void);

#endif
