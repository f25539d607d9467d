#include "kernels/cpu/elementwise/kernel_set.h"

#define QUOTE_(word) #word
#define QUOTE(word)  QUOTE_(word)
#define ENTRY(name)  .name = {QUOTE(DEV_ISA_SYMBOL(name)), DEV_ISA_SYMBOL(dev_cells_##name)},

const dev_elementwise_set_t DEV_ISA_SYMBOL(dev_elementwise) = {DEV_ELEMENTWISE_KERNELS(ENTRY)};
