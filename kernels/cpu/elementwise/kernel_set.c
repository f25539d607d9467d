#include "kernels/cpu/elementwise/kernel_set.h"

const dev_elementwise_set_t DEV_ISA_SYMBOL(dev_elementwise) = {
    DEV_ELEMENTWISE_KERNELS(DEV_CELLS_ENTRY)};
