#include "kernels/cpu/elementwise/kernel_set.h"

#define ENTRY(name) .name = {DEV_ISA_NAME(name), DEV_ISA_SYMBOL(dev_cells_##name)},

const dev_elementwise_set_t DEV_ISA_SYMBOL(dev_elementwise) = {DEV_ELEMENTWISE_KERNELS(ENTRY)};
