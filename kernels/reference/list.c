/* Alone in its file, so that the tests can link a longer list in its place. */
#include "kernels/reference/reference.h"

const dev_reference_t *const dev_reference_list[DEV_MAX_OPS] = {DEV_OPS(DEV_REFERENCE_ENTRY)};
