/* Alone in its file, so that the tests can link a longer list in its place. */
#include "kernels/cpu/row.h"

const dev_cpu_row_t *const dev_cpu_list[DEV_MAX_OPS] = {DEV_OPS(DEV_CPU_ENTRY)};
