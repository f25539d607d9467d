/* The one list that a new back end joins. */
#include "server/backends/ascend/ascend_backend.h"
#include "server/backends/cpu/cpu_backend.h"
#include "server/backends/cuda/cuda_backend.h"
#include "server/backends/hip/hip_backend.h"

const backend_t *const backend_list[] = {&cpu_backend, &hip_backend, &ascend_backend, &cuda_backend,
                                         NULL};
