#include "kernels/cpu/quantize/kernel_set.h"

const dev_quantize_set_t DEV_ISA_SYMBOL(dev_quantize_set) = {DEV_QUANTIZE_KERNELS(DEV_CELLS_ENTRY)};
